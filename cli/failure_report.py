"""Failed images in words, as every report lists them."""

from collections.abc import Iterator, Sequence

from vild.schemas.errors import count_of
from vild.schemas.records import Failure

MOST_FAILURES = 10

Lines = Iterator[str]


def left_out_lines(failed_images: int) -> Lines:
    if failed_images:
        yield f"Left out {count_of(failed_images, 'failed images')}. `vild status` lists them."


def failure_lines(failures: Sequence[Failure], indent: str = "") -> Lines:
    if failures:
        yield f"{indent}Failed images: {len(failures):,}"
    for failure in failures[:MOST_FAILURES]:
        yield f"{indent}  {failure.key}: {failure.reason}"
    if len(failures) > MOST_FAILURES:
        yield f"{indent}  ... --json lists them all."
