"""CLIP's vision transformer as an OpenVINO graph, built straight from its weights in about a second.

It computes what open_clip does with less work: bytes go in, normalisation is folded into the patch
layer, and the last block computes only the class token.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from safetensors import safe_open

from vild.models.engines.openvino_runtime import op, ov
from vild.models.engines.quantisation import quantise
from vild.models.teacher import Teacher

Node = Any
Statistics = Mapping[str, np.ndarray]  # by layer: (3, I) least, greatest and mean input


def _floats(values: np.ndarray | float) -> Node:
    return op.constant(np.array(values, np.float32, order="C"))


def _integers(values: int | tuple[int, ...]) -> Node:
    return op.constant(np.array(values, np.int64))


def _reshape(x: Node, *shape: int) -> Node:
    return op.reshape(x, _integers(shape), False)


def _rows(x: Node) -> Node:
    """(N, C), from that or from a convolution's (1, C, N, 1)."""
    shape = x.get_output_shape(0)
    return _reshape(op.transpose(x, _integers((0, 2, 3, 1))), -1, shape[1]) if len(shape) == 4 else x


def _column_image(x: Node) -> Node:
    """The reverse of `_rows`."""
    shape = x.get_output_shape(0)
    return x if len(shape) == 4 else op.transpose(_reshape(x, 1, -1, 1, shape[1]), _integers((0, 3, 1, 2)))


def patches(crops: np.ndarray, patch: int) -> np.ndarray:
    """(N, side, side, 3) crops to (N, patches, patch * patch * 3), the graph's input."""
    count, grid = len(crops), crops.shape[1] // patch
    tiles = crops.reshape(count, grid, patch, grid, patch * 3).transpose(0, 1, 3, 2, 4)
    return tiles.reshape(count, grid * grid, -1)


class VitGraph:
    """In float, or with the layers that `statistics` names in 8 bits.

    With `convolutions` those layers are 1x1 convolutions, whose 8-bit kernels are twice as fast as
    the matrix product's on a CPU without VNNI, and slower on one with it.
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
            for block in range(self._config["layers"]):
                x = self._block(
                    x, f"transformer.resblocks.{block}.", last=block == self._config["layers"] - 1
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
        # Centred, so that bfloat16 does not take a small difference of large sums. This layer
        # stays in float: with 8-bit weights it alone costs 0.06 of cosine.
        centred = op.subtract(op.convert(pixels, "f32"), _floats(128))
        bias = (kernel * ((128 / 255 - mean) / std)).sum(axis=(1, 2, 3))
        x = self._linear(centred, (kernel / (255 * std)).reshape(self._width, -1), bias)
        class_token = np.broadcast_to(self._weight("class_embedding"), (self._batch_size, 1, self._width))
        x = op.add(op.concat([_floats(class_token), x], 1), _floats(positions))
        return pixels, self._norm(_reshape(x, -1, self._width), "ln_pre")

    def _block(self, x: Node, prefix: str, *, last: bool) -> Node:
        def layer(x: Node, name: str) -> Node:
            weight, bias = (self._weight(f"{prefix}{name}.{part}") for part in ("weight", "bias"))
            return self._linear(x, weight, bias, None if last else prefix + name)  # one row a crop is cheap

        normed = self._norm(x, prefix + "ln_1")
        weight, bias = (self._weight(f"{prefix}attn.in_proj_{part}").copy() for part in ("weight", "bias"))
        weight[: self._width] /= self._head_width**0.5
        bias[: self._width] /= self._head_width**0.5
        projected = self._linear(normed, weight, bias, prefix + "attn.in_proj")
        queries, keys, values = op.split(_rows(projected), _integers(1), 3).outputs()
        if last:
            x, queries = self._class_token(x), self._class_token(queries)
        scores = op.matmul(self._heads(queries), self._heads(keys), False, True)
        mixed = op.matmul(op.softmax(scores, 3), self._heads(values), False, False)
        mixed = _reshape(op.transpose(mixed, _integers((0, 2, 1, 3))), -1, self._width)
        x = op.add(x, _rows(layer(mixed, "attn.out_proj")))
        hidden = layer(self._norm(x, prefix + "ln_2"), "mlp.c_fc")
        quick = self._teacher.identity.config.get("quick_gelu", False)
        hidden = op.swish(hidden, _floats(1.702)) if quick else op.gelu(hidden, "erf")
        return op.add(x, _rows(layer(hidden, "mlp.c_proj")))

    def _heads(self, x: Node) -> Node:
        split = _reshape(x, self._batch_size, -1, self._width // self._head_width, self._head_width)
        return op.transpose(split, _integers((0, 2, 1, 3)))

    def _class_token(self, x: Node) -> Node:
        return op.gather(_reshape(x, self._batch_size, -1, self._width), _integers(0), _integers(1))

    def _norm(self, x: Node, name: str) -> Node:
        normed = op.mvn(x, _integers((-1,)), True, 1e-5, "inside_sqrt")
        scaled = op.multiply(normed, _floats(self._weight(f"{name}.weight")))
        return op.add(scaled, _floats(self._weight(f"{name}.bias")))

    def _linear(self, x: Node, weight: np.ndarray, bias: np.ndarray, name: str | None = None) -> Node:
        if name is not None:
            self._layer_inputs[name] = x
        if name is None or name not in self._statistics:
            return op.add(op.matmul(_rows(x), _floats(weight), False, True), _floats(bias))
        layer = quantise(weight, bias, self._statistics[name], rectified=name.endswith("c_proj"))
        x, tail = (_column_image(x), (1, 1)) if self._convolutions else (x, ())
        low, high, bias = (values.reshape(1, -1, *tail) for values in (layer.low, layer.high, layer.bias))
        whole, scale = (values.reshape(*values.shape, *tail) for values in (layer.weight, layer.scale))
        x = op.fake_quantize(x, _floats(low), _floats(high), _floats(0), _floats(255), 256)
        weights = op.multiply(op.convert(op.constant(whole), "f32"), _floats(scale))
        if self._convolutions:
            return op.add(op.convolution(x, weights, [1, 1], [0, 0], [0, 0], [1, 1]), _floats(bias))
        return op.add(op.matmul(x, weights, False, True), _floats(bias))
