"""CLIP's vision transformer as an OpenVINO graph, built straight from its weights in about a second.

It computes what open_clip does with less work: bytes go in, the pixels' normalisation and the blocks'
norm weights are folded into the layers that follow, and the last block computes only the class token.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from vild.models.engines.nodes import (
    Node,
    attention,
    byte_linear,
    column_image,
    floats,
    integers,
    levels,
    linear,
    one_query_attention,
    reshape,
    rows,
)
from vild.models.engines.openvino_runtime import op
from vild.models.engines.quantisation import quantise, quantise_filters
from vild.models.engines.weight_graph import Statistics, WeightGraph
from vild.models.teacher import Teacher

SMOOTHING, HEADROOM = 0.85, 1.4  # the MLPs lose most at the usual smoothing of 0.5
# In 8 bits, this one layer causes the worst cosines.
KEPT_IN_FLOAT = "transformer.resblocks.0.mlp.c_proj"


def _standardised(x: Node) -> Node:
    """(N, C) to (1, N, C): a quantiser that follows is four times as fast on three axes.

    The reshape must come last. OpenVINO fuses the quantiser into a three-axis norm, along the wrong axis.
    """
    return reshape(op.mvn(x, integers((-1,)), True, 1e-5, "inside_sqrt"), 1, *x.get_output_shape(0))


def patches(crops: np.ndarray, patch: int) -> np.ndarray:
    """(N, side, side, 3) crops to (N, patches, patch * patch * 3), the graph's input."""
    count, grid = len(crops), crops.shape[1] // patch
    tiles = crops.reshape(count, grid, patch, grid, patch * 3).transpose(0, 1, 3, 2, 4)
    return tiles.reshape(count, grid * grid, -1)


