"""Each command's result in words."""

from collections.abc import Callable
from typing import Any

from pydantic_core import to_json
from rich.filesize import decimal

from vild.cli import ablation_report, detect_report, eval_report, import_report, search_report, ship_report
from vild.cli.failure_report import Lines, failure_lines, left_out_lines
from vild.schemas.errors import count_of
from vild.schemas.progress import duration


def as_json(result: object) -> str:
    return to_json(result, indent=2).decode()


def lines(result: object) -> Lines:
    # By the class's name: importing the classes would import torch for every command.
    return _REPORTS[type(result).__name__](result)


def _trained(r: Any) -> Lines:
    yield f"Run {r.path}: {'trained' if r.trained else 'already trained'}."


def _mined(r: Any) -> Lines:
    regions, images = count_of(r.regions, "regions"), count_of(r.images, "images")
    yield f"Proposals {r.table}: {regions} in {images} ({r.computed:,} of them new)."
    yield from failure_lines(r.failures)


def _embedded(r: Any) -> Lines:
    engines = f" by {', '.join(r.engines)}" if r.computed else ""
    regions = count_of(r.regions, "regions")
    yield f"Embeddings {r.table}: {regions}, {r.reused:,} reused, {r.computed:,} new{engines}."
    yield f"  {r.path}"
    yield from failure_lines(r.failures)


def _estimate(r: Any) -> Lines:
    time = f"about {duration(r.seconds)} on {r.engine}" if r.new_crops else "no teacher pass"
    cost = f"{count_of(r.new_crops, 'crops')}, {time}, {decimal(r.disk_bytes)} of disk"
    yield f"{r.new_regions:,} of {r.regions:,} regions are new: {cost}."


def _rehearsal(r: Any) -> Lines:
    yield f"The job `{r.job}` is valid: {' | '.join(r.steps)}. Nothing was read or submitted."
    if r.on_dataflow:
        yield from (f"  {flag}" for flag in r.flags)
    else:
        yield "Dataflow's workers cannot read its input, so it will run here and write to the store."


def _outcome(r: Any) -> Lines:
    for stage in filter(None, vars(r).values()):
        yield from lines(stage)
    if r.train and not r.imported_val:
        yield f"Not scored: give --val{' or --holdout' if r.imported.classes else ' with labels'}."


def _demo(r: Any) -> Lines:
    yield from lines(r.stages)
    yield f"Picture of detections: {r.picture}"


def _shown(r: Any) -> Lines:
    yield f"{r.image}: {count_of(len(r.boxes), 'boxes')} from its {r.source}, drawn in {r.picture}"
    yield from detect_report.box_lines(r.boxes)


def _status(r: Any) -> Lines:
    yield f"Store {r.store}"
    groups: dict[str, list[Any]] = {}
    for table in r.tables:
        for name in table.datasets or [""]:
            groups.setdefault(name, []).append(table)
    for name in sorted(groups, key=lambda name: (not name, name)):
        yield f"\nDataset {name}" if name else "\nSuperseded, or not yet named (see `vild gc`)"
        for t in groups[name]:
            state = (
                count_of(t.shards, "shards")
                if t.finished_shards == t.shards
                else f"INCOMPLETE, {t.finished_shards}/{t.shards} shards"
            )
            size = f"{count_of(t.images, 'images')}, {count_of(t.rows, 'rows')}, {decimal(t.bytes)}"
            yield f"  {t.kind:<10} {t.id}  {size}, {state}"
            seen = f"saw labels of {count_of(len(t.seen.classes), 'classes')}" if t.seen.classes else ""
            seen = "labels seen: unknown" if t.seen.unknown else seen
            if notes := "; ".join(filter(None, [t.made_by, ", ".join(t.engines), seen])):
                yield f"{'':13}{notes}"
            yield from failure_lines(t.failures, " " * 13)


def _verified(r: Any) -> Lines:
    yield from (f"{p.kind} {p.table}: {p.problem} ({p.remedy})" for p in r.problems)
    shards, tables = count_of(r.shards, "shards"), count_of(r.tables, "tables")
    yield f"Checked {shards} of {tables}. Problems: {len(r.problems) or 'none'}."


def _collected(r: Any) -> Lines:
    verbs = {"listed": "Would remove", "removed": "Removed", "in use": "Kept, as a running command uses it:"}
    yield from (f"{verbs[i.state]} {i.kind} {i.table} ({i.what}, {decimal(i.bytes)})" for i in r.items)
    if not r.items:
        yield "Nothing to remove."
    elif r.items[0].state == "listed":
        yield "Nothing was removed. `vild gc --yes` removes these."


def _exported(r: Any) -> Lines:
    images, regions = count_of(r.images, "images"), count_of(r.regions, "regions")
    yield f"Wrote {images} and {regions} to {count_of(r.shards, 'tars')} in {r.path}."
    yield from left_out_lines(r.failed_images)


def _fetched(r: Any) -> Lines:
    yield f"Ready for use offline: {', '.join([r.teacher, *r.backbones])}."
    yield f"  Downloads are in {r.cache}"


_REPORTS: dict[str, Callable[[Any], Lines]] = {
    "Imported": import_report.lines,
    "Trained": _trained,
    "Mined": _mined,
    "Embedded": _embedded,
    "Estimate": _estimate,
    "Rehearsal": _rehearsal,
    "Evaluation": eval_report.lines,
    "Shipped": ship_report.onnx_lines,
    "ShippedVocabulary": ship_report.vocabulary_lines,
    "Searched": search_report.lines,
    "Ablation": ablation_report.lines,
    "Outcome": _outcome,
    "Demo": _demo,
    "Detected": detect_report.lines,
    "Drafted": detect_report.draft_lines,
    "Shown": _shown,
    "Status": _status,
    "Verified": _verified,
    "Collected": _collected,
    "Exported": _exported,
    "Fetched": _fetched,
}
