"""`vild detect`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from vild.models.asked import Asked, Classes, Examples, require_threshold, require_tile
from vild.models.given_images import image_files
from vild.models.pretrained import is_pretrained
from vild.schemas.errors import UnreadableImageError, VildError
from vild.schemas.locations import require_local
from vild.schemas.names import Names
from vild.schemas.output_files import check_free, write_whole
from vild.schemas.records import Failure
from vild.schemas.runs import read_run
from vild.schemas.settings import DEFAULT_THRESHOLD
from vild.schemas.store import DEFAULT_STORE, Store
from vild.workflows import detection_files
from vild.workflows.detection_files import Found
from vild.workflows.detection_sources import in_dataset, in_files, printable
from vild.workflows.pictures import save_new

if TYPE_CHECKING:
    from vild.pipeline.runners import Runner


@dataclass(frozen=True)
class Detected:
    images: list[Found]
    counts: dict[str, int]  # by class, over all images
    files: list[str]
    table: str | None  # that holds the dataset's regions
    computed: int  # images that a network looked at
    failed_images: int
    failures: list[Failure]


def detect(
    images: str | Path | Sequence[str | Path] = (),
    model: str | Path | None = None,
    *,
    data: str | None = None,
    classes: Classes | None = None,
    ignore: Classes | None = None,
    examples: Examples | None = None,
    attributes: Names | None = None,
    masks: bool = False,
    threshold: float = DEFAULT_THRESHOLD,
    tile: bool | int = False,
    out: str | Path | None = None,
    jsonl: str | Path | None = None,
    coco: str | Path | None = None,
    csv: str | Path | None = None,
    overwrite: bool = False,
    teacher: str | None = None,
    retry_failed: bool = False,
    store: str | Path = DEFAULT_STORE,
    runner: "str | Runner" = "local",
) -> Detected:
    """Find objects by name in files, folders and globs, or in the dataset `data`.

    Args:
        model: a run, or a pretrained proposer whose boxes the teacher names. By default OWL-ViT.
        data: its regions are stored, so that asking again with other names runs no network on an image.
        classes, ignore, examples, attributes, tile: as `Detector` takes them.
        masks: report each box's mask, as COCO's RLE.
        out: a folder for pictures, in which no file is replaced.
        jsonl, coco, csv: files for JSON lines, COCO results and counts. `overwrite` lets them exist.
    """
    sources = [images] if isinstance(images, str | Path) else images
    if bool(sources) == (data is not None):
        raise VildError("Give image files, folders or globs, or --data NAME, but not both.")
    if data is not None and tile:
        raise VildError("--tile goes with files and folders, not with --data.")
    require_local(out, "--out")
    require_threshold(threshold)
    require_tile(tile)
    # All that can be refused comes before the seconds that torch takes to import.
    paths, asked = (
        image_files(sources, out) if sources else [],
        Asked.read(classes, ignore, attributes, examples),
    )
    info = None if model is None or is_pretrained(model) else read_run(model)
    if info:
        info.require_detector()
    if masks and not (info and info.masks):
        raise VildError(
            f"--masks: {model or 'the pretrained proposer'} has no mask head. "
            "Train a run on labels that have masks."
        )
    check_free({"--jsonl": jsonl, "--coco": coco, "--csv": csv}, overwrite)

    if data is None:
        answers = in_files(paths, model, info, teacher, asked, threshold, tile)
    else:
        answers = in_dataset(
            Store(store), data, model, teacher, asked, threshold, masks, retry_failed, runner
        )
    found = []
    for own in answers.each:
        drawn = None
        try:
            if out and own.pixels:
                drawn = printable(save_new(own.objects.on(own.pixels()).plot(), Path(out, own.picture)))
        except UnreadableImageError as error:  # an image that was left in place, and has gone since
            answers.failures.append(Failure(key=own.image, reason=str(error)))
        found.append(Found(own.image, *own.objects.size, own.objects.to_dicts(masks), drawn))
    if not found:
        raise VildError(f"{answers.failures[0].key}: {answers.failures[0].reason.rstrip('.')}.")

    texts = (
        (jsonl, lambda: detection_files.json_lines(found)),
        (coco, lambda: detection_files.coco_results(found, answers.classes, answers.labels)),
        (csv, lambda: detection_files.counts_csv(found, answers.classes)),
    )
    counts = Counter(name for own in found for name in own.classes())
    return Detected(
        images=found,
        counts={name: counts[name] for name in answers.classes},
        files=[write_whole(path, text()) for path, text in texts if path is not None],
        table=answers.table,
        computed=len(found) if answers.computed is None else answers.computed,
        failed_images=len(answers.failures),
        failures=answers.failures,
    )
