"""The regions on which `lite` trains its heads, after its localiser and without running it."""

import torch
from torch import Tensor

from vild.models.student import Student
from vild.trainer.batches import Batch
from vild.trainer.head_losses import Objective, head_losses, mask_losses
from vild.trainer.means import Losses
from vild.trainer.sampling import Sampled, anywhere, jittered, labelled

# An image's regions for the text head.
JITTERED_BOXES = 20
STORED_BOXES = 8
RANDOM_BOXES = 4

MASKED_BOXES = 16


def lite_head_losses(student: Student, objective: Objective, weights: Tensor | None, batch: Batch) -> Losses:
    """`weights` are the classes', for drawing true boxes."""
    parts = batch.seeded(1, batch.gt_boxes, batch.gt_classes, batch.stored_boxes, batch.extents)
    sampled = [_text_regions(weights, *own) for own in parts]
    return head_losses(student.heads, student(batch.inputs, batch.extents), sampled, batch, objective)[0]


def lite_mask_losses(student: Student, batch: Batch) -> Losses:
    sampled = [
        labelled(jittered(boxes, MASKED_BOXES, extent, 0.15), boxes, classes)
        for boxes, classes, extent in batch.seeded(2, batch.gt_boxes, batch.gt_classes, batch.extents)
    ]
    return mask_losses(student.masks, student(batch.inputs, batch.extents), sampled, batch)


def _text_regions(
    weights: Tensor | None, gt_boxes: Tensor, gt_classes: Tensor, stored: Tensor, extent: Tensor
) -> Sampled:
    """An image with no taught label has none, and only distils."""
    if not len(gt_boxes):
        return labelled(gt_boxes, gt_boxes, gt_classes)
    picked = stored[torch.randperm(len(stored), device=stored.device)[:STORED_BOXES]]
    near = jittered(gt_boxes, JITTERED_BOXES, extent, 0.3, None if weights is None else weights[gt_classes])
    boxes = [near, picked, anywhere(RANDOM_BOXES, extent)]
    return labelled(torch.cat(boxes), gt_boxes, gt_classes)
