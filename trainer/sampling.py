"""Random boxes for training, and matching boxes to the truth."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from vild.models.boxes import around, clipped, paired_iou, shifted


@dataclass(frozen=True)
class Sampled:
    """One image's regions for training."""

    boxes: Tensor  # (R, 4)
    classes: Tensor  # (R,) 0 for background, else 1 + the position among the taught classes
    owners: Tensor  # (R,) position of the true box that a foreground region matches

    def only(self, rows: Tensor) -> "Sampled":
        return Sampled(self.boxes[rows], self.classes[rows], self.owners[rows])

    @cached_property
    def foreground(self) -> "Sampled":
        return self.only(self.classes > 0)


def labelled(boxes: Tensor, gt_boxes: Tensor, gt_classes: Tensor) -> Sampled:
    """A box is foreground from an IoU of 0.5."""
    if not len(gt_boxes):
        return Sampled(boxes, *gt_classes.new_zeros(2, len(boxes)))
    iou, owners = best_match(boxes, gt_boxes)
    return Sampled(boxes, torch.where(iou >= 0.5, gt_classes[owners] + 1, 0), owners)


def jittered(
    gt_boxes: Tensor, count: int, extent: Tensor, spread: float, weights: Tensor | None = None
) -> Tensor:
    """(count, 4) true boxes whose sides are moved by up to about `spread` of their size, some far less."""
    device = gt_boxes.device
    if weights is None:
        picked = gt_boxes[torch.randint(len(gt_boxes), (count,), device=device)]
    else:
        picked = gt_boxes[torch.multinomial(weights, count, replacement=True)]
    noise = torch.randn(count, 4, device=device) * torch.rand(count, 1, device=device) * spread
    return clipped(shifted(picked, noise), extent)


def anywhere(count: int, extent: Tensor) -> Tensor:
    """(count, 4) boxes of any place and size."""
    centre, share = torch.rand(2, count, 2, device=extent.device)
    return clipped(around(centre * extent, 1 + share**2 * extent * 0.7), extent)


def best_match(boxes: Tensor, gt_boxes: Tensor) -> tuple[Tensor, Tensor]:
    """For each box, its highest IoU with a true box, and that box's position."""
    iou, position = paired_iou(boxes[:, None], gt_boxes).max(dim=1)
    return iou, position
