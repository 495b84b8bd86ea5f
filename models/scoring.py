"""From region vectors to class scores, and from scores to detections."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from vild.schemas.settings import ScoringSettings


@dataclass(frozen=True)
class Query:
    """The K classes asked for. In both matrices they come last, after the rivals that they compete with."""

    names: list[str]
    text_vectors: Tensor  # background, other base classes, then the K
    image_vectors: Tensor  # scenery, other base classes, then the K
    novel: Tensor  # (K,) bool


def ensemble_scores(text: Tensor, image: Tensor, query: Query, settings: ScoringSettings) -> Tensor:
    """(R, D) vectors of each head to (R, K): the weighted geometric mean of their probabilities.

    The text head was taught that every unlabelled object is background, so for a novel class its
    probability of background counts as agreement. The paper holds it against the class, which leaves
    novel scores far below base ones.
    """
    count = len(query.names)
    log_text = (text @ query.text_vectors.T / settings.temperature).log_softmax(dim=1)
    background, log_text = log_text[:, :1], log_text[:, -count:]
    log_text = torch.where(query.novel, torch.logaddexp(log_text, background), log_text)
    log_image = (image @ query.image_vectors.T / settings.temperature).log_softmax(dim=1)[:, -count:]
    weights = torch.where(query.novel, settings.novel_text_weight, settings.base_text_weight)
    return torch.lerp(log_image, log_text, weights).exp()


def select(
    boxes: Tensor, scores: Tensor, *, threshold: float, most: int, one_label: bool
) -> tuple[Tensor, Tensor]:
    """The rows and columns of (R, K) `scores` to report, best first, after NMS at IoU 0.5 within a class.

    With `one_label`, a box gets only its best class, and near copies of it get none.
    """
    if one_label:
        values, classes = scores.max(dim=1)
        rows = torch.arange(len(boxes), device=boxes.device)
    else:
        values, flat = scores.flatten().topk(min(20 * most, scores.numel()))
        rows, classes = flat // scores.shape[1], flat % scores.shape[1]
    kept = batched_nms(boxes[rows], values, classes, 0.5)
    if one_label:
        kept = kept[batched_nms(boxes[rows[kept]], values[kept], torch.zeros_like(kept), 0.7)]
    kept = kept[values[kept] >= threshold][:most]
    return rows[kept], classes[kept]
