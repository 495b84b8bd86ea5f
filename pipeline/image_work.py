"""The work of `proposals` and `detect` on one shard: a network looks at each image that is new."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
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
from vild.schemas.threads import ahead

if TYPE_CHECKING:
    from vild.models.maps import Maps
    from vild.models.pretrained_proposer import PretrainedProposer
    from vild.models.student import Student

RegionsOf = Callable[[ImageRecord], Regions]
IMAGES_AT_ONCE = 2  # one is decoded, or in small steps, while the other keeps the cores or the GPU busy


@dataclass
class ImageWork(ABC):
    dataset: Dataset
    schema: pa.Schema

    @abstractmethod
    def finder(self, index: int) -> RegionsOf:
        """For the images of this shard."""

    def __call__(self, task: Task, _: None) -> None:
        images, earlier = self.dataset.shard_at(task.index), task.earlier()
        copies: dict[str, list[ImageRecord]] = {}
        for image in images:
            copies.setdefault(image.sha256, []).append(image)
        held = {key: Regions.from_arrow(rows) for key in copies if (rows := earlier.first(key)) is not None}

        made: dict[str, Regions] = {}
        failures: dict[str, Failure] = {}
        if pending := [own for key, own in copies.items() if key not in held]:
            looked = ahead(partial(_first_readable, self.finder(task.index)), pending, IMAGES_AT_ONCE)
            for own, (regions, failed) in zip(pending, looked, strict=True):
                failures |= failed
                if regions is not None:
                    made[own[0].sha256] = regions
        by_content = held | made
        found = {own.image_key: failures.get(own.image_key) or by_content[own.sha256] for own in images}
        publish_regions(task, images, found, self.schema, computed=len(made))


def _first_readable(find: RegionsOf, copies: list[ImageRecord]) -> tuple[Regions | None, dict[str, Failure]]:
    """Of files with the same content, one that was left in place may have gone while another has not."""
    failures: dict[str, Failure] = {}
    for image in copies:
        try:
            return find(image), failures
        except UnreadableImageError as error:
            failures[image.image_key] = Failure(key=image.image_key, reason=str(error))
    return None, failures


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
        network = self._network
        return lambda image: network(decode(self.dataset.read(image)), self.most)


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
