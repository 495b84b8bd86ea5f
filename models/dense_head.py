"""The localiser's first stage: a box at every point, and the maps that the second stage looks at."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, normalize, relu

from vild.models.points import (
    POINTS_PER_TOKEN,
    PointLayer,
    PointPredictions,
    at_points,
    channels_last,
    in_image,
)
from vild.models.trunk import COLOUR_CHANNELS, COLOUR_SIDE

KEYS = 4  # spaces in which tokens are compared
DETAIL = 16  # channels


@dataclass(frozen=True)
class Views:
    keys: Tensor  # (B, H, W, KEYS, width / KEYS) unit vectors
    detail: Tensor  # (B, 2H, DETAIL, 2W), at the points
    extents: Tensor


class Residual(nn.Module):
    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.convolution = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return x + channels_last(self.convolution, gelu(self.norm(x)) * mask)


class ColourBranch(nn.Module):
    """Sharpens the detail with the image's own colours, which place an edge better than tokens do."""

    def __init__(self) -> None:
        super().__init__()
        self.edges = nn.Conv2d(3, DETAIL, 4, stride=COLOUR_SIDE // POINTS_PER_TOKEN, padding=1)
        self.blend = nn.Conv2d(2 * DETAIL, DETAIL, 3, padding=1)

    def forward(self, detail: Tensor, colours: Tensor, extents: Tensor) -> Tensor:
        x = torch.cat([channels_last(self.edges, at_points(colours, COLOUR_SIDE)), detail], dim=-1)
        return detail + channels_last(self.blend, relu(x) * in_image(x, POINTS_PER_TOKEN * extents))


class DenseHead(nn.Module):
    """A small U-Net. Its coarse levels see a whole image at little cost."""

    def __init__(self, channels: int, width: int, colours: bool) -> None:
        super().__init__()
        self.stem = nn.Linear(channels, 2 * width)
        self.down = nn.ModuleList(Residual(width) for _ in range(2))
        self.coarse = nn.ModuleList(Residual(width, dilation) for dilation in (1, 2, 3))
        self.up = nn.ModuleList(Residual(width) for _ in range(2))
        self.pool = nn.AvgPool2d(3, stride=2, padding=1)
        self.hidden = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU())
        self.output = PointLayer(2 * width)
        self.detail = nn.Linear(3 * width, POINTS_PER_TOKEN**2 * DETAIL)
        self.colours = ColourBranch() if colours else None

    def forward(self, features: Tensor, extents: Tensor) -> tuple[PointPredictions, Views]:
        first, keys = self.stem(features).chunk(2, dim=-1)
        x, mask, skips = first, in_image(features, extents), []
        for block in self.down:
            skips.append((x := block(x, mask), mask))
            x, mask = channels_last(self.pool, x * mask), mask[:, ::2, ::2]
        for block in self.coarse:
            x = block(x, mask)
        for block, (skip, mask) in zip(self.up, reversed(skips), strict=True):
            x = block(skip + _doubled(x, skip), mask)
        x = self.hidden(x)
        detail = at_points(self.detail(torch.cat([first, x], dim=-1)))
        if self.colours:
            detail = self.colours(detail, features[..., -COLOUR_CHANNELS:], extents)
        keys = normalize(keys.unflatten(-1, (KEYS, -1)), dim=-1).to(detail.dtype)
        return self.output.predict(x, extents), Views(keys, detail.transpose(2, 3).contiguous(), extents)


def _doubled(x: Tensor, like: Tensor) -> Tensor:
    for axis in (2, 1):
        x = x.index_select(axis, torch.arange(like.shape[axis], device=x.device) // 2)
    return x
