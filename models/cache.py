"""This machine's cache of things that can be made again."""

import os
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from platformdirs import user_cache_dir

from vild.schemas.dataset import Dataset
from vild.schemas.fingerprints import file_checksum, fingerprint
from vild.schemas.folder import Folder
from vild.schemas.records import Record
from vild.schemas.shard_cache import ShardCache
from vild.schemas.shard_reader import ShardReader
from vild.schemas.table import read_record

SETTLED_SECONDS = 3


class _Checksum(Record):
    sha256: str


def cache_folder(name: str) -> Folder:
    return Folder.at(os.environ.get("VILD_CACHE") or user_cache_dir("vild")) / name


def weights_checksum(path: Path) -> str:
    """A model's `file_checksum`, which is remembered until the file is written, replaced or moved."""
    status = path.stat()
    # A file that is this new could change again within the same tick of the file system's clock.
    if time.time() - status.st_ctime < SETTLED_SECONDS:
        return file_checksum(path)
    state = str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    folder, entry = cache_folder("checksums"), f"{fingerprint(state)}.json"
    # The cache may be another user's, or read-only.
    with suppress(OSError):
        if known := read_record(folder, entry, _Checksum):
            return known.sha256
    found = _Checksum(sha256=file_checksum(path))
    with suppress(OSError):
        folder.write(entry, found.to_bytes())
    return found.sha256


def sharing_a_cache(datasets: list[Dataset], budget_gb: float) -> list[Dataset]:
    """A store's datasets, with one reader that keeps remote shards on this machine's disk."""
    if datasets[0].table.folder.local or not budget_gb:
        return datasets
    reader = ShardReader(ShardCache(Path(cache_folder("shards").path), budget_gb * 1e9))
    return [replace(dataset, reader=reader) for dataset in datasets]
