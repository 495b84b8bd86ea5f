"""The images that a run trains on, with their taught labels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vild.schemas.columns import matrix
from vild.schemas.dataset import Dataset, ImageRecord
from vild.schemas.names import normalise
from vild.schemas.runs import RunInfo
from vild.schemas.table import Table

TAUGHT_COLUMNS = ["image_key", "box", "category", "crowd", "segmentation"]  # of a labels table


LABEL_SHARDS_KEPT = 16  # in memory, for their masks


@dataclass(frozen=True, slots=True)
class _StoredMasks:
    """An image's segmentations, read at each use: LVIS's would take a gigabyte in each process."""

    column: Callable[[int], pa.ChunkedArray]  # of a shard
    shard: int
    rows: np.ndarray

    def __iter__(self) -> Iterator[str | None]:
        column = self.column(self.shard)
        return (column[row].as_py() for row in self.rows.tolist())


@dataclass(frozen=True, slots=True)
class Example:
    image: ImageRecord
    boxes: np.ndarray  # (G, 4) pixels, of taught classes only
    classes: np.ndarray  # (G,) positions among those
    masks: Iterable[str | None] = ()  # (G,) COCO segmentations as JSON; () where there are none
    dataset: int = 0  # position among the run's datasets
    only_distils: bool = False  # it has no labels, so nothing in it may be taken for background


_NOTHING = (np.empty((0, 4), np.float32), np.empty(0, np.int64), ())


def all_examples(
    datasets: Sequence[Dataset], tables: Sequence[Table | None], info: RunInfo, masks: bool
) -> list[Example]:
    """Where no dataset has labels, the stored proposals stand in for them."""

    def of(dataset: Dataset, table: Table | None) -> list[Example]:
        if dataset.label_table:
            return taught_examples(dataset, info.taught, masks)
        if table and not info.labels:
            return _proposed_examples(dataset, table, info.settings.least_objectness)
        return [Example(image, *_NOTHING, only_distils=True) for image in dataset.images()]

    return [
        replace(example, dataset=position) if position else example
        for position, own in enumerate(zip(datasets, tables, strict=True))
        for example in of(*own)
    ]


def _proposed_examples(dataset: Dataset, table: Table, least: float) -> list[Example]:
    boxes = {}
    for by_key in table.folder.each(table.read_by_key, table.all_markers()):
        for key, rows in by_key.items():
            own = matrix(rows["box"])[rows["objectness"].to_numpy() >= least]
            boxes[key] = (own, np.zeros(len(own), np.int64), ())
    return [Example(image, *boxes.get(image.image_key, _NOTHING)) for image in dataset.images()]


def taught_examples(dataset: Dataset, taught: Sequence[str], masks: bool) -> list[Example]:
    """Every image with its labels of these classes. No other label goes further than this function."""
    spelt = {normalise(category.name): category.name for category in dataset.categories}
    table, names = dataset.require_labels(), pa.array([spelt[normalise(own)] for own in taught], pa.string())
    markers = table.all_markers()

    @lru_cache(LABEL_SHARDS_KEPT)
    def segmentations(shard: int) -> pa.ChunkedArray:
        return dataset.label_shard(markers[shard])["segmentation"]

    labels = {}
    for marker, rows in zip(markers, table.folder.each(dataset.label_shard, markers), strict=True):
        boxes = matrix(rows["box"])
        classes = pc.index_in(rows["category"], names).fill_null(-1).to_numpy().astype(np.int64)
        masked = rows["segmentation"].is_valid().to_numpy() & masks
        kept = np.flatnonzero((classes >= 0) & ~rows["crowd"].to_numpy())
        ends = np.searchsorted(kept, np.cumsum([entry.rows for entry in marker.entries]))
        for entry, own in zip(marker.entries, np.split(kept, ends)[:-1], strict=True):
            shapes = _StoredMasks(segmentations, marker.index, own) if masked[own].any() else ()
            labels[entry.key] = (boxes[own], classes[own], shapes)
    return [
        Example(image, *labels.get(image.image_key, _NOTHING), only_distils=image.image_key not in labels)
        for image in dataset.images()
    ]
