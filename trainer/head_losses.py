"""ViLD-ensemble's losses: the text head classifies base boxes, the image head follows the teacher."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from vild.models.devices import full_precision
from vild.models.heads import Heads, region_features
from vild.schemas.settings import Settings
from vild.trainer.batches import Batch
from vild.trainer.sampling import anywhere, best_match, jittered

# The text head's regions of an image.
JITTERED_BOXES = 20
STORED_BOXES = 8
RANDOM_BOXES = 4


def distillation_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """Mean L1 distance between (R, D) unit vectors."""
    # Summed over D, not averaged: the paper's weight of 0.5 assumes it.
    return (student - teacher).abs().sum(dim=-1).mean()


def text_loss(regions: Tensor, class_vectors: Tensor, classes: Tensor, temperature: float) -> Tensor:
    """Cross-entropy of (R, D) regions over (1 + K, D) vectors: background, then base classes only."""
    return cross_entropy(regions @ class_vectors.T / temperature, classes)


def head_losses(heads: Heads, batch: Batch, settings: Settings) -> dict[str, Tensor]:
    losses = {}
    if batch.stored_embeddings:
        student = heads.image(_pooled(batch, batch.stored_boxes))
        distance = distillation_loss(student, torch.cat(batch.stored_embeddings))
        losses["image"] = settings.heads.distillation_weight * distance
    parts = zip(batch.gt_boxes, batch.gt_classes, batch.stored_boxes, batch.extents, strict=True)
    boxes, classes = zip(*(_text_regions(*own) for own in parts), strict=True)
    if any(map(len, boxes)):
        regions = heads.text(_pooled(batch, list(boxes)))
        with full_precision(regions.device):
            vectors = heads.with_background(heads.base_vectors)
            losses["text"] = text_loss(regions, vectors, torch.cat(classes), settings.scoring.temperature)
    return losses


def _text_regions(
    gt_boxes: Tensor, gt_classes: Tensor, stored: Tensor, extent: Tensor
) -> tuple[Tensor, Tensor]:
    """Boxes and their classes, 0 for background. An image with no base label only distils."""
    if not len(gt_boxes):
        return gt_boxes, gt_classes
    picked = stored[torch.randperm(len(stored), device=stored.device)[:STORED_BOXES]]
    boxes = torch.cat(
        [jittered(gt_boxes, JITTERED_BOXES, extent, 0.3), picked, anywhere(RANDOM_BOXES, extent)]
    )
    iou, position = best_match(boxes, gt_boxes)
    return boxes, torch.where(iou >= 0.5, gt_classes[position] + 1, 0)


def _pooled(batch: Batch, boxes: list[Tensor]) -> Tensor:
    """(R, 2C) features of all images' boxes."""
    regions = region_features(batch.features, pad_sequence(boxes, batch_first=True), batch.extents)
    return torch.cat([own[: len(own_boxes)] for own, own_boxes in zip(regions, boxes, strict=True)])
