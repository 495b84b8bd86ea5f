"""Boxes that are predicted at evenly spaced points, four to a token."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vild.models.boxes import clipped, distinct_first
from vild.models.devices import full_precision

POINTS_PER_TOKEN = 2  # along each axis
# Fixed, whatever the caller keeps, so that the top M proposals are a prefix of the top 2M.
CANDIDATES = 300
CANDIDATES_IOU = 0.65  # of their NMS


@dataclass(frozen=True)
class PointPredictions:
    points: Tensor  # (P, 2)
    inside: Tensor  # (B, P) bool, False on padding
    boxes: Tensor  # (B, P, 4)
    foreground: Tensor  # (B, P) logits, as are the next two
    iou: Tensor
    centredness: Tensor

    def scores(self) -> Tensor:
        """(B, P). Foreground counts for little: it has learnt that unlabelled objects are background.

        IoU and centredness were trained inside boxes only, so they have not.
        """
        return self.foreground.sigmoid() ** 0.15 * self.iou.sigmoid() * self.centredness.sigmoid() ** 0.5

    def best(self, extents: Tensor) -> tuple[Tensor, Tensor]:
        """The first image's (R, 4) candidates, and their (R,) positions among the points."""
        boxes = clipped(self.boxes[0], extents)
        kept, _ = distinct_first(boxes, self.scores()[0], CANDIDATES_IOU, CANDIDATES)
        return boxes[kept], kept


class PointLayer(nn.Linear):
    def __init__(self, width: int) -> None:
        super().__init__(width, POINTS_PER_TOKEN**2 * 7)
        nn.init.normal_(self.weight, std=0.01)
        with torch.no_grad():  # boxes of a few tokens, and almost everything background
            self.bias.copy_(torch.tensor([0.7, 0.7, 0.7, 0.7, -4, 0, 0]).tile(POINTS_PER_TOKEN**2))

    def predict(self, x: Tensor, extents: Tensor) -> PointPredictions:
        """From (B, H, W, width)."""
        with full_precision(x.device):
            out = at_points(self(x.float())).flatten(1, 2)
        points = grid(x.shape[1], x.shape[2], POINTS_PER_TOKEN, x.device).flatten(0, 1)
        reach = out[..., :4].clamp(max=6).exp()
        boxes = torch.cat([points - reach[..., :2], points + reach[..., 2:]], dim=-1)
        inside = (points < extents[:, None]).all(dim=-1)
        return PointPredictions(points, inside, boxes, *out[..., 4:].unbind(-1))


def at_points(x: Tensor, density: int = POINTS_PER_TOKEN) -> Tensor:
    """(B, H, W, density * density * C) to (B, H * density, W * density, C)."""
    return x.unflatten(-1, (density, density, -1)).transpose(2, 3).flatten(3, 4).flatten(1, 2)


def grid(height: int, width: int, density: int, device: torch.device) -> Tensor:
    """(height * density, width * density, 2) x and y of evenly spaced points."""
    xs, ys = ((torch.arange(length * density, device=device) + 0.5) / density for length in (width, height))
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1)


def in_image(x: Tensor, extents: Tensor) -> Tensor:
    """(B, H, W, 1) bool for a padded (B, H, W, C).

    Zeroing the padding before each convolution makes an image's result independent of its batch.
    """
    return (grid(x.shape[1], x.shape[2], 1, x.device) < extents[:, None, None]).all(dim=-1, keepdim=True)


def channels_last(layer: nn.Module, x: Tensor) -> Tensor:
    """A layer of torch's on (B, H, W, C)."""
    return layer(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
