"""A table: a header, immutable shards with a marker each, and a manifest once it is finished."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from vild.schemas.errors import VildError
from vild.schemas.fingerprints import checksum, file_checksum
from vild.schemas.folder import Folder
from vild.schemas.records import Failure, File, Header, Kind, Manifest, Marker, Record

HEADER = "table.json"
MANIFEST = "manifest.json"
MARKERS = "markers"
DATA = "data"
TARS = "images"

# The command that writes, and so repairs, each kind of table.
COMMANDS: dict[Kind, str] = {
    "dataset": "vild import",
    "labels": "vild import",
    "features": "vild rpn, train or eval",
    "proposals": "vild proposals",
    "embeddings": "vild embed",
}

R = TypeVar("R", bound=Record)


def read_record(folder: Folder, name: str, record: type[R]) -> R | None:
    """None for a document that is absent or damaged: rerunning the stage writes it again."""
    try:
        return record.from_bytes(folder.read(name))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def marker_name(index: int) -> str:
    return f"{MARKERS}/{index:05d}.json"


def shard_path(folder: str, index: int, sha256: str, suffix: str) -> str:
    return f"{folder}/{index:05d}-{sha256[:16]}{suffix}"


@dataclass(frozen=True)
class Table:
    folder: Folder
    header: Header

    @property
    def id(self) -> str:
        return self.header.id

    def __str__(self) -> str:
        return f"{self.header.kind} table {self.id}"

    @property
    def finished(self) -> bool:
        return self.folder.exists(MANIFEST)

    def marker(self, index: int) -> Marker | None:
        return read_record(self.folder, marker_name(index), Marker)

    def marker_at(self, index: int) -> Marker:
        """A shard that must be there."""
        return self.marker(index) or self.all_markers()[index]

    def markers(self) -> dict[int, Marker]:
        """The finished shards, by number."""
        if manifest := read_record(self.folder, MANIFEST, Manifest):
            return {marker.index: marker for marker in manifest.markers}
        return {index: marker for index in self.marked() if (marker := self.marker(index))}

    def marked(self) -> list[int]:
        stems = (name.removesuffix(".json") for name in (self.folder / MARKERS).names())
        return [int(stem) for stem in stems if stem.isdigit()]

    def all_markers(self) -> list[Marker]:
        """Every shard, in order. Refuses an incomplete table."""
        markers = self.markers()
        if len(markers) < self.header.shards:
            raise self.needs_rerun(f"is incomplete: it has {len(markers)} of {self.header.shards} shards")
        return [markers[index] for index in range(self.header.shards)]

    def hashes(self) -> set[str]:
        """Of the images in its finished shards."""
        return {entry.sha256 for marker in self.markers().values() for entry in marker.entries}

    def failures(self) -> list[Failure]:
        return [failure for marker in self.markers().values() for failure in marker.failed]

    def needs_rerun(self, problem: str) -> VildError:
        return VildError(f"The {self} {problem}. Run `{COMMANDS[self.header.kind]}` again to mend it.")

    def faults(self, files: Iterable[File]) -> Iterator[str]:
        """What is wrong with these files, by reading them whole."""
        for file in files:
            try:
                if self.folder.checksum(file.path) != file.sha256:
                    yield f"{file.path} is damaged"
            except FileNotFoundError:
                yield f"{file.path} is missing"

    def intact(self, marker: Marker) -> bool:
        return not any(self.faults(marker.files))

    def verified_markers(self) -> list[Marker]:
        """Every shard, in order. Refuses an incomplete or damaged table."""
        markers = self.all_markers()
        for fault in self.faults(file for marker in markers for file in marker.files):
            raise self.needs_rerun(f"cannot be used: {fault}")
        return markers

    def read_file(self, file: File) -> bytes:
        try:
            data = self.folder.read(file.path)
        except FileNotFoundError:
            raise self.needs_rerun(f"cannot be used: {file.path} is missing") from None
        if checksum(data) != file.sha256:
            raise self.needs_rerun(f"cannot be used: {file.path} is damaged")
        return data

    def attachment(self, name: str) -> bytes | None:
        return next((self.read_file(file) for file in self.header.attachments if file.path == name), None)

    def read(self, marker: Marker) -> pa.Table:
        """A whole shard, checked against its checksum."""
        return pq.ParquetFile(pa.BufferReader(self.read_file(marker.data))).read(use_threads=False)

    def read_by_key(self, marker: Marker) -> dict[str, pa.Table]:
        """A whole shard, cut into each image's rows."""
        rows, start, by_key = self.read(marker), 0, {}
        for entry in marker.entries:
            by_key[entry.key] = rows.slice(start, entry.rows)
            start += entry.rows
        return by_key

    def write_data(self, index: int, schema: pa.Schema, row_groups: Iterable[pa.Table]) -> File:
        # Vectors hardly compress, and pyarrow's defaults make them seven times slower to write and read.
        options = {"compression": "none", "use_dictionary": ["image_key"], "write_statistics": ["image_key"]}
        with self.folder.scratch() as path:
            with pq.ParquetWriter(path, schema, **options) as writer:
                for rows in row_groups:
                    if rows.num_rows:
                        writer.write_table(rows, row_group_size=rows.num_rows)
            return self.publish_file(path, DATA, index, ".parquet")

    def publish_file(self, path: Path, folder: str, index: int, suffix: str) -> File:
        sha256 = file_checksum(path)
        file = File(path=shard_path(folder, index, sha256, suffix), size=path.stat().st_size, sha256=sha256)
        self.folder.publish(path, file.path)
        return file

    def mark(self, marker: Marker, *, replace: bool) -> None:
        self.folder.write(marker_name(marker.index), marker.to_bytes(), replace=replace)

    def seal(self) -> list[Marker]:
        """Write the manifest, and remove the files of writers that lost a race or were killed."""
        markers = self.all_markers()
        if not read_record(self.folder, MANIFEST, Manifest):
            self.folder.write(MANIFEST, Manifest(**dict(self.header), markers=tuple(markers)).to_bytes())
        named = {file.path for marker in markers for file in marker.files}
        for folder in (DATA, TARS):
            for path in {f"{folder}/{name}" for name in (self.folder / folder).names()} - named:
                self.folder.remove(path)
        return markers
