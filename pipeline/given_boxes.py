"""Proposals that need no network: a dataset's own labels, or another detector's COCO results."""

from collections import defaultdict
from pathlib import PurePosixPath

import numpy as np
from pydantic import FiniteFloat
from typing_extensions import TypedDict

from vild.pipeline.labels import clip_xywh
from vild.schemas.coco_json import XYWH, Id, read_json
from vild.schemas.columns import Regions
from vild.schemas.dataset import Dataset
from vild.schemas.errors import VildError, count_of
from vild.schemas.locations import Location
from vild.schemas.progress import log
from vild.schemas.splits import Split


class _Result(TypedDict):
    image_id: Id
    bbox: XYWH
    score: FiniteFloat


def boxes_from_labels(dataset: Dataset, split: Split, most: int | None) -> dict[str, Regions]:
    """By image key: the base classes' boxes, in the label file's order."""
    base = set(split.base)
    boxes = {key: labels.objects(base).boxes[:most] for key, labels in dataset.labels().items()}
    return {key: Regions(own, np.ones(len(own), np.float32)) for key, own in boxes.items()}


def boxes_from_results(dataset: Dataset, path: Location, most: int | None) -> dict[str, Regions]:
    """By image key, best first. A box that stands several times, as for several classes, counts once."""
    images = {image.image_key: image for image in dataset.images()}
    keys = _keys_by_id(dataset, list(images))
    scores: dict[str, dict[tuple[float, ...], float]] = defaultdict(dict)
    results, strangers = read_json(path, list[_Result], "a COCO results file"), 0
    for result in sorted(results, key=lambda result: -result["score"]):
        if (image := images.get(keys.get(result["image_id"], ""))) is None:
            strangers += 1
        elif box := clip_xywh(result["bbox"], image):
            scores[image.image_key].setdefault(tuple(box), result["score"])
    if not scores:
        raise VildError(f"{path} has no box on an image of {dataset.name}. Are its image ids this dataset's?")
    if strangers:
        log.warning(
            "Left out %s of %s whose images are not in %s.", count_of(strangers, "boxes"), path, dataset.name
        )
    return {
        key: Regions(np.array(list(own)[:most], np.float32), np.array(list(own.values())[:most], np.float32))
        for key, own in scores.items()
    }


def _keys_by_id(dataset: Dataset, keys: list[str]) -> dict[str, str]:
    """An id is the label file's. Without labels, it is a key or a file's stem that only one image has."""
    by_key = {key: key for key in keys}
    if dataset.label_table:
        return by_key | dataset.label_index.image_keys
    stems = defaultdict(list)
    for key in keys:
        stem = PurePosixPath(key).stem
        for spelling in {stem, str(int(stem)) if stem.isdecimal() else stem}:
            stems[spelling].append(key)
    return {stem: owners[0] for stem, owners in stems.items() if len(owners) == 1} | by_key
