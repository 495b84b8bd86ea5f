"""The work of `proposals` and `detect` on one shard: a network looks at each image that is new."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from vild.models.images import decode
from vild.models.pretrained import find_pretrained
from vild.schemas.build import Task
from vild.schemas.columns import Regions
from vild.schemas.dataset import Dataset, ImageRecord
from vild.schemas.errors import UnreadableImageError, VildError
from vild.schemas.records import Failure
from vild.schemas.region_shards import publish_regions
from vild.schemas.row_groups import RowGroups
from vild.schemas.runs import RunInfo, read_weights
from vild.schemas.table import Table

if TYPE_CHECKING:
    from vild.models.maps import Maps
    from vild.models.pretrained_proposer import PretrainedProposer
    from vild.models.student import Student

RegionsOf = Callable[[ImageRecord], Regions]


@dataclass
class ImageWork(ABC):
    dataset: Dataset
    schema: pa.Schema

    @abstractmethod
    def finder(self, index: int) -> RegionsOf:
        """For the images of this shard."""

    def __call__(self, task: Task, _: None) -> None:
        images, earlier = self.dataset.shard_at(task.index), task.earlier()
        by_content: dict[str, Regions] = {}
        found: dict[str, Regions | Failure] = {}
        find, computed = None, 0
        for image in images:
            if image.sha256 not in by_content and (rows := earlier.first(image.sha256)) is not None:
                by_content[image.sha256] = Regions.from_arrow(rows)
            try:
                if image.sha256 not in by_content:
                    find = find or self.finder(task.index)
                    by_content[image.sha256] = find(image)
                    computed += 1
                found[image.image_key] = by_content[image.sha256]
            except UnreadableImageError as error:
                found[image.image_key] = Failure(key=image.image_key, reason=str(error))
        publish_regions(task, images, found, self.schema, computed=computed)


@dataclass
class PretrainedWork(ImageWork):
    name: str
    identity: str
    most: int

    @cached_property
    def _network(self) -> "PretrainedProposer":
        from vild.models.pretrained_proposer import PretrainedProposer

        if (found := find_pretrained(self.name)).identity != self.identity:
            raise VildError(f"{self.name} has other weights or settings here than where the job started.")
        return PretrainedProposer(found)

    def finder(self, index: int) -> RegionsOf:
        return lambda image: self._network(decode(self.dataset.read(image)), self.most)


@dataclass
class StudentWork(ImageWork):
    table: Table  # which holds the run
    info: RunInfo
    feature_tables: list[Table]
    regions: Callable[["Student", "Maps", tuple[int, int]], Regions]  # of an image of that size

    @cached_property
    def _network(self) -> "Student":
        from vild.models.student import Student

        return Student.restore(self.info, read_weights(str(self.table.folder), self.info))

    def finder(self, index: int) -> RegionsOf:
        from vild.models.features import Features

        network = self._network
        shards = [
            (table, marker)
            for table in self.feature_tables
            if self.info.settings.lite
            and table.header.recipe == network.trunk.recipe
            and (marker := table.marker(index))
            and table.intact(marker)
        ]
        features = Features(network.trunk, self.dataset, RowGroups(shards))
        return lambda image: self.regions(
            network, network.look(features.finish(features.load(image))), (image.height, image.width)
        )
