"""This machine's cache of things that can be made again."""

import os
from dataclasses import replace
from pathlib import Path

from platformdirs import user_cache_dir

from vild.schemas.dataset import Dataset
from vild.schemas.folder import Folder
from vild.schemas.shard_cache import ShardCache
from vild.schemas.shard_reader import ShardReader


def cache_folder(name: str) -> Folder:
    return Folder.at(os.environ.get("VILD_CACHE") or user_cache_dir("vild")) / name


def sharing_a_cache(datasets: list[Dataset], budget_gb: float) -> list[Dataset]:
    """A store's datasets, with one reader that keeps remote shards on this machine's disk."""
    if datasets[0].table.folder.local or not budget_gb:
        return datasets
    reader = ShardReader(ShardCache(Path(cache_folder("shards").path), budget_gb * 1e9))
    return [replace(dataset, reader=reader) for dataset in datasets]
