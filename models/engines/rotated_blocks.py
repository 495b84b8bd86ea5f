"""timm's plain transformer blocks in 8 bits on OpenVINO, with no calibration.

A transformer has a few channels far larger than the rest, which would leave the others few of the 256
levels. Rotating the tokens spreads those channels, and rotating the weights to match keeps the function
(QuaRot; Ashkboos et al., 2024). After a layer norm every channel is then nearly a standard normal, whatever
the image. The two layers that follow no norm scale each token by its largest value.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from timm.layers import Mlp
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn.functional import gelu

from vild.models.devices import mixed_precision
from vild.models.engines.nodes import (
    Node,
    attention,
    byte_linear,
    column_image,
    floats,
    integers,
    levels,
    linear,
    reshape,
    rows,
)
from vild.models.engines.openvino_runtime import Compiled, held_to_avx2, op, ov

NORMED_REACH = 4.5  # standard deviations that the levels cover
WEIGHT_LEVELS = 96  # of 127: without VNNI, pairs of products are summed in 16 bits
GROUP = 64  # of an MLP's hidden channels, which are rotated together as the model runs


class RotatedBlocks(nn.Module):
    """Stands in for `blocks` run one after another, on (batch_size, tokens, width) with any tokens."""

    @torch.no_grad()
    def __init__(self, blocks: Sequence[Any], batch_size: int = 1) -> None:
        super().__init__()
        if not all(map(is_plain, blocks)):
            raise TypeError("These are not timm's plain transformer blocks.")
        graph = _Graph(width := blocks[0].attn.qkv.in_features, batch_size)
        tokens = op.parameter([-1, width], np.float32)
        x = linear(tokens, graph.rotation.T.numpy())
        with mixed_precision(torch.device("cpu")):
            x = reduce(graph.block, blocks, x)
        model = ov.Model([linear(x, graph.rotation.numpy())], [tokens])
        self._run = Compiled(model, INFERENCE_NUM_THREADS=torch.get_num_threads())

    def forward(self, x: Tensor) -> Tensor:
        return torch.from_numpy(self._run(x.float().flatten(0, 1).contiguous().numpy())[0]).view(x.shape)


def is_plain(block: Any) -> bool:
    layers = ("norm1", "attn.qkv", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2")
    usual = {f"{layer}.{part}" for layer in layers for part in ("weight", "bias")}
    return (
        type(block) is Block
        and block.state_dict().keys() - {"ls1.gamma", "ls2.gamma"} == usual
        and isinstance(block.norm1, nn.LayerNorm)
        and type(block.mlp) is Mlp
        and _gelu_kind(block.mlp.act) is not None
    )


def _gelu_kind(activation: nn.Module) -> str | None:
    """OpenVINO's name for it. timm has several classes for each."""
    x = torch.linspace(-3, 3, 7)
    kinds = {"erf": gelu(x), "tanh": gelu(x, approximate="tanh")}
    return next((name for name, values in kinds.items() if torch.equal(activation(x), values)), None)


class _Graph:
    def __init__(self, width: int, batch_size: int) -> None:
        self.rotation, self._batch_size = _rotation(width), batch_size

    def block(self, x: Node, block: Any) -> Node:
        own, mlp = block.attn, block.mlp
        queries, keys, values = self._read(x, block.norm1, own.qkv, gains=(own.scale, 1, 1))
        mixed = attention(queries, keys, values, self._batch_size, own.num_heads)
        x = self._write(x, mixed, own.proj.weight, own.proj.bias, block.ls1)

        (hidden,) = self._read(x, block.norm2, mlp.fc1, gains=(1,))
        hidden = op.gelu(hidden, _gelu_kind(mlp.act))
        hadamard = _hadamard(group := math.gcd(mlp.fc2.in_features, GROUP))
        spread = linear(reshape(hidden, -1, group), hadamard.numpy())
        weight = (mlp.fc2.weight.view(-1, group) @ hadamard).view_as(mlp.fc2.weight)
        return self._write(x, reshape(spread, -1, weight.shape[1]), weight, mlp.fc2.bias, block.ls2)

    def _read(self, x: Node, norm: Any, layer: nn.Linear, gains: Sequence[float]) -> list[Node]:
        """`layer(norm(x))` in equal parts, each times its gain."""
        x = _signed_levels(op.mvn(x, integers((-1,)), True, norm.eps, "inside_sqrt"), NORMED_REACH)
        weights = (layer.weight @ (norm.weight[:, None] * self.rotation)).chunk(len(gains))
        biases = (layer.bias + (layer.weight * norm.bias).sum(dim=1)).chunk(len(gains))
        return [
            _product(x, weight, gain * NORMED_REACH, gain * bias)
            for weight, bias, gain in zip(weights, biases, gains, strict=True)
        ]

    def _write(self, x: Node, given: Node, weight: Tensor, bias: Tensor, scale: nn.Module) -> Node:
        """`x + scale(linear(given))`, where `scale` multiplies each channel."""
        back = scale(self.rotation.T)
        largest = op.maximum(op.reduce_max(op.abs(given), integers((-1,)), True), floats(1e-9))
        unit = _signed_levels(op.multiply(given, op.divide(floats(1), largest)), 1)
        written = op.multiply(_product(unit, back @ weight, 1, 0), largest)
        return op.add(x, op.add(written, floats((back * bias).sum(dim=1).numpy()[None])))


def _signed_levels(x: Node, reach: float) -> Node:
    """Level 128 is zero, and level 255 is `reach`."""
    return levels(x, -reach * 128 / 127, reach)


def _product(x: Node, weight: Tensor, reach: float, bias: Tensor | float) -> Node:
    """A linear layer on `_signed_levels`."""
    weight = weight.float()
    step = weight.abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / WEIGHT_LEVELS
    rounded, scale = weight.div(step).round_(), step * reach / 127
    bias = bias - 128 * scale[:, 0] * rounded.sum(dim=1)
    arrays = (own.numpy() for own in (rounded.to(torch.int8), scale, bias))
    return rows(byte_linear(x if _has_vnni() else column_image(x), *arrays))


def _has_vnni() -> bool:
    return not held_to_avx2() and any(map(torch.cpu.get_capabilities().get, ("avx512_vnni", "avx_vnni")))


def _rotation(width: int) -> Tensor:
    """Dense and orthogonal. It shifts the phase of every frequency but zero, so layer norm is the same."""
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, width // 2 + 1)
    phases[[0, -1]] = 0
    taps = np.fft.irfft(np.exp(1j * phases), width).astype(np.float32)
    return torch.from_numpy(taps[np.arange(width)[:, None] - np.arange(width)])


def _hadamard(size: int) -> Tensor:
    """Symmetric and orthogonal, for a power of two."""
    pair = torch.tensor([[1.0, 1], [1, -1]])
    return reduce(torch.kron, [pair] * (size.bit_length() - 1), torch.ones(1, 1)) / size**0.5
