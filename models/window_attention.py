"""Attention whose cost grows far slower with resolution, for a trunk that was trained with the full kind.

A token sees its own window whole, and the rest of the image through a lattice of tokens that each stand
for their neighbours. So it keeps both the detail nearby and the context, which plain windows lose.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from timm.layers import Attention
from torch import Tensor, nn

WINDOW = 12  # tokens a side
HALO = 1  # further tokens on each side that a window sees whole
STRIDE = 3  # of the lattice


@dataclass(frozen=True)
class Pattern:
    """Positions among the P prefix tokens and the N of the grid, for each of G windows."""

    prefix: int
    queries: Tensor  # (G, Q)
    keys: Tensor  # (G, K)
    bias: Tensor  # (G, 1, K), the log of how many tokens a key stands for
    places: Tensor  # (N,) each grid token's position among all G * Q queries


def pattern(rows: int, columns: int, prefix: int, block: int, device: torch.device) -> Pattern:
    """The lattice moves with `block`, so that every token is seen from afar at some depth."""
    y, x = _axis(rows, block % STRIDE, device), _axis(columns, block // STRIDE % STRIDE, device)

    def tokens(ys: Tensor, xs: Tensor) -> Tensor:
        return prefix + _pairs(ys.clamp(0, rows - 1) * columns, xs.clamp(0, columns - 1), torch.add)

    near, far = tokens(y.near, x.near), tokens(y.far, x.far)
    near_seen = _pairs(y.near_inside, x.near_inside, torch.logical_and)
    far_seen = _pairs(y.far_inside, x.far_inside, torch.logical_and)
    far_seen = far_seen & ~_pairs(y.far_is_near, x.far_is_near, torch.logical_and)
    first = torch.arange(prefix, device=device).expand(near.shape[0], -1)
    bias = [
        torch.zeros_like(first, dtype=torch.float32),
        torch.where(near_seen, 0.0, -math.inf),
        torch.where(far_seen, 2 * math.log(STRIDE), -math.inf),
    ]
    ys, xs = torch.arange(rows, device=device)[:, None], torch.arange(columns, device=device)
    places = (ys // WINDOW * x.own.shape[0] + xs // WINDOW) * WINDOW**2 + ys % WINDOW * WINDOW + xs % WINDOW
    return Pattern(
        prefix,
        tokens(y.own, x.own),
        torch.cat([first, near, far], dim=1),
        torch.cat(bias, dim=1)[:, None],
        places.flatten(),
    )


@dataclass(frozen=True)
class _Axis:
    """Coordinates along one axis, a row for each window. Some lie beyond the grid."""

    own: Tensor
    near: Tensor
    near_inside: Tensor
    far: Tensor
    far_inside: Tensor
    far_is_near: Tensor


def _axis(length: int, offset: int, device: torch.device) -> _Axis:
    starts = torch.arange(0, length, WINDOW, device=device)[:, None]
    near = starts + torch.arange(-HALO, WINDOW + HALO, device=device)
    far = (torch.arange(0, length, STRIDE, device=device) + offset).expand(starts.shape[0], -1)
    return _Axis(
        own=starts + torch.arange(WINDOW, device=device),
        near=near,
        near_inside=(near >= 0) & (near < length),
        far=far,
        far_inside=far < length,
        far_is_near=(far >= starts - HALO) & (far < starts + WINDOW + HALO),
    )


def _pairs(ys: Tensor, xs: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """(A, I) and (B, J) to (A * B, I * J)."""
    return combine(ys[:, None, :, None], xs[None, :, None, :]).flatten(2).flatten(0, 1)


class WindowAttention(nn.Module):
    """Takes the place and the weights of timm's `Attention`, for one image. Prefix tokens see all."""

    def __init__(self, full: Attention) -> None:
        super().__init__()
        self.qkv, self.q_norm, self.k_norm = full.qkv, full.q_norm, full.k_norm
        self.norm, self.proj = full.norm, full.proj
        self._heads, self._scale = full.num_heads, full.scale

    def forward(self, x: Tensor, attn_mask: Pattern, is_causal: bool = False) -> Tensor:
        """(1, P + N, C). timm's blocks hand the pattern on as their mask."""
        own = attn_mask
        queries, keys, values = self.qkv(x[0]).unflatten(1, (3, self._heads, -1)).permute(1, 2, 0, 3)
        queries, keys = self.q_norm(queries) * self._scale, self.k_norm(keys)
        first = (queries[:, : own.prefix] @ keys.mT).softmax(dim=-1) @ values
        bias, rest = own.bias.to(values.dtype), []
        # A head at a time, so that its scores stay in a CPU's cache.
        for head in range(self._heads):
            scores = torch.baddbmm(bias, _rows(queries[head], own.queries), _rows(keys[head], own.keys).mT)
            rest.append((scores.softmax(dim=-1) @ _rows(values[head], own.keys)).flatten(0, 1))
        mixed = torch.cat(
            [first.transpose(0, 1).flatten(1), torch.cat(rest, dim=1).index_select(0, own.places)]
        )
        return self.proj(self.norm(mixed))[None]


def _rows(table: Tensor, positions: Tensor) -> Tensor:
    return nn.functional.embedding(positions, table.contiguous())
