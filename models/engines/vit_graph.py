"""CLIP's vision transformer as an OpenVINO graph, built straight from its weights in about a second.

It computes what open_clip does with less work: bytes go in, the pixels' normalisation and the blocks'
norm weights are folded into the layers that follow, and the last block computes only the class token.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from safetensors import safe_open

from vild.models.engines.openvino_runtime import op, ov
from vild.models.engines.quantisation import quantise, quantise_filters
from vild.models.teacher import Teacher

Node = Any
Statistics = Mapping[str, np.ndarray]  # by layer: (3, I) least, greatest and mean input


def _floats(values: np.ndarray | float) -> Node:
    return op.constant(np.array(values, np.float32, order="C"))


def _integers(values: int | tuple[int, ...]) -> Node:
    return op.constant(np.array(values, np.int64))


def _reshape(x: Node, *shape: int) -> Node:
    return op.reshape(x, _integers(shape), False)


def _transpose(x: Node, *order: int) -> Node:
    return op.transpose(x, _integers(order))


def _standardised(x: Node) -> Node:
    """(N, C) to (1, N, C): a quantiser that follows is four times as fast on three axes.

    The reshape must come last. OpenVINO fuses the quantiser into a three-axis norm, along the wrong axis.
    """
    return _reshape(op.mvn(x, _integers((-1,)), True, 1e-5, "inside_sqrt"), 1, *x.get_output_shape(0))


def _rows(x: Node) -> Node:
    """(N, C), from that, from (1, N, C) or from a convolution's (1, C, N, 1)."""
    x = _transpose(x, 0, 2, 3, 1) if len(x.get_output_shape(0)) == 4 else x
    return _reshape(x, -1, list(x.get_output_shape(0))[-1])


def _column_image(x: Node) -> Node:
    """The reverse of `_rows`."""
    shape = x.get_output_shape(0)
    return x if len(shape) == 4 else _transpose(_reshape(x, 1, -1, 1, list(shape)[-1]), 0, 3, 1, 2)


def patches(crops: np.ndarray, patch: int) -> np.ndarray:
    """(N, side, side, 3) crops to (N, patches, patch * patch * 3), the graph's input."""
    count, grid = len(crops), crops.shape[1] // patch
    tiles = crops.reshape(count, grid, patch, grid, patch * 3).transpose(0, 1, 3, 2, 4)
    return tiles.reshape(count, grid * grid, -1)


