"""`vild import` in words."""

from typing import Any

from vild.cli.failure_report import Lines, failure_lines
from vild.schemas.errors import count_of


def lines(r: Any) -> Lines:
    labels = (
        f"{count_of(r.annotations, 'annotations')} of {count_of(r.classes, 'classes')}"
        if r.classes
        else "no labels"
    )
    yield f"Dataset {r.name}: {count_of(r.images, 'images')} ({r.computed:,} new), {labels}."
    if len(r.sets) > 1:
        yield f"It unites the image sets {', '.join(r.sets)}. --split takes one of them."
    if r.unlabelled_images:
        yield f"Images that no label file covers, kept without labels: {r.unlabelled_images:,}"
    for title, changes in (("Dropped", r.dropped), ("Repaired", r.repaired)):
        if changes:
            yield f"{title}:"
        for change in changes:
            yield f"  {change.what}: {change.count:,} ({'first: ' * (change.count > 1)}{change.example})"
    yield from failure_lines(r.failures)
