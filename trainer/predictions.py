"""A run's pass over a benchmark's images: its proposals, its detections and its names for true boxes."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vild.models.features import cached_features
from vild.models.maps import Maps
from vild.models.masks import encode_mask, paste_mask
from vild.models.naming import Namer
from vild.models.ranks import Ranks
from vild.models.scoring import select, with_parts_lowered
from vild.models.student import Student, from_pixels, to_pixels
from vild.schemas.dataset import ImageRecord
from vild.schemas.found import Found
from vild.schemas.progress import Progress
from vild.schemas.runs import RunInfo, read_weights
from vild.schemas.store import Store
from vild.trainer.benchmark import Benchmark
from vild.trainer.crop_scoring import CropScorer
from vild.trainer.recall import BUDGETS
from vild.trainer.teacher_tables import Crops

PAPER_DETECTIONS = 300  # an image, whatever the dataset


@dataclass(frozen=True)
class Predictions:
    """By image key. What a run or a method does not give is empty."""

    proposals: dict[str, np.ndarray] = field(default_factory=dict)  # (P, 4), best first
    found: dict[str, Found] = field(default_factory=dict)
    true_box_scores: dict[str, np.ndarray] = field(default_factory=dict)  # (G, K)


def predict(
    run: str | Path,
    info: RunInfo,
    benchmark: Benchmark,
    store: Store,
    *,
    teacher: str | None,
    crops: Crops | None,
    all_masks: bool,
    ranks: Ranks,
) -> Predictions:
    """Without `all_masks`, masks are made only for the images on which they are scored.

    Ranks share the images, and the leader alone gets the result.
    """
    student = Student.restore(info, read_weights(run, info))
    namer = Namer.of_run(info, student.state_dict(), teacher) if info.is_detector else None
    query = namer.query(benchmark.categories) if namer and (not crops or crops.with_text) else None
    scorer = crops and CropScorer(crops, student, benchmark.categories, query)
    features = cached_features(store, benchmark.dataset, student.trunk, info.settings.feature_cache_gb, ranks)
    # In one stretch, so that a rank fetches only its own shards.
    first, end = (len(benchmark.images) * rank // ranks.size for rank in (ranks.rank, ranks.rank + 1))
    predictions, images = Predictions(), benchmark.images[first:end]
    with Progress("eval", len(images), "images") as progress:
        for image, inputs in zip(images, features.of(images), strict=True):
            key, size, maps = image.image_key, (image.height, image.width), student.look(inputs)
            masks = info.masks and (all_masks or key in benchmark.masked)
            if scorer:
                boxes, scores = scorer(image, maps)
                predictions.found[key] = _best(
                    student, maps, image, boxes, scores, scorer.iou, benchmark, masks
                )
            else:
                boxes, objectness = student.candidates(maps)
                predictions.proposals[key] = student.as_regions(
                    maps, size, boxes, objectness, max(BUDGETS)
                ).boxes
            if namer and query and not scorer:
                regions = student.embed(maps, boxes)
                scores = namer.rescored(namer.class_scores(regions.text, regions.image, query), objectness)
                predictions.found[key] = _best(
                    student, maps, image, regions.boxes, scores, 0.5, benchmark, masks
                )
                true = student.embed(
                    maps, from_pixels(torch.from_numpy(benchmark.true_boxes(key)), maps, size)
                )
                predictions.true_box_scores[key] = (
                    namer.class_scores(true.text, true.image, query).cpu().numpy()
                )
            progress.advance()
    parts = [vars(own).values() for own in ranks.collect(predictions)]
    return Predictions(*({k: v for own in part for k, v in own.items()} for part in zip(*parts, strict=True)))


def _best(
    student: Student,
    maps: Maps,
    image: ImageRecord,
    boxes: Tensor,
    scores: Tensor,
    iou: float,
    benchmark: Benchmark,
    masks: bool,
) -> Found:
    most = benchmark.most_detections if student.settings.lite else PAPER_DETECTIONS
    rows, classes = select(boxes, scores, most=most, iou=iou)
    values = scores[rows, classes]
    if student.settings.scoring.parts_yield:
        values, order = with_parts_lowered(boxes[rows], values, classes).sort(descending=True, stable=True)
        rows, classes = rows[order], classes[order]
    size, encoded = (image.height, image.width), None
    pixels = to_pixels(boxes, maps, size).cpu().numpy()
    if masks:  # once for a box that stands for several classes
        distinct = rows.unique()
        by_row = {
            row: encode_mask(paste_mask(probabilities, pixels[row], size))
            for row, probabilities in zip(
                distinct.tolist(), student.segment(maps, boxes[distinct]).cpu().numpy(), strict=True
            )
        }
        encoded = [by_row[row] for row in rows.tolist()]
    return Found(pixels[rows.cpu().numpy()], values.cpu().numpy(), classes.cpu().numpy(), encoded)
