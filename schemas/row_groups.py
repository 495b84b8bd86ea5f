"""Random access to single images' rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from vild.schemas.folder import Folder
from vild.schemas.records import Entry, Marker
from vild.schemas.table import Table


class RowGroups:
    """Finds an image's row groups in shards whose checksums the caller has verified."""

    def __init__(self, shards: Iterable[tuple[Table, Marker]]) -> None:
        self._places: dict[str, list[tuple[Entry, Table, str, int]]] = defaultdict(list)
        for table, marker in shards:
            for group, entry in enumerate(marker.row_groups()):
                self._places[entry.sha256].append((entry, table, marker.data.path, group))
        self._footer = lru_cache(maxsize=1024)(_read_footer)

    @classmethod
    def of(cls, table: Table) -> "RowGroups":
        """The whole of a table, verified."""
        return cls((table, marker) for marker in table.verified_markers())

    def __contains__(self, sha256: str) -> bool:
        return sha256 in self._places

    def all(
        self, sha256: str, key: str | None = None, columns: list[str] | None = None
    ) -> Iterator[pa.Table]:
        """The rows of each image with this content, and with this key where one is given."""
        for entry, table, path, group in self._places.get(sha256, ()):
            if key in (None, entry.key):
                with table.folder.open(path) as file:
                    reader = pq.ParquetFile(file, metadata=self._footer(table.folder, path), pre_buffer=False)
                    rows = reader.read_row_group(group, columns, use_threads=False)
                yield rows

    def first(self, sha256: str, key: str | None = None) -> pa.Table | None:
        return next(self.all(sha256, key), None)


def _read_footer(folder: Folder, path: str) -> pq.FileMetaData:
    with folder.open(path) as file:
        return pq.read_metadata(file)
