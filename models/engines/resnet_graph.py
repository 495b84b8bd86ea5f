"""CLIP's ResNet as an OpenVINO graph, built straight from its weights.

It computes what open_clip does with less work: batch norms are folded into their convolutions, and the
attention pool computes only the row that is kept.
"""

import numpy as np

from vild.models.engines.nodes import (
    Node,
    byte_weights,
    floats,
    integers,
    levels,
    linear,
    one_query_attention,
    reshape,
    rows,
    transpose,
)
from vild.models.engines.openvino_runtime import op
from vild.models.engines.quantisation import quantise
from vild.models.engines.weight_graph import WeightGraph

SMOOTHING, HEADROOM = 0.75, 1.1


def _halved(x: Node) -> Node:
    return op.avg_pool(x, [2, 2], [0, 0], [0, 0], [2, 2], True)


class ResNetGraph(WeightGraph):
    def _build(self) -> tuple[Node, Node]:
        side = self._teacher.side
        pixels = op.parameter([self._batch_size, side, side, 3], np.uint8)
        mean, std = (255 * own.reshape(1, 3, 1, 1) for own in (self._mean, self._std))
        x = op.multiply(
            op.subtract(op.convert(transpose(pixels, 0, 3, 1, 2), "f32"), floats(mean)), floats(1 / std)
        )
        for number in (1, 2, 3):
            x = op.relu(self._convolution(x, f"conv{number}", f"bn{number}", stride=1 + (number == 1)))
        x = _halved(x)
        for stage, blocks in enumerate(self._config["layers"], 1):
            for block in range(blocks):
                x = self._bottleneck(
                    x, f"layer{stage}.{block}.", first=not block, halves=stage > 1 and not block
                )
        return pixels, self._pool(x)

    def _bottleneck(self, x: Node, block: str, *, first: bool, halves: bool) -> Node:
        y = op.relu(self._convolution(x, f"{block}conv1", f"{block}bn1"))
        y = op.relu(self._convolution(y, f"{block}conv2", f"{block}bn2"))
        x, y = (_halved(x), _halved(y)) if halves else (x, y)
        x = self._convolution(x, f"{block}downsample.0", f"{block}downsample.1") if first else x
        return op.relu(op.add(self._convolution(y, f"{block}conv3", f"{block}bn3"), x))

    def _convolution(self, x: Node, name: str, norm: str, stride: int = 1) -> Node:
        gain = self._weight(f"{norm}.weight") / np.sqrt(self._weight(f"{norm}.running_var") + 1e-5)
        kernel = self._weight(f"{name}.weight") * gain[:, None, None, None]
        bias = self._weight(f"{norm}.bias") - gain * self._weight(f"{norm}.running_mean")
        if name.startswith("layer"):  # in 8 bits, the stem would cost more fidelity than all of these
            self._layer_inputs[name] = rows(x)
        if name in self._statistics:
            layer = quantise(
                kernel, bias, self._statistics[name], rectified=True, smoothing=SMOOTHING, headroom=HEADROOM
            )
            x = levels(x, layer.low.reshape(1, -1, 1, 1), layer.high.reshape(1, -1, 1, 1))
            weights, bias = byte_weights(layer.weight, layer.scale), layer.bias
        else:
            weights = floats(kernel)
        padding = [kernel.shape[-1] // 2] * 2
        x = op.convolution(x, weights, [stride] * 2, padding, padding, [1, 1])
        return op.add(x, floats(bias.reshape(1, -1, 1, 1)))

    def _pool(self, x: Node) -> Node:
        positions = self._weight("attnpool.positional_embedding")
        x = reshape(transpose(x, 0, 2, 3, 1), self._batch_size, -1, positions.shape[1])
        tokens = op.add(op.concat([op.reduce_mean(x, integers((1,)), True), x], 1), floats(positions))
        weight, bias = (
            np.concatenate([self._weight(f"attnpool.{own}_proj.{part}") for own in "qkv"])
            for part in ("weight", "bias")
        )
        mixed = one_query_attention(tokens, weight, bias, self._head_width)
        return linear(mixed, self._weight("attnpool.c_proj.weight"), self._weight("attnpool.c_proj.bias"))
