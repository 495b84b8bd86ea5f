"""`vild proposals`: the boxes that the teacher will be shown."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from vild.models.images import DECODER_VERSION
from vild.models.pretrained import find_pretrained, is_pretrained
from vild.models.teacher import HUB
from vild.pipeline.given_boxes import boxes_from_labels, boxes_from_results
from vild.pipeline.image_jobs import plan_images, run_files, run_images
from vild.pipeline.image_work import PretrainedWork, StudentWork
from vild.pipeline.jobs import run_job
from vild.pipeline.runners import Local, Runner
from vild.pipeline.runners.choice import for_dry_run, runner_for
from vild.pipeline.runners.dataflow_runner import Rehearsal
from vild.pipeline.runners.interface import Job
from vild.schemas.build import Build, Task, Totals, contents, header_for
from vild.schemas.columns import PROPOSALS, Regions, regions_schema
from vild.schemas.dataset import Dataset
from vild.schemas.errors import VildError, require_positive
from vild.schemas.fingerprints import fingerprint
from vild.schemas.locations import locate
from vild.schemas.names import Names
from vild.schemas.records import Failure, Seen
from vild.schemas.region_shards import publish_regions
from vild.schemas.runs import read_run
from vild.schemas.settings import DEFAULT_PROPOSER, PRETRAINED_PROPOSALS, Settings
from vild.schemas.splits import resolve_split
from vild.schemas.store import DEFAULT_STORE, Store
from vild.schemas.table import DATA, Table

if TYPE_CHECKING:
    from vild.models.maps import Maps
    from vild.models.student import Student

# Raise it when the same weights give other proposals.
PROPOSER_VERSION = 1


@dataclass(frozen=True)
class Mined:
    table: str
    path: str
    images: int
    computed: int  # images that this command mined
    regions: int
    failed_images: int
    failures: list[Failure]


def proposals(
    data: str,
    proposer: str | Path = DEFAULT_PROPOSER,
    *,
    m: int | None = None,
    novel: Names | None = None,
    second_stage: bool = False,
    retry_failed: bool = False,
    dry_run: bool = False,
    store: str | Path = DEFAULT_STORE,
    runner: str | Runner = "local",
) -> Mined | Rehearsal:
    """Store each image's best boxes.

    Args:
        proposer: a run, a pretrained OWL-ViT or DETR, "labels", or a COCO results JSON file.
        m: boxes an image. By default 16 from a `lite` run, its `proposals` setting from a Mask R-CNN,
            32 from a pretrained model, and all that labels or a file give.
        novel: with "labels", the classes whose boxes are left out.
        second_stage: from a Mask R-CNN run, take the refined boxes in place of its first stage's.
        dry_run: only check the Dataflow job.
    """
    runner = runner_for(runner, store)
    require_positive(m=m)
    if dry_run:
        mined = proposer != "labels" and not str(proposer).endswith(".json")  # by name: nothing is opened
        return for_dry_run(runner).rehearse(Job("proposals", gpu=mined), on_dataflow=mined)
    opened = Store(store)
    dataset = opened.dataset(data)
    if novel is not None and proposer != "labels":
        raise VildError("--novel goes with `--proposer labels`. A proposal network takes it in `vild rpn`.")
    if second_stage and (proposer == "labels" or is_pretrained(proposer) or locate(proposer).is_file()):
        raise VildError("--second-stage goes with a run as --proposer.")
    if proposer == "labels":
        split = resolve_split(novel, dataset.categories)
        table, totals = _store_given(
            opened, dataset, boxes_from_labels(dataset, split, m), "labels", m, Seen(classes=split.base)
        )
    elif is_pretrained(proposer):
        table, totals = _mine_pretrained(runner, opened, dataset, proposer, m, retry_failed)
    elif (path := locate(proposer)).is_file():
        table, totals = _store_given(
            opened, dataset, boxes_from_results(dataset, path, m), path.name, m, Seen(unknown=True)
        )
    elif path.exists() or "://" in str(proposer):
        table, totals = _mine(runner, opened, dataset, proposer, m, second_stage, retry_failed)
    else:
        raise VildError(
            f"--proposer: {proposer} does not exist. Give a run (`vild rpn` trains one), "
            f"a pretrained model such as {DEFAULT_PROPOSER}, `labels`, or a COCO results JSON file."
        )
    path_of_data = str(table.folder / DATA)
    return Mined(
        table.id, path_of_data, totals.images, totals.computed, totals.rows, len(totals.failed), totals.failed
    )


def _store_given(
    store: Store,
    dataset: Dataset,
    boxes: dict[str, Regions],
    origin: str,
    most: int | None,
    seen: Seen,
) -> tuple[Table, Totals]:
    images = contents(dataset)
    shards = [{key: boxes[key] for key, _ in shard if key in boxes} for shard in images]
    inputs = [
        fingerprint(shard, {key: (own.boxes.tolist(), own.objectness.tolist()) for key, own in given.items()})
        for shard, given in zip(images, shards, strict=True)
    ]
    recipe = {"proposer": "given", "most": most}
    header = header_for(
        "proposals", recipe, len(shards), dataset=dataset, seen=seen, content=inputs, origin=origin
    )
    build = Build(store, header, inputs)
    amounts = [len(images[task.index]) for task in build.tasks]
    payloads = [shards[task.index] for task in build.tasks]
    # Whatever the runner: sending these boxes to workers would take longer than storing them.
    return build.table, run_job(
        Local(), Job("proposals"), build, partial(_write_given, dataset), "images", amounts, payloads
    )


def _write_given(dataset: Dataset, task: Task, boxes: dict[str, Regions | Failure]) -> None:
    images = dataset.shard_at(task.index)
    publish_regions(task, images, boxes, PROPOSALS, computed=len(images))


def _mine(
    runner: Runner,
    store: Store,
    dataset: Dataset,
    run: str | Path,
    most: int | None,
    second_stage: bool,
    retry_failed: bool,
) -> tuple[Table, Totals]:
    info = read_run(run)
    settings = info.settings
    most = most or (Settings() if settings.lite else settings).proposals
    view = (
        {"trunk": settings.trunk.identity()}
        if settings.lite
        else {"rcnn": settings.rcnn.identity(), "second_stage": second_stage}
    )
    recipe = {"proposer": info.weights_sha256, **view, "version": PROPOSER_VERSION, "most": most}
    recipe |= {"decoder": DECODER_VERSION} if DECODER_VERSION > 1 else {}  # format 1 left the first unstated
    # The table keeps its proposer, for the workers and for the student that starts from it.
    build = plan_images(
        store, dataset, "proposals", recipe, info.seen, Path(run).name, run_files(run, info), retry_failed
    )
    propose = partial(_propose, most, second_stage)
    work = StudentWork(dataset, PROPOSALS, build.table, info, store.tables("features", dataset), propose)
    return build.table, run_images(runner, Job("proposals", gpu=True), build, work)


def _propose(
    most: int, second_stage: bool, network: "Student", maps: "Maps", size: tuple[int, int]
) -> Regions:
    return network.propose(maps, size, most, second_stage)


def _mine_pretrained(
    runner: Runner, store: Store, dataset: Dataset, name: str | Path, most: int | None, retry_failed: bool
) -> tuple[Table, Totals]:
    found, most = find_pretrained(name), most or PRETRAINED_PROPOSALS
    recipe = {
        "pretrained": found.identity,
        "text_width": found.text_width,
        "decoder": DECODER_VERSION,
        "version": PROPOSER_VERSION,
        "most": most,
    }
    origin = found.name.removeprefix(HUB)
    build = plan_images(store, dataset, "proposals", recipe, Seen(unknown=True), origin, {}, retry_failed)
    job = Job("proposals", gpu=True, reads={"the proposer": origin} if origin == found.name else {})
    work = PretrainedWork(
        dataset, regions_schema(text_width=found.text_width), found.name, found.identity, most
    )
    return build.table, run_images(runner, job, build, work)
