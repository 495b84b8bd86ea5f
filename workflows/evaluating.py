"""`vild eval`. Crops that the teacher must see go through `proposals` and `embed`, and are paid once."""

from pathlib import Path, PurePosixPath
from typing import Any, Literal, get_args

from vild.models.ranks import current
from vild.models.teacher import Teacher, find_same_teacher, find_teacher
from vild.pipeline.runners import Runner
from vild.schemas.errors import VildError, require_positive, suggest
from vild.schemas.evaluations import Evaluation
from vild.schemas.folder import Folder
from vild.schemas.locations import locate
from vild.schemas.names import Names
from vild.schemas.output_files import check_free
from vild.schemas.plugins import is_function_name
from vild.schemas.runs import RunInfo, read_run
from vild.schemas.splits import resolve_split
from vild.schemas.store import DEFAULT_STORE, Store
from vild.schemas.table import Table
from vild.trainer.average_precision import score
from vild.trainer.benchmark import Benchmark, Vocabulary
from vild.trainer.evaluation import Scored, evaluate_detections, evaluate_run
from vild.trainer.results_files import category_names, read_results
from vild.trainer.teacher_tables import Crops, TrueCrops
from vild.workflows.report_files import with_report
from vild.workflows.report_page import Subject
from vild.workflows.stored_regions import embedded_boxes

TestMethod = Literal["clip-on-crops", "vild-text+clip"]

BOXES = {"lite": 50, "mask-rcnn": 1000}  # an image for the teacher, by default


def eval(
    run: str | Path | None = None,
    data: str | None = None,
    *,
    results: str | Path | None = None,
    novel: Names | None = None,
    vocabulary: Vocabulary = "all",
    method: TestMethod | None = None,
    k: int | None = None,
    objectness: bool | None = None,
    teacher_accuracy: bool = False,
    teacher: str | None = None,
    out: str | Path | None = None,
    report: str | Path | bool = True,
    overwrite: bool = False,
    store: str | Path = DEFAULT_STORE,
    runner: str | Runner = "local",
) -> Evaluation:
    """Score a run, or a COCO results file, on a labelled dataset by that dataset's protocol.

    Args:
        novel: the novel classes. By default, those that were not base in the run; none for `results`.
        vocabulary: "novel" asks for the novel classes alone.
        method: score the run's best `k` boxes of each image with the teacher.
        objectness: whether `method` rescores with it. By default as in the paper, and always for `lite`.
        teacher_accuracy: show the teacher the true boxes too.
        teacher: the run's teacher where it has moved or is a function; any teacher for "clip-on-crops".
        out: a new file for the run's detections, as COCO results.
        report: a new file for the HTML page, or False for no page. By default a run keeps it in eval/, and
            `results` get none.
        overwrite: replace those two files.
    """
    if data is None or (run is None) == (results is None):
        raise VildError("Give --data, and either a run or --results FILE.")
    if method is None and (k is not None or objectness is not None):
        raise VildError("-k and --objectness go with --method.")
    if method not in (None, *get_args(TestMethod)):
        raise VildError(f"There is no --method {method}. {suggest(str(method), get_args(TestMethod))}")
    require_positive(k=k)
    check_free({"--out": out, "--report": None if isinstance(report, bool) else report}, overwrite)
    opened = Store(store)
    dataset = opened.dataset(data)
    if run is None:
        if out or method or teacher or teacher_accuracy:
            raise VildError("--out, --method and the teacher's options go with a run, not with --results.")
        benchmark = Benchmark.of(dataset, resolve_split(novel, dataset.categories), vocabulary)
        file = locate(results or "")
        detections = read_results(file, benchmark)
        if isinstance(report, bool):
            return score(benchmark, detections)
        return with_report(
            Scored(*evaluate_detections(benchmark, detections)), Subject(benchmark, file.name), report
        )

    info = read_run(run)
    settings = info.settings
    if method == "vild-text+clip" and not (info.distillation and settings.method != "vild-image"):
        raise VildError(f"{run} has no text head in a teacher's space. Train one with method=vild-text.")
    if out is not None:
        if not (info.is_detector or method):
            raise VildError(f"{run} is a proposal network, and has no detections for --out.")
        category_names(dataset)  # before the detections are paid for
    split = info.split if novel is None else resolve_split(novel, dataset.categories)
    benchmark = Benchmark.of(dataset, split, vocabulary)

    crops = true_crops = None
    facts = _facts(info)
    # For a run of word vectors, a file is those and anything else is the teacher.
    words = teacher if info.words and teacher and Path(teacher).expanduser().is_file() else None
    if method or teacher_accuracy:
        found = _teacher(info, None if words else teacher, free=method == "clip-on-crops")
        jobs: dict[str, Any] = {"retry_failed": current.get().leads, "runner": runner}

        def embedded(proposer: str | Path, **mining: Any) -> Table:
            with current.get().leader_first():
                return embedded_boxes(
                    opened, dataset, proposer, found.name, settings.precision, jobs, **mining
                )[0]

        if method:
            k = k or BOXES[settings.architecture]
            table = embedded(run, m=k, second_stage=True)
            usual = method == "clip-on-crops" or settings.scoring.objectness
            crops = Crops(
                table, found, method == "vild-text+clip", usual if objectness is None else objectness
            )
            rescored = "with" if crops.objectness else "without"
            facts |= {
                "Method": f"{method}, {k:,} boxes an image, {rescored} objectness",
                "Teacher": found.name,
            }
        if teacher_accuracy:
            true_crops = TrueCrops(embedded("labels"), found)
    scored = evaluate_run(
        run,
        info,
        benchmark,
        opened,
        teacher=words if info.words else teacher,
        crops=crops,
        true_crops=true_crops,
        out=Path(out) if out else None,
    )
    folder = Folder.at(run)
    subject = Subject(benchmark, PurePosixPath(folder.path).name, folder, facts)
    return with_report(scored, subject, report)


def _facts(info: RunInfo) -> dict[str, str]:
    facts = {
        "Architecture": info.settings.architecture,
        "Method": info.settings.method if info.is_detector else "proposal network",
    }
    return facts | ({"Teacher": info.distillation.teacher_name} if info.distillation else {})


def _teacher(info: RunInfo, given: str | None, free: bool) -> Teacher:
    """The run's own, unless it has none or is `free` to take another."""
    if (source := info.distillation) and not (free and given):
        return find_same_teacher(source.teacher_name, source.teacher, given)
    name = given or info.settings.teacher
    if not given and is_function_name(name):
        raise VildError(f"vild runs only code that you name. If you trust it, add --teacher {name}.")
    return find_teacher(name)
