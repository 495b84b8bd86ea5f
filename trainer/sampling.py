"""Random boxes for training, and matching boxes to the truth."""

import torch
from torch import Tensor

from vild.models.boxes import around, clipped, paired_iou, shifted


def jittered(gt_boxes: Tensor, count: int, extent: Tensor, spread: float) -> Tensor:
    """(count, 4) true boxes whose sides are moved by up to about `spread` of their size, some far less."""
    device = gt_boxes.device
    picked = gt_boxes[torch.randint(len(gt_boxes), (count,), device=device)]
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
