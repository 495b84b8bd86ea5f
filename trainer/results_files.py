"""COCO results files, whose ids are those of the dataset's label file."""

import json
from array import array
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from io import TextIOWrapper
from pathlib import Path
from typing import Any, NotRequired

import numpy as np
from faster_coco_eval import mask
from pydantic import FiniteFloat, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from vild.schemas.coco_json import XYWH, Id, as_written, read_json
from vild.schemas.dataset import Dataset
from vild.schemas.errors import VildError, first_problem
from vild.schemas.found import Found
from vild.schemas.locations import Location
from vild.schemas.output_files import whole_file
from vild.schemas.progress import log
from vild.trainer.benchmark import Benchmark
from vild.trainer.rle import to_rle

WHAT = "a COCO results file"


class _Result(TypedDict):
    image_id: Id
    category_id: Id
    score: FiniteFloat
    bbox: NotRequired[XYWH]
    segmentation: NotRequired[dict[str, Any] | list[Any]]


@dataclass
class _Columns:
    """One image's results. As dictionaries, LVIS's six million would take several gigabytes."""

    xywh: array = field(default_factory=lambda: array("d"))
    scores: array = field(default_factory=lambda: array("d"))
    classes: array = field(default_factory=lambda: array("i"))
    masks: list[Any] = field(default_factory=list)

    def found(self) -> Found:
        xywh = np.frombuffer(self.xywh).reshape(-1, 4)
        corners = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]).astype(np.float32)
        classes = np.frombuffer(self.classes, np.intc)
        return Found(corners, np.frombuffer(self.scores), classes, self.masks or None, xywh)


class _Collector:
    """A JSON object hook that files each result under its image, and leaves None in its place."""

    def __init__(self, path: Location, benchmark: Benchmark) -> None:
        self._path, self._dataset = path, benchmark.dataset
        self._validate = TypeAdapter(_Result).validate_python
        self._keys = benchmark.dataset.label_index.image_keys
        self._images = {image.image_key: image for image in benchmark.images}
        labels = benchmark.labels
        self._labels = {own: labels.get(name) for own, name in category_names(benchmark.dataset).items()}
        self._count, self._with_masks = 0, False
        self.columns: dict[str, _Columns] = defaultdict(_Columns)
        self.unscored: set[str] = set()

    def __call__(self, fields: dict[str, Any]) -> object:
        if "image_id" not in fields and "score" not in fields:
            return fields  # a mask, or something of the writer's own
        for name in ("bbox", "segmentation"):
            if not fields.get(name):
                fields.pop(name, None)
        result = self._checked(fields)
        self._count += 1
        key, label = self._keys[result["image_id"]], self._labels[result["category_id"]]
        if key not in self._images:
            self.unscored.add(key)
        elif label is not None:
            own = self.columns[key]
            own.scores.append(result["score"])
            own.classes.append(label)
            if self._with_masks:
                own.masks.append(result["segmentation"])
            own.xywh.extend(
                result.get("bbox") or mask.toBbox(to_rle(own.masks[-1], self._images[key], "detected"))
            )
        return None

    def _checked(self, fields: dict[str, Any]) -> _Result:
        try:
            result = self._validate(fields)
        except ValidationError as error:
            raise VildError(f"{self._path} is not {WHAT}: {self._count}.{first_problem(error)}.") from None
        for kind, value, known in (
            ("image", result["image_id"], self._keys),
            ("category", result["category_id"], self._labels),
        ):
            if value not in known:
                raise self._fault(
                    f"has {kind}_id {value}, which the labels of {self._dataset.name} do not list. "
                    "Use the ids of the file that was imported"
                )
        if "bbox" not in result and "segmentation" not in result:
            raise self._fault("has neither a bbox nor a segmentation")
        if self._count and self._with_masks != ("segmentation" in result):
            raise self._fault("and the one before it differ. Give every result a segmentation, or none")
        self._with_masks = "segmentation" in result
        return result

    def _fault(self, problem: str) -> VildError:
        return VildError(f"{self._path}: result {self._count} {problem}.")


def read_results(path: Location, benchmark: Benchmark) -> dict[str, Found]:
    """By image key, less the results on images and classes that `benchmark` leaves out."""
    if not path.is_file():
        raise VildError(f"--results: {path} is not a file. Give {WHAT}.")
    collector = _Collector(path, benchmark)
    if any(item is not None for item in read_json(path, list[Any], WHAT, collector)):
        raise VildError(
            f"{path} is not {WHAT}: each item needs image_id, category_id, score and a bbox or mask."
        )
    if absent := collector.unscored - {image.image_key for image in benchmark.dataset.images()}:
        log.warning(
            "Left out the results on %d images that are not in %s.", len(absent), benchmark.dataset.name
        )
    return {key: own.found() for key, own in collector.columns.items()}


def write_results(path: Path, benchmark: Benchmark, found: Mapping[str, Found]) -> None:
    """Unrounded, so that scoring the file gives the same figures."""
    ids = {name: as_written(own) for own, name in reversed(category_names(benchmark.dataset).items())}
    category_ids = [ids[category.name] for category in benchmark.categories]
    with whole_file(path) as raw, TextIOWrapper(raw, "utf-8") as file:
        file.write("[")
        separator = ""
        for key, image_id in zip(benchmark.truth, benchmark.image_ids(), strict=True):
            if key in found and (results := _results(found[key], image_id, category_ids)):
                # The evaluator's own encoder gives a mask's runs as bytes.
                file.write(separator + json.dumps(results, separators=(",", ":"), default=bytes.decode)[1:-1])
                separator = ",\n"
        file.write("]\n")


def _results(found: Found, image_id: int | str, category_ids: list[int | str]) -> list[dict[str, Any]]:
    columns = zip(found.classes.tolist(), found.xywh.tolist(), found.scores.tolist(), strict=True)
    return [
        {"image_id": image_id, "category_id": category_ids[label], "bbox": box, "score": score}
        | ({"segmentation": found.masks[row]} if found.masks else {})
        for row, (label, box, score) in enumerate(columns)
    ]


def category_names(dataset: Dataset) -> dict[str, str]:
    if not (names := dataset.label_index.category_names):
        raise VildError(
            f"The labels of {dataset.name} were stored without their category ids. Import it again."
        )
    return names
