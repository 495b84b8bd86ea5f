"""`vild import`: a source becomes a dataset table, a labels table and a name for the two."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from vild.models.images import DECODER_VERSION
from vild.pipeline.annotations import Source
from vild.pipeline.changes import Change
from vild.pipeline.hashing import ABSENT, Hashed, hash_images
from vild.pipeline.jobs import images_in_place, run_job, runner_near
from vild.pipeline.labels import write_labels
from vild.pipeline.packing import PackImages
from vild.pipeline.runners import Local, Runner
from vild.pipeline.runners.choice import for_dry_run, runner_for
from vild.pipeline.runners.dataflow_runner import Rehearsal
from vild.pipeline.runners.interface import Job
from vild.pipeline.sources import read_source
from vild.schemas.archive_paths import ArchivePath
from vild.schemas.build import Build, header_for
from vild.schemas.dataset import Dataset
from vild.schemas.errors import NothingLeftError, VildError, require_positive
from vild.schemas.locations import locate
from vild.schemas.progress import Progress
from vild.schemas.records import Binding, Failure, Marker
from vild.schemas.settings import SHARD_SIZE
from vild.schemas.store import DEFAULT_STORE, Store
from vild.schemas.table import Table


@dataclass(frozen=True)
class Imported:
    name: str
    path: str
    images: int
    computed: int  # images that were new
    annotations: int
    classes: int
    failed_images: int
    failures: list[Failure]
    sets: list[str] = field(default_factory=list)  # those that it unites, where `split` chose none
    unlabelled_images: int = 0  # in a dataset with labels: those that no label file covers
    dropped: list[Change] = field(default_factory=list)
    repaired: list[Change] = field(default_factory=list)


def import_dataset(
    source: str | Path,
    name: str,
    *,
    images: str | Path | None = None,
    split: str | None = None,
    no_labels: bool = False,
    limit: int | None = None,
    in_place: bool = False,
    shard_size: int = SHARD_SIZE,
    only: Callable[[str], bool] | None = None,
    replace_unrelated: bool = True,
    dry_run: bool = False,
    store: str | Path = DEFAULT_STORE,
    runner: str | Runner = "local",
) -> Imported | Rehearsal:
    """Import COCO, LVIS, VOC, YOLO or CUB-200 labels with their images, or images alone.

    Importing a name again costs only what changed.

    Args:
        source: a JSON file, a data.yaml, a folder, or a zip or tar file. docs/data.md has the layouts.
        images: the image folder of JSON or XML labels, where it is not in a usual place.
        split: one image set of a source that has several.
        no_labels: take a folder's images and none of its labels.
        limit: take only the first images.
        in_place: leave the images where they are.
        only: take only the image keys that this accepts.
        replace_unrelated: whether the name may be taken from a dataset that has none of these images.
        dry_run: only check the Dataflow job.
    """
    runner, job = runner_for(runner, store), Job(f"import {name}")
    # The later jobs will read these images where they are.
    runner.check(Job(job.label, reads=images_in_place((images or source) if in_place else None)))
    if dry_run:
        return for_dry_run(runner).rehearse(job, runner.sees(str(images or source)))
    require_positive(limit=limit, shard_size=shard_size)
    opened = Store(store)
    binding = opened.binding(name)
    previous = opened.table("dataset", binding.dataset) if binding else None
    read = read_source(
        locate(source), locate(images) if images else None, opened.folder.path, split, no_labels
    )
    if in_place and isinstance(read.root, ArchivePath):
        raise VildError(f"--in-place needs the images as files. Drop it, or unpack {source}.")
    if not (keys := list(filter(only, read.keys))[:limit]):
        raise NothingLeftError(f"No image of {source} is left for {name}.")

    files = {}
    with Progress(f"hashing {name}", len(keys), "images", brief=True) as progress:
        for file in hash_images(read.root, keys, opened):
            files[file.key] = file
            progress.advance()
    _require_most(read, list(files.values()))
    if previous and not replace_unrelated and previous.hashes().isdisjoint(f.sha256 for f in files.values()):
        raise VildError(
            f"The store already has a dataset {name}, with other images. Give this one its own --name."
        )
    shards = [[files[key] for key in shard] for shard in _arrange(list(files), previous, shard_size)]
    inputs = [[file.identity() for file in shard] for shard in shards]
    recipe = {"in_place": in_place, "decoder": DECODER_VERSION}
    build = Build(opened, header_for("dataset", recipe, len(shards), content=inputs), inputs)

    sizes = _known_sizes(previous) if previous and build.tasks else {}
    payloads = [
        [replace(f, known_size=sizes.get(f.sha256)) for f in shards[task.index]] for task in build.tasks
    ]
    opened.require_room(0 if in_place else sum(file.size for shard in payloads for file in shard))
    amounts = [len(shard) for shard in payloads]
    # Each worker would have to index the whole archive.
    is_packed = isinstance(read.root, ArchivePath)
    runner = Local() if is_packed else runner_near(runner, build, f"{read.root}/{keys[0]}")
    totals = run_job(runner, job, build, PackImages(read.root, in_place), "images", amounts, payloads)

    root = str(read.root) if in_place else None
    labels, annotations, failures = None, 0, totals.failed
    for failure in failures:
        read.dropped.add(
            f"images that {'are missing' if failure.reason == ABSENT else 'cannot be read'}", failure.key
        )
    for failure in failures:
        boxes = len(read.annotations.get(failure.key, ()))
        read.dropped.add("boxes on missing or unreadable images", failure.key, boxes)
    unlabelled = read.unlabelled.intersection(keys).difference(failure.key for failure in failures)
    if read.categories:
        table, label_totals = write_labels(opened, Dataset(name, build.table, None, root), read)
        labels, annotations, failures = table.id, label_totals.rows, failures + label_totals.failed
    opened.bind(name, Binding(dataset=build.table.id, labels=labels, root=root))
    return Imported(
        name=name,
        path=str(build.table.folder),
        images=totals.images,
        computed=totals.computed,
        annotations=annotations,
        classes=len(set(read.categories.values())),
        failed_images=len(failures),
        failures=failures,
        sets=list(read.sets),
        unlabelled_images=len(unlabelled),
        dropped=read.dropped.changes(),
        repaired=read.repaired.changes(),
    )


def _require_most(source: Source, files: list[Hashed]) -> None:
    listed = [file for file in files if file.key not in source.unlabelled]
    missing = [file.key for file in listed if file.fault == ABSENT]
    if 2 * len(missing) > len(listed):
        cause = (
            "The download or the unpacking is likely incomplete, or the labels are of a larger set"
            if len(missing) < len(listed)
            else "The images are likely in another folder"
        )
        raise VildError(
            f"{len(missing):,} of {len(listed):,} images are missing from {source.root}, such as "
            f"{missing[0]}. {cause}. For JSON or XML labels, --images DIR names their folder."
        )


def _arrange(keys: list[str], previous: Table | None, shard_size: int) -> list[list[str]]:
    """Images stay in the shards that they were in, so that those shards stay valid. New ones follow."""
    left = dict.fromkeys(keys)
    order = {key: position for position, key in enumerate(keys)}
    shards = []
    for _, marker in sorted(previous.markers().items()) if previous else ():
        old = [*(entry.key for entry in marker.entries), *(failure.key for failure in marker.failed)]
        if staying := sorted((key for key in old if key in left), key=order.__getitem__):
            shards.append(staying)
            for key in staying:
                del left[key]
    new = list(left)
    return shards + [new[start : start + shard_size] for start in range(0, len(new), shard_size)]


def _known_sizes(previous: Table) -> dict[str, tuple[int, int]]:
    if previous.header.recipe["decoder"] != DECODER_VERSION:
        return {}

    def sound_rows(marker: Marker) -> list[dict[str, Any]]:
        return [] if any(previous.faults([marker.data])) else previous.read(marker).to_pylist()

    rows = chain.from_iterable(previous.folder.each(sound_rows, previous.markers().values()))
    return {row["sha256"]: (row["height"], row["width"]) for row in rows}
