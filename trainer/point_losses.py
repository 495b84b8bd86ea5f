"""Targets and losses of the boxes that a localiser predicts at every point."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torchvision.ops import generalized_box_iou_loss

from vild.models.boxes import around, centres, paired_iou, sizes
from vild.models.points import POINTS_PER_TOKEN, PointPredictions
from vild.trainer.means import Losses, Mean

FOREGROUND_POINTS = 9  # an object, the most central


@dataclass(frozen=True)
class PointTargets:
    """For the points that lie in a true box, of which they take the smallest."""

    positions: Tensor  # (N,) among all points
    boxes: Tensor  # (N, 4)
    centredness: Tensor  # (N,)
    weights: Tensor  # (N,), so that a large object does not drown the small ones
    box_weights: Tensor  # (N,), the same, favouring central points
    foreground: Tensor  # (N,) bool
    foreground_weights: Tensor  # (N,)


def point_targets(points: Tensor, inside: Tensor, gt_boxes: Tensor, gt_weights: Tensor) -> PointTargets:
    # Grown to the points' spacing, so that even the smallest box holds one.
    zones = around(centres(gt_boxes), sizes(gt_boxes).clamp(min=1.01 / POINTS_PER_TOKEN))
    before, after = points[:, None] - zones[:, :2], zones[:, 2:] - points[:, None]
    nearer = torch.minimum(before, after)
    holds = (nearer > 0).all(dim=-1) & inside[:, None]
    positions = holds.any(dim=1).nonzero()[:, 0]
    owners = torch.where(holds[positions], sizes(zones).prod(dim=-1), torch.inf).argmin(dim=1)
    near = nearer[positions, owners]
    centredness = (near / (sizes(zones)[owners] - near)).prod(dim=-1).sqrt()
    owned = (owners[:, None] == torch.arange(len(gt_boxes), device=points.device)) * centredness[:, None]
    counts = (owned > 0).sum(dim=0)[owners]
    least_central = owned.topk(min(FOREGROUND_POINTS, len(owned)), dim=0).values[-1]
    foreground, weights = centredness >= least_central[owners], gt_weights[owners]
    return PointTargets(
        positions=positions,
        boxes=gt_boxes[owners],
        centredness=centredness,
        weights=counts**-0.75 * weights,
        box_weights=counts**0.25 * centredness / owned.sum(dim=0)[owners] * weights,
        foreground=foreground,
        foreground_weights=torch.where(foreground, weights, 1),
    )


def all_point_targets(
    dense: PointPredictions, gt_boxes: Sequence[Tensor], gt_weights: Sequence[Tensor]
) -> list[PointTargets]:
    return [point_targets(dense.points, *own) for own in zip(dense.inside, gt_boxes, gt_weights, strict=True)]


def point_losses(
    dense: PointPredictions, targets: Sequence[PointTargets], foreground_weight: float = 1
) -> Losses:
    joined = PointTargets(
        *(torch.cat(parts) for parts in zip(*(vars(own).values() for own in targets), strict=True))
    )
    images = torch.cat([torch.full_like(own.positions, image) for image, own in enumerate(targets)])
    at = (images, joined.positions)
    boxes = dense.boxes[at]
    iou = paired_iou(boxes.detach(), joined.boxes)
    # Quality focal loss (Li et al., 2020): a central point's target is its own box's IoU.
    quality = torch.zeros_like(dense.foreground).index_put(at, iou * joined.foreground)
    focal = (
        cross_entropy(dense.foreground, quality, reduction="none")
        * (dense.foreground.sigmoid() - quality) ** 2
    )
    weights = dense.inside.float().index_put(at, joined.foreground_weights)
    return {
        "foreground": Mean(foreground_weight * (focal * weights).sum(), joined.foreground.sum()),
        "box": Mean.of(2 * generalized_box_iou_loss(boxes, joined.boxes), joined.box_weights),
        "iou": Mean.of(cross_entropy(dense.iou[at], iou, reduction="none"), joined.weights),
        "centredness": Mean.of(
            cross_entropy(dense.centredness[at], joined.centredness, reduction="none"), joined.weights
        ),
    }
