"""Scoring a run or a results file on a labelled dataset."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import cast

from vild.models.ranks import current
from vild.schemas.evaluations import Details, Evaluation
from vild.schemas.fingerprints import fingerprint
from vild.schemas.folder import Folder
from vild.schemas.found import Found
from vild.schemas.runs import EVALUATIONS, RunInfo
from vild.schemas.store import Store
from vild.schemas.table import read_record
from vild.trainer.accuracy import accuracy
from vild.trainer.average_precision import class_curves, group_curves, score_with_precisions, without_figures
from vild.trainer.benchmark import Benchmark
from vild.trainer.leaks import with_leaks
from vild.trainer.recall import CURVE_BUDGETS, recall_with_curves
from vild.trainer.results_files import write_results
from vild.trainer.teacher_tables import Crops, TrueCrops
from vild.trainer.verdicts import judge_detections, judge_proposals


@dataclass(frozen=True)
class Scored:
    evaluation: Evaluation
    details: Details | None = None  # only the leader has them, and kept figures may lack them
    stem: str = ""  # of its files, relative to the run's folder
    kept: bool = False  # by an earlier command


def evaluate_detections(benchmark: Benchmark, found: Mapping[str, Found]) -> tuple[Evaluation, Details]:
    evaluation, precisions = score_with_precisions(benchmark, found)
    return evaluation, Details(
        precision=group_curves(benchmark, precisions),
        class_precision=class_curves(benchmark, precisions),
        verdicts=judge_detections(benchmark, found),
    )


def evaluate_run(
    run: str | Path,
    info: RunInfo,
    benchmark: Benchmark,
    store: Store,
    *,
    teacher: str | None = None,
    crops: Crops | None = None,
    true_crops: TrueCrops | None = None,
    out: Path | None = None,
) -> Scored:
    """The figures are kept in the run's folder. `out` is a new file for the detections."""
    dataset, folder, ranks = benchmark.dataset, Folder.at(run), current.get()
    asked = (dataset.require_labels().id, benchmark.categories, benchmark.groups, len(benchmark.images))
    tables = (
        crops and (crops.table.id, crops.with_text, crops.objectness),
        true_crops and true_crops.table.id,
    )
    inputs = fingerprint(info, asked, tables, version("vild"))
    stem = f"{EVALUATIONS}/{dataset.name}-{inputs}"
    figures_file, details_file = f"{stem}.json", f"{stem}.details.json"
    if out is None and (kept := read_record(folder, figures_file, Evaluation)):
        return Scored(kept, read_record(folder, details_file, Details), stem, kept=True)
    # Imported here, so that kept figures need no torch.
    from vild.trainer.crop_scoring import true_box_scores
    from vild.trainer.predictions import predict

    predicted = predict(
        run, info, benchmark, store, teacher=teacher, crops=crops, all_masks=out is not None, ranks=ranks
    )
    if not ranks.leads:
        return Scored(cast(Evaluation, ranks.gather(None)[0]), stem=stem)
    if predicted.found:
        evaluation, details = evaluate_detections(benchmark, predicted.found)
    else:
        evaluation = without_figures(benchmark)
        details = Details(verdicts=judge_proposals(benchmark, predicted.proposals))
    if predicted.proposals:
        recall, curves = recall_with_curves(benchmark, predicted.proposals)
        evaluation = evaluation.but(recall=recall)
        details = details.but(recall=curves, budgets=CURVE_BUDGETS)
    named = {
        "student": predicted.true_box_scores,
        "teacher": true_crops and true_box_scores(true_crops, benchmark),
    }
    evaluation = evaluation.but(
        accuracy={model: accuracy(benchmark, scores) for model, scores in named.items() if scores} or None,
    )
    evaluation = with_leaks(evaluation, benchmark, info, store)
    with suppress(OSError):  # someone else's run can be scored too
        folder.write(details_file, details.to_bytes())
        folder.write(figures_file, evaluation.to_bytes())
    if out is not None:
        write_results(out, benchmark, predicted.found)
    return Scored(ranks.gather(evaluation)[0], details, stem)