class VitGraph:
    """In float, or with the layers that `statistics` names in 8 bits.

    With `convolutions` those layers are 1x1 convolutions, whose 8-bit kernels are twice as fast as
    the matrix product's on a CPU without VNNI, and no faster on one with it.
    """

    def __init__(
        self,
        teacher: Teacher,
        batch_size: int,
        statistics: Statistics | None = None,
        convolutions: bool = False,
    ) -> None:
        self._teacher, self._batch_size = teacher, batch_size
        self._statistics, self._convolutions = statistics or {}, convolutions
        self._config = teacher.identity.config["vision_cfg"]
        self._width = self._config["width"]
        self._head_width = self._config.get("head_width", 64)
        self._layer_inputs: dict[str, Node] = {}
        with safe_open(teacher.weights, "np") as self._file:
            self._input, x = self._tokens()
            *blocks, last = (f"transformer.resblocks.{block}." for block in range(self._config["layers"]))
            for block in blocks:
                x = self._finish_block(x, self._attention(x, block), block, quantised=True)
            # One row a crop is cheap in float.
            x = self._finish_block(
                self._class_token(x), self._class_attention(x, last), last, quantised=False
            )
            self._output = op.matmul(self._norm(x, "ln_post"), _floats(self._weight("proj")), False, False)

    def model(self) -> Any:
        return ov.Model([self._output], [self._input])

    def statistics_model(self) -> tuple[Any, list[str]]:
        """A model whose outputs are a batch's `Statistics`, and their layers' names."""
        reductions = (op.reduce_min, op.reduce_max, op.reduce_mean)
        outputs = [
            op.concat([reduce(x, _integers((0,)), True) for reduce in reductions], 0)
            for x in self._layer_inputs.values()
        ]
        return ov.Model(outputs, [self._input]), list(self._layer_inputs)

    def _weight(self, name: str) -> np.ndarray:
        return self._file.get_tensor(f"visual.{name}").astype(np.float32, copy=False)

    def _tokens(self) -> tuple[Node, Node]:
        mean, std = (
            np.array(values, np.float32)
            for values in (self._teacher.identity.mean, self._teacher.identity.std)
        )
        kernel = self._weight("conv1.weight").transpose(0, 2, 3, 1)
        positions = self._weight("positional_embedding")
        pixels = op.parameter([self._batch_size, len(positions) - 1, kernel[0].size], np.uint8)
        bias = (kernel * ((128 / 255 - mean) / std)).sum(axis=(1, 2, 3))
        x = _reshape(self._patch_layer(pixels, kernel / (255 * std), bias), self._batch_size, -1, self._width)
        class_token = np.broadcast_to(self._weight("class_embedding"), (self._batch_size, 1, self._width))
        x = op.add(op.concat([_floats(class_token), x], 1), _floats(positions))
        return pixels, self._norm(_reshape(x, -1, self._width), "ln_pre")

    def _patch_layer(self, pixels: Node, kernel: np.ndarray, bias: np.ndarray) -> Node:
        """`kernel` is (width, patch, patch, 3), and `bias` is the output for pixels of 128."""
        x = op.convert(pixels, "f32")
        # Without VNNI, pairs of products are summed in 16 bits, which bright pixels would overflow.
        if self._statistics and not self._convolutions:
            weight, scale = quantise_filters(kernel)
            x = op.fake_quantize(_rows(x), _floats(0), _floats(255), _floats(0), _floats(255), 256)
            return self._whole_product(x, weight, scale, bias - 128 * (weight * scale).sum(axis=1))
        # Centred, so that bfloat16 does not take a small difference of large sums.
        return self._linear(op.subtract(x, _floats(128)), kernel.reshape(self._width, -1), bias)

    def _layer(self, name: str, norm: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """A weight and a bias. With `norm`, they take in the scale and shift of that layer norm."""
        weight, bias = self._weight(f"{name}weight"), self._weight(f"{name}bias")
        if norm is None:
            return weight, bias
        scale, shift = self._layer(norm)
        return weight * scale, bias + (weight * shift).sum(axis=1)

    def _attention_layer(self, block: str) -> tuple[np.ndarray, np.ndarray]:
        weight, bias = self._layer(f"{block}attn.in_proj_", f"{block}ln_1.")
        weight[: self._width] /= self._head_width**0.5
        bias[: self._width] /= self._head_width**0.5
        return weight, bias

    def _attention(self, x: Node, block: str) -> Node:
        parts = self._linears(_standardised(x), *self._attention_layer(block), f"{block}attn.in_proj", 3)
        queries, keys, values = (self._heads(_rows(part)) for part in parts)
        mixed = op.matmul(op.softmax(op.matmul(queries, keys, False, True), 3), values, False, False)
        return _reshape(_transpose(mixed, 0, 2, 1, 3), -1, self._width)

    def _class_attention(self, x: Node, block: str) -> Node:
        """The class token's row of `_attention`, with no key or value made for any token.

        Its query goes back through the keys' weights, and the tokens are mixed before the values'
        weights. The keys' bias moves all scores alike, so it is left out.
        """
        weight, bias = self._attention_layer(block)
        _, key_weight, value_weight = weight.reshape(3, -1, self._head_width, self._width)
        x = _standardised(x)
        tokens = _reshape(x, self._batch_size, -1, self._width)
        query = self._linear(self._class_token(x), weight[: self._width], bias[: self._width])
        query = _transpose(_reshape(query, self._batch_size, -1, self._head_width), 1, 0, 2)
        probes = _transpose(op.matmul(query, _floats(key_weight), False, False), 1, 0, 2)  # (N, heads, width)
        mixed = op.matmul(op.softmax(op.matmul(probes, tokens, False, True), 2), tokens, False, False)
        values = op.matmul(_transpose(mixed, 1, 0, 2), _floats(value_weight), False, True)
        return op.add(_reshape(_transpose(values, 1, 0, 2), -1, self._width), _floats(bias[-self._width :]))

    def _finish_block(self, x: Node, attended: Node, block: str, *, quantised: bool) -> Node:
        def layer(x: Node, name: str, norm: str | None = None) -> Node:
            return self._linear(x, *self._layer(f"{block}{name}.", norm), block + name if quantised else None)

        x = op.add(x, _rows(layer(attended, "attn.out_proj")))
        hidden = layer(_standardised(x), "mlp.c_fc", f"{block}ln_2.")
        quick = self._teacher.identity.config.get("quick_gelu", False)
        hidden = op.swish(hidden, _floats(1.702)) if quick else op.gelu(hidden, "erf")
        return op.add(x, _rows(layer(hidden, "mlp.c_proj")))

    def _heads(self, x: Node) -> Node:
        split = _reshape(x, self._batch_size, -1, self._width // self._head_width, self._head_width)
        return _transpose(split, 0, 2, 1, 3)

    def _class_token(self, x: Node) -> Node:
        return op.gather(_reshape(x, self._batch_size, -1, self._width), _integers(0), _integers(1))

    def _norm(self, x: Node, name: str) -> Node:
        scale, shift = self._layer(f"{name}.")
        return op.add(op.multiply(_rows(_standardised(x)), _floats(scale)), _floats(shift))

    def _linear(self, x: Node, weight: np.ndarray, bias: np.ndarray, name: str | None = None) -> Node:
        return self._linears(x, weight, bias, name, 1)[0]

    def _linears(
        self, x: Node, weight: np.ndarray, bias: np.ndarray, name: str | None, parts: int
    ) -> list[Node]:
        """A layer's output in equal `parts`. Splitting the weights spares a copy of the output."""
        if name is not None:
            self._layer_inputs[name] = _rows(x)
        if name is None or name not in self._statistics:
            return [
                op.add(op.matmul(_rows(x), _floats(own), False, True), _floats(shift))
                for own, shift in zip(np.split(weight, parts), np.split(bias, parts), strict=True)
            ]
        layer = quantise(weight, bias, self._statistics[name], rectified=name.endswith("c_proj"))
        shape = (1, -1, 1, 1) if len(x.get_output_shape(0)) == 4 else (-1,)
        low, high = (_floats(values.reshape(shape)) for values in (layer.low, layer.high))
        x = op.fake_quantize(x, low, high, _floats(0), _floats(255), 256)
        x = _column_image(x) if self._convolutions else _rows(x)
        arrays = (np.split(values, parts) for values in (layer.weight, layer.scale, layer.bias))
        return [self._whole_product(x, *part) for part in zip(*arrays, strict=True)]

    def _whole_product(self, x: Node, weight: np.ndarray, scale: np.ndarray, bias: np.ndarray) -> Node:
        tail = (1, 1) if self._convolutions else ()
        weight, scale = (values.reshape(*values.shape, *tail) for values in (weight, scale))
        weights = op.multiply(op.convert(op.constant(weight), "f32"), _floats(scale))
        if self._convolutions:
            x = op.convolution(x, weights, [1, 1], [0, 0], [0, 0], [1, 1])
        else:
            x = op.matmul(x, weights, False, True)
        return op.add(x, _floats(bias.reshape(1, -1, *tail)))
