"""`vild eval` in words."""

from typing import Any

from vild.cli.failure_report import Lines
from vild.schemas.errors import count_of

MOST_CONFUSIONS = 3


def _groups(groups: dict[str, dict[str, float | None]]) -> Lines:
    for group, figures in groups.items():
        first = [name for name in ("AP50", "AP75") if name in figures]
        shown = {name: figures[name] for name in (*first, *figures) if figures[name] is not None}
        if shown:
            yield f"  {group:<5} " + "   ".join(f"{name} {value:4.1f}" for name, value in shown.items())


def lines(r: Any) -> Lines:
    if r.bbox:
        yield f"Box AP on {count_of(r.images, 'images')}, by {r.protocol.upper()}'s rules:"
        yield from _groups(r.bbox)
    if r.segm:
        yield f"Mask AP on {count_of(r.segm_images, 'images')}:"
        yield from _groups(r.segm)
    if r.recall:
        yield "Proposal recall:"
        yield from _groups(r.recall)
    for model, own in (r.accuracy or {}).items():
        yield f"The {model}'s accuracy on {own.boxes:,} true boxes:"
        yield from _groups({"novel": own.novel, "base": own.base, "all": own.all})
        if confusions := own.confusions[:MOST_CONFUSIONS]:
            yield "  most often wrong: " + ", ".join(
                f"{c.true} named {c.predicted} ({c.count:,})" for c in confusions
            )
    yield from (f"Warning: {warning}" for warning in r.warnings)
    if r.report:
        yield f"Report: {r.report}"
