"""Where `vild detect` gets its answers: from image files, or from a dataset's stored regions."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from PIL import Image

from vild.models.asked import Asked
from vild.models.given_images import upright
from vild.models.images import decode
from vild.schemas.errors import UnreadableImageError
from vild.schemas.progress import Progress
from vild.schemas.records import Failure, LabelIndex
from vild.schemas.runs import RunInfo, read_weights
from vild.schemas.store import Store
from vild.schemas.threads import ahead

if TYPE_CHECKING:
    from vild.models.detections import Objects
    from vild.models.detector import Detector
    from vild.pipeline.runners import Runner


@dataclass(frozen=True)
class Answer:
    image: str
    objects: "Objects"
    pixels: Callable[[], Image.Image] | None  # None where no picture is drawn
    picture: Path  # within the folder of pictures


@dataclass(frozen=True)
class Answers:
    classes: list[str]
    each: Iterator[Answer]
    failures: list[Failure]  # complete once `each` is spent
    computed: int | None = None  # images that a network looked at; None is all
    table: str | None = None
    labels: LabelIndex | None = None


def printable(path: Path) -> str:
    """JSON and terminals refuse a name that is not in the system's encoding."""
    return str(path).encode(errors="backslashreplace").decode()


def _absolute(path: Path) -> Path:
    """A link keeps its own name."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _load(model: str | Path | None, info: RunInfo | None, teacher: str | None) -> "Detector":
    """A run's weights are read and checked during the seconds that torch takes to import."""
    with ThreadPoolExecutor(1) as pool:
        weights = pool.submit(read_weights, model, info) if model is not None and info else None
        from vild.models.detector import Detector

    if info and weights:
        return Detector.of_run(info, weights.result(), teacher)
    return Detector.load(model, teacher)


def in_files(
    paths: list[Path],
    model: str | Path | None,
    info: RunInfo | None,
    teacher: str | None,
    asked: Asked,
    threshold: float,
    tile: bool | int,
) -> Answers:
    """`info` is the model's, where that is a run."""
    detector = _load(model, info, teacher)
    question, failures = detector.question(asked), []
    common = Path(os.path.commonpath([_absolute(path).parent for path in paths]))

    def read(path: Path) -> Image.Image | None:
        try:
            return upright(path)
        except UnreadableImageError as error:
            failures.append(Failure(key=printable(path), reason=str(error).removeprefix(f"{path}: ")))
            return None

    def each() -> Iterator[Answer]:
        with Progress("detect", len(paths), "images", brief=True) as progress:
            for path, image in zip(paths, ahead(read, paths, 1), strict=True):
                if image is not None:
                    picture = _absolute(path).relative_to(common).with_suffix(".jpg")
                    yield Answer(
                        printable(path),
                        detector.answer(question, image, threshold, tile),
                        image.copy,
                        picture,
                    )
                progress.advance()

    return Answers(question.classes, each(), failures)


def in_dataset(
    store: Store,
    data: str,
    model: str | Path | None,
    teacher: str | None,
    asked: Asked,
    threshold: float,
    masks: bool,
    retry_failed: bool,
    runner: "str | Runner",
) -> Answers:
    from vild.models.questions import Question
    from vild.workflows.stored_answers import namer_for, stored_answers
    from vild.workflows.stored_regions import regions_table

    dataset = store.dataset(data)
    question = Question(namer_for(model, teacher), asked)  # a wrong name should not wait for the job
    table, computed = regions_table(store, dataset, model, teacher, masks, retry_failed, runner)

    def each() -> Iterator[Answer]:
        for image, objects in stored_answers(dataset, table, question, threshold):
            within = [part for part in PurePosixPath(image.image_key).parts if part not in ("/", "..")]
            pixels = (lambda own=image: decode(dataset.read(own))) if len(objects) else None
            yield Answer(image.image_key, objects, pixels, Path(*within).with_suffix(".jpg"))

    labels = dataset.label_index if dataset.label_table else None
    return Answers(question.classes, each(), table.failures(), computed, table.id, labels)
