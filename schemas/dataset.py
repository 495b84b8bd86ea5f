"""An imported dataset: its images, their bytes and their labels."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from vild.schemas.columns import matrix
from vild.schemas.errors import StorageError, UnreadableImageError, VildError
from vild.schemas.fingerprints import checksum
from vild.schemas.locations import Location, locate
from vild.schemas.records import Category, File, LabelIndex, LabelNotes, Marker
from vild.schemas.shard_reader import ShardReader
from vild.schemas.table import Table, parse_shard

LABEL_INDEX = "index.json"
LABEL_NOTES = "notes.json"
_MEND = "Run `vild import` again, or put the file back and give --retry-failed."


@dataclass(frozen=True, slots=True)
class ImageRecord:
    image_key: str
    sha256: str
    height: int
    width: int
    size: int
    offset: int | None = None
    tar: File | None = None


@dataclass(frozen=True, slots=True)
class Labels:
    """One image's annotations."""

    boxes: np.ndarray  # (G, 4) float32
    names: np.ndarray  # (G,) str
    crowd: np.ndarray  # (G,) bool

    @classmethod
    def from_arrow(cls, rows: pa.Table) -> "Labels":
        return cls(matrix(rows["box"]), rows["category"].to_numpy(), rows["crowd"].to_numpy())

    def objects(self, classes: Collection[str]) -> "Labels":
        """The single objects of these classes: no crowd regions."""
        keep = np.array([name in classes for name in self.names], bool) & ~self.crowd
        return Labels(self.boxes[keep], self.names[keep], self.crowd[keep])


@dataclass(frozen=True)
class Dataset:
    name: str
    table: Table
    label_table: Table | None
    root: str | None  # of images that were left in place: a folder or a URL
    reader: ShardReader = field(default_factory=ShardReader, compare=False, repr=False)  # for a remote store

    def shard(self, marker: Marker) -> list[ImageRecord]:
        return [ImageRecord(**row, tar=marker.tar) for row in self.table.read(marker).to_pylist()]

    def shard_at(self, index: int) -> list[ImageRecord]:
        return self.shard(self.table.marker_at(index))

    def images(self) -> list[ImageRecord]:
        return [image for shard in self.shards() for image in shard]

    def shards(self) -> Iterator[list[ImageRecord]]:
        return self.table.folder.each(self.shard, self.table.all_markers())

    def read(self, image: ImageRecord) -> bytes:
        """The image's original bytes, checked against its hash."""
        if image.tar is not None and image.offset is not None:
            place = (image.tar, image.offset, image.offset + image.size)
            data = (
                self.table.read_range(*place)
                if self.table.folder.local
                else self.reader.read(self.table, *place)
            )
            if checksum(data) != image.sha256:
                raise self.table.damaged(image.tar.path)
            return data
        path = self._root / image.image_key
        try:
            data = path.read_bytes()
        except StorageError:
            raise  # no fault of this image
        except OSError as error:
            raise UnreadableImageError(f"{path}: {error.strerror or 'it is gone'}. {_MEND}") from error
        if checksum(data) != image.sha256:
            raise UnreadableImageError(f"{path} has changed since it was imported. {_MEND}")
        return data

    @cached_property
    def _root(self) -> Location:
        return locate(self.root or "")

    def require_labels(self) -> Table:
        if self.label_table is None:
            raise VildError(
                f"Dataset {self.name} has no labels. Import COCO, VOC or YOLO labels: "
                f"`vild import SOURCE --name {self.name}`."
            )
        return self.label_table

    @cached_property
    def label_index(self) -> LabelIndex:
        return LabelIndex.from_bytes(self.require_labels().attachment(LABEL_INDEX) or b"")

    @property
    def categories(self) -> tuple[Category, ...]:
        return self.label_index.categories

    def label_notes(self) -> LabelNotes:
        data = self.require_labels().attachment(LABEL_NOTES)
        return LabelNotes.from_bytes(data) if data else LabelNotes()

    def label_shard(self, marker: Marker) -> pa.Table:
        """For a shard that is read again and again: a remote one is kept by `reader`."""
        table = self.require_labels()
        if table.folder.local:
            return table.read(marker)
        return parse_shard(self.reader.read(table, marker.data, 0, marker.data.size))

    def label_rows(self) -> Iterator[tuple[str, pa.Table]]:
        """Each image's key and rows. An image whose labels were refused at import is absent."""
        table = self.require_labels()
        for by_key in table.folder.each(table.read_by_key, table.all_markers()):
            yield from by_key.items()

    def labels(self) -> dict[str, Labels]:
        """By image key, as in `label_rows`."""
        return {key: Labels.from_arrow(rows) for key, rows in self.label_rows()}
