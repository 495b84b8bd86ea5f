"""Losses of the proposal network. Every image of a batch has at least one base box."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torchvision.ops import nms

from vild.models.boxes import clipped, paired_iou, shares_inside, shifted, sizes
from vild.models.devices import full_precision
from vild.models.localiser import Localiser
from vild.models.localiser_v1 import LocaliserV1
from vild.models.points import CANDIDATES_IOU
from vild.models.refiner import BINS
from vild.trainer.batches import Batch
from vild.trainer.means import Losses, Mean
from vild.trainer.point_losses import all_point_targets, point_losses
from vild.trainer.sampling import best_match, jittered

REFINED_BOXES = 48  # an image: half jittered truth, half the dense head's own
NEAR = 0.25  # the IoU from which a box is taught to move to its object


def localiser_losses(localiser: Localiser, class_weights: Tensor, batch: Batch) -> Losses:
    dense, views = localiser.dense(batch.inputs, batch.extents)
    weights = [class_weights[own] for own in batch.gt_classes]
    with torch.no_grad(), full_precision(batch.inputs.device):
        images = batch.seeded(
            0, dense.boxes, dense.scores() * dense.inside, batch.gt_boxes, weights, batch.extents
        )
        given = [_boxes_to_refine(*own) for own in images]
    iou, truth = _matched(given, batch)
    refined, near = localiser.refiner(views, torch.stack(given)), iou > NEAR
    # A side between two bins is shared by them (Li et al., 2020).
    places = refined.places(truth).clamp(0, BINS - 1)[..., None]
    shares = (1 - (places - torch.arange(BINS, device=places.device)).abs()).clamp(min=0)
    reached = paired_iou(refined.boxes, truth)
    hit = ((reached.detach() - 0.35) / 0.4).clamp(0, 1)  # a soft step from a miss to a good fit
    return point_losses(dense, all_point_targets(dense, batch.gt_boxes, weights), foreground_weight=2) | {
        "refined_sides": Mean.of(-0.5 * (shares * refined.sides).sum(dim=-1).mean(dim=-1), near),
        "refined_box": Mean.of(2 * (1 - reached), near),
        "refined_iou": Mean.of(2 * cross_entropy(refined.iou, iou, reduction="none")),
        "refined_hit": Mean.of(cross_entropy(refined.hit, hit, reduction="none")),
    }


def _boxes_to_refine(
    boxes: Tensor, scores: Tensor, gt_boxes: Tensor, weights: Tensor, extent: Tensor
) -> Tensor:
    """Jittered truth, and candidates as detection will meet them.

    One that is far from every true box is left out, since it may be on a novel object.
    """
    scores, rows = scores.topk(min(1000, int((scores > 0).sum().clamp(min=1))))
    boxes = clipped(boxes[rows], extent)
    boxes = boxes[nms(boxes, scores, CANDIDATES_IOU)[:200]]
    iou, owners = best_match(boxes, gt_boxes)
    touching = (shares_inside(boxes, gt_boxes).amax(dim=1) > 0.5) | (iou > 0.1)
    ranks = torch.arange(len(boxes), device=boxes.device)
    chances = torch.where(iou > NEAR, 1, 0.15 * touching) * (1 + ranks / 30) ** -0.5 + 1e-6
    # So that an object with many candidates does not take all the draws.
    chances *= (weights * torch.zeros_like(weights).index_add(0, owners, chances).clamp(min=0.5) ** -0.5)[
        owners
    ]
    own = boxes[torch.multinomial(chances, REFINED_BOXES // 2, replacement=True)]
    own = clipped(shifted(own, 0.04 * torch.randn_like(own)), extent)
    return torch.cat([jittered(gt_boxes, REFINED_BOXES // 2, extent, 0.35, weights), own])


def _matched(given: Sequence[Tensor], batch: Batch) -> tuple[Tensor, Tensor]:
    """Each box's (B, R) best IoU, and the (B, R, 4) true box that gives it."""
    ious, owners = zip(*map(best_match, given, batch.gt_boxes), strict=True)
    return torch.stack(ious), torch.stack(
        [own[rows] for own, rows in zip(batch.gt_boxes, owners, strict=True)]
    )


def localiser_v1_losses(localiser: LocaliserV1, class_weights: Tensor, batch: Batch) -> Losses:
    dense = localiser.dense(batch.inputs, batch.extents)
    targets = all_point_targets(dense, batch.gt_boxes, [class_weights[own] for own in batch.gt_classes])
    given = []
    for boxes, own, gt_boxes, extent in batch.seeded(
        0, dense.boxes.detach(), targets, batch.gt_boxes, batch.extents
    ):
        picked = own.positions[torch.multinomial(own.weights, 16, replacement=True)]
        given.append(torch.cat([clipped(boxes[picked], extent), jittered(gt_boxes, 16, extent, 0.45)]))
    refined, logits = localiser.refiner(
        localiser.refiner.project(batch.inputs), torch.stack(given), batch.extents
    )
    iou, truth = _matched(given, batch)
    error = ((refined - truth).abs() / sizes(truth).tile(2)).mean(dim=-1)
    return point_losses(dense, targets) | {
        "refined_box": Mean.of(5 * error, iou > 0.3),
        "refined_iou": Mean.of(2 * cross_entropy(logits, iou, reduction="none")),
    }
