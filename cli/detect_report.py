"""Detections and draft labels in words."""

from typing import Any

from vild.cli.failure_report import Lines, failure_lines, left_out_lines
from vild.schemas.errors import count_of

MOST_IMAGES = 20  # above this, images are listed only where no file has them


def box_lines(boxes: list[dict[str, Any]]) -> Lines:
    for found in boxes:
        yield f"  {found['score']:.2f}  {found['name']}  {[round(side) for side in found['box']]}"


def _counts(counts: dict[str, int]) -> str:
    commonest = sorted(counts.items(), key=lambda item: -item[1])
    return ", ".join(f"{count:,} {name}" for name, count in commonest if count) or "nothing"


def lines(r: Any) -> Lines:
    few = len(r.images) <= MOST_IMAGES
    for found in (own for own in r.images if few or (own.detections and not r.files)):
        drawn = f", drawn in {found.picture}" if found.picture else ""
        yield f"{found.image}: {len(found.detections)} found{drawn}"
        yield from box_lines(found.detections)
    if len(r.images) > 1:
        new = f" ({r.computed:,} new)" if r.table else ""
        yield f"In {len(r.images):,} images{new}: {_counts(r.counts)}."
    yield from (f"Wrote {path}" for path in r.files)
    yield from failure_lines(r.failures)


def draft_lines(r: Any) -> Lines:
    yield f"Wrote {r.path}: {count_of(r.images, 'images')}, model-labelled with {_counts(r.counts)}."
    yield f"  From table {r.table}: {r.made_by}"
    yield from left_out_lines(r.failed_images)