class VitGraph(WeightGraph):
    """With `convolutions`, the 8-bit layers are 1x1 convolutions."""

    def __init__(
        self,
        teacher: Teacher,
        batch_size: int,
        statistics: Statistics | None = None,
        convolutions: bool = False,
    ) -> None:
        self._convolutions, self._width = convolutions, teacher.identity.config["vision_cfg"]["width"]
        super().__init__(teacher, batch_size, statistics)

    def arranger(self) -> Callable[[np.ndarray], np.ndarray]:
        return partial(patches, patch=self._config["patch_size"])

    def _build(self) -> tuple[Node, Node]:
        pixels, x = self._tokens()
        *blocks, last = (f"transformer.resblocks.{block}." for block in range(self._config["layers"]))
        for block in blocks:
            x = self._finish_block(x, self._attention(x, block), block, quantised=True)
        # One row a crop is cheap in float.
        tokens = reshape(_standardised(x), self._batch_size, -1, self._width)
        attended = one_query_attention(tokens, *self._attention_layer(last), self._head_width)
        x = self._finish_block(self._class_token(x), attended, last, quantised=False)
        return pixels, linear(self._norm(x, "ln_post"), self._weight("proj").T)

    def _tokens(self) -> tuple[Node, Node]:
        mean, std = self._mean, self._std
        kernel = self._weight("conv1.weight").transpose(0, 2, 3, 1)
        positions = self._weight("positional_embedding")
        pixels = op.parameter([self._batch_size, len(positions) - 1, kernel[0].size], np.uint8)
        bias = (kernel * ((128 / 255 - mean) / std)).sum(axis=(1, 2, 3))
        x = reshape(self._patch_layer(pixels, kernel / (255 * std), bias), self._batch_size, -1, self._width)
        class_token = np.broadcast_to(self._weight("class_embedding"), (self._batch_size, 1, self._width))
        x = op.add(op.concat([floats(class_token), x], 1), floats(positions))
        return pixels, self._norm(reshape(x, -1, self._width), "ln_pre")

    def _patch_layer(self, pixels: Node, kernel: np.ndarray, bias: np.ndarray) -> Node:
        """`kernel` is (width, patch, patch, 3), and `bias` is the output for pixels of 128."""
        x = op.convert(pixels, "f32")
        # Without VNNI, pairs of products are summed in 16 bits, which bright pixels would overflow.
        if self._statistics and not self._convolutions:
            weight, scale = quantise_filters(kernel)
            x = levels(rows(x), 0, 255)
            return byte_linear(x, weight, scale, bias - 128 * (weight * scale).sum(axis=1))
        # Centred, so that bfloat16 does not take a small difference of large sums.
        return self._linear(op.subtract(x, floats(128)), kernel.reshape(self._width, -1), bias)

    def _layer(self, name: str, norm: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """A weight and a bias. With `norm`, they take in the scale and shift of that layer norm."""
        weight, bias = self._weight(f"{name}weight"), self._weight(f"{name}bias")
        if norm is None:
            return weight, bias
        scale, shift = self._layer(norm)
        return weight * scale, bias + (weight * shift).sum(axis=1)

    def _attention_layer(self, block: str) -> tuple[np.ndarray, np.ndarray]:
        return self._layer(f"{block}attn.in_proj_", f"{block}ln_1.")

    def _attention(self, x: Node, block: str) -> Node:
        weight, bias = self._attention_layer(block)
        weight[: self._width] /= self._head_width**0.5
        bias[: self._width] /= self._head_width**0.5
        parts = self._linears(_standardised(x), weight, bias, f"{block}attn.in_proj", 3)
        queries, keys, values = map(rows, parts)
        return attention(queries, keys, values, self._batch_size, self._width // self._head_width)

    def _finish_block(self, x: Node, attended: Node, block: str, *, quantised: bool) -> Node:
        def layer(x: Node, name: str, norm: str | None = None) -> Node:
            return self._linear(x, *self._layer(f"{block}{name}.", norm), block + name if quantised else None)

        x = op.add(x, rows(layer(attended, "attn.out_proj")))
        hidden = layer(_standardised(x), "mlp.c_fc", f"{block}ln_2.")
        quick = self._teacher.identity.config.get("quick_gelu", False)
        hidden = op.swish(hidden, floats(1.702)) if quick else op.gelu(hidden, "erf")
        return op.add(x, rows(layer(hidden, "mlp.c_proj")))

    def _class_token(self, x: Node) -> Node:
        return op.gather(reshape(x, self._batch_size, -1, self._width), integers(0), integers(1))

    def _norm(self, x: Node, name: str) -> Node:
        scale, shift = self._layer(f"{name}.")
        return op.add(op.multiply(rows(_standardised(x)), floats(scale)), floats(shift))

    def _linear(self, x: Node, weight: np.ndarray, bias: np.ndarray, name: str | None = None) -> Node:
        return self._linears(x, weight, bias, name, 1)[0]

    def _linears(
        self, x: Node, weight: np.ndarray, bias: np.ndarray, name: str | None, parts: int
    ) -> list[Node]:
        """A layer's output in equal `parts`. Splitting the weights spares a copy of the output."""
        if name is not None and name != KEPT_IN_FLOAT:
            self._layer_inputs[name] = rows(x)
        if name is None or name not in self._statistics:
            return [
                linear(x, *part) for part in zip(np.split(weight, parts), np.split(bias, parts), strict=True)
            ]
        layer = quantise(
            weight,
            bias,
            self._statistics[name],
            rectified=name.endswith("c_proj"),
            smoothing=SMOOTHING,
            headroom=HEADROOM,
        )
        shape = (1, -1, 1, 1) if len(x.get_output_shape(0)) == 4 else (-1,)
        x = levels(x, layer.low.reshape(shape), layer.high.reshape(shape))
        x = column_image(x) if self._convolutions else rows(x)
        arrays = (np.split(values, parts) for values in (layer.weight, layer.scale, layer.bias))
        return [byte_linear(x, *part) for part in zip(*arrays, strict=True)]
