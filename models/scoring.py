"""From region vectors to class scores, and from scores to detections, for every method."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import nms

from vild.models.boxes import grouped_nms, shares_inside
from vild.schemas.settings import ScoringSettings

NESTED = 0.8  # of a box's area in another


@dataclass(frozen=True)
class RegionTensors:
    """The columns of `Regions`, on a device."""

    boxes: Tensor  # (R, 4)
    objectness: Tensor  # (R,), or (R, K) where it depends on the class
    embeddings: Tensor  # (R, D)
    text: Tensor | None  # (R, D), where there are two heads


@dataclass(frozen=True)
class Query:
    """The K classes asked for, among the C that compete."""

    classes: Tensor  # (C, D)
    asked: Tensor  # (K,) rows of `classes`; -1 for a class that a learned classifier lacks
    novel: Tensor  # (K,) bool
    background: Tensor  # (1, D), or (0, D) where no text head scores
    scenery: Tensor  # (S, D), rivals in the softmax that has no background
    temperature: float
    scenery_weights: Tensor | None = None  # (S,) what each counts for there; by default 1

    def log_softmax(
        self, vectors: Tensor, rivals: Tensor, weights: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """(R, D) vectors to the log probabilities of the asked classes, and of the rivals."""
        logits = vectors @ torch.cat([self.classes, rivals]).T / self.temperature
        count = self.classes.shape[0]  # len() would fix it in an exported graph
        if weights is not None:
            logits += torch.cat([logits.new_zeros(count), weights.log()])
        logs = logits.log_softmax(dim=1)
        return logs[:, self.asked].masked_fill(self.asked < 0, -torch.inf), logs[:, count:]


def class_scores(
    text: Tensor | None, image: Tensor | None, query: Query, settings: ScoringSettings
) -> Tensor:
    """(R, K) probabilities from (R, D) vectors of either kind; of both, their weighted geometric mean.

    A text head was taught that every unlabelled object is background. With `background_helps_novel`,
    its probability of background counts as agreement with the other's novel class. The paper holds it
    against the class, which leaves novel scores far below base ones.
    """
    if text is None:
        assert image is not None
        return query.log_softmax(image, query.scenery, query.scenery_weights)[0].exp()
    log_text, background = query.log_softmax(text, query.background)
    if image is None:
        return log_text.exp()
    if settings.background_helps_novel:
        log_text = torch.where(query.novel, torch.logaddexp(log_text, background), log_text)
    weights = torch.where(query.novel, settings.novel_text_weight, settings.base_text_weight)
    return torch.lerp(
        query.log_softmax(image, query.scenery, query.scenery_weights)[0], log_text, weights
    ).exp()


def attribute_scores(vectors: Tensor, attributes: Tensor, temperature: float) -> Tensor:
    """(R, Q). Attributes count as independent of classes, so a pair's probability is a product."""
    return (vectors @ attributes.T / temperature).softmax(dim=1)


def with_objectness(scores: Tensor, objectness: Tensor) -> Tensor:
    """`objectness` is (R,), or (R, K) where it depends on the class.

    The root changes no ranking. It makes the score a geometric mean, on the scale of its factors.
    """
    return (scores * (objectness[:, None] if objectness.ndim == 1 else objectness)).sqrt()


def select(
    boxes: Tensor,
    scores: Tensor,
    *,
    most: int,
    one_label: bool = False,
    iou: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """The rows and columns of (R, K) `scores` above 0 to report, best first, after NMS within each class.

    With `one_label`, a box gets only its best class, and its near copies and weaker parts get none.
    """
    if one_label:
        values, classes = scores.max(dim=1)
        rows = distinct_objects(boxes, values, classes, iou)
        rows = rows[~outshone(boxes, values, classes, rows, rows)]
        classes = classes[rows]
    else:
        rows, classes = _best_pairs(boxes, scores, most, iou)
    kept = (scores[rows, classes] > 0).nonzero()[:most, 0]
    return rows[kept], classes[kept]


def distinct_objects(boxes: Tensor, scores: Tensor, classes: Tensor, iou: float = 0.5) -> Tensor:
    """Rows, best first, after NMS within each class and then among near copies of any class."""
    rows = grouped_nms(boxes, scores, classes, iou)
    return rows[nms(boxes[rows], scores[rows], 0.7)]


def outshone(boxes: Tensor, scores: Tensor, classes: Tensor, rows: Tensor, others: Tensor) -> Tensor:
    """For each of `rows`, whether one of `others` of its class is clearly better and lies in it or round it.

    A part of an object, or a group of them, gets the object's name from the teacher, and NMS leaves it.
    """
    own, theirs = boxes[rows], boxes[others]
    nested = torch.maximum(shares_inside(own, theirs), shares_inside(theirs, own).T) > NESTED
    better = (scores[rows][:, None] < 0.8 * scores[others]) & (classes[rows][:, None] == classes[others])
    return (nested & better).any(dim=1)


def with_parts_lowered(boxes: Tensor, scores: Tensor, classes: Tensor) -> Tensor:
    """Detections' scores, lower where another of the class holds the box.

    `outshone` drops such boxes for a user. A ranking can keep them, as some are whole objects in a crowd.
    """
    held = (shares_inside(boxes, boxes) > NESTED) & (classes[:, None] == classes)
    holders = torch.cat([held.fill_diagonal_(False) * scores, torch.zeros_like(scores)[:, None]], dim=1)
    # As squares, since a score is the root of a probability times objectness.
    return scores**2 / (scores**2 + holders.amax(dim=1) ** 2 / 2).sqrt().clamp(min=1e-12)


def _best_pairs(boxes: Tensor, scores: Tensor, most: int, iou: float) -> tuple[Tensor, Tensor]:
    """NMS on just enough of the best pairs, as a pair can only be suppressed by a better one."""
    count = 4 * most
    while True:
        values, flat = scores.flatten().topk(min(count, scores.numel()))
        rows, classes = flat // scores.shape[1], flat % scores.shape[1]
        kept = grouped_nms(boxes[rows], values, classes, iou)
        if len(kept) >= most or count >= scores.numel():
            return rows[kept], classes[kept]
        count *= 4
