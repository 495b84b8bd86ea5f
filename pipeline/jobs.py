"""Running a table's pending shards as a Beam job: create, reshuffle, one DoFn."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from vild.schemas.build import Build, Task, Totals
from vild.schemas.errors import VildError, is_disk_full, suggest
from vild.schemas.progress import Progress

RUNNERS = ("local",)

# Turns one shard into another. It is pickled to the workers, so it loads its models on first use.
Work = Callable[[Task, Any], None]


def check_runner(runner: str) -> None:
    if runner not in RUNNERS:
        raise VildError(f"There is no runner {runner!r}. {suggest(runner, RUNNERS)}")


def run_job(
    build: Build,
    work: Work,
    label: str,
    unit: str,
    amounts: Sequence[int],
    payloads: Sequence[Any] | None = None,
) -> Totals:
    """Finish a table. Each task has an amount of `unit` for the progress line, and may have a payload."""
    build.start()
    if build.tasks:
        elements = list(zip(build.tasks, payloads or [None] * len(build.tasks), strict=True))
        with Progress(label, sum(amounts), unit) as progress, _following(build, amounts, progress):
            _run_locally(work, elements, label)
    return build.finish()


def make_shard(element: tuple[Task, Any], work: Work) -> None:
    task, payload = element
    try:
        work(task, payload)
    except VildError:
        raise
    except Exception as error:
        cause = "the disk is full" if is_disk_full(error) else f"{type(error).__name__}: {error}"
        raise VildError(
            f"Shard {task.index} of the {task.table} failed: {cause}. "
            "Finished shards are kept; repeat the command to go on."
        ) from error


def _run_locally(work: Work, elements: list[tuple[Task, Any]], label: str) -> None:
    with _quiet_beam():
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner

        # Named outright: DirectRunner would download Prism, the other modes listen on every
        # interface, and without an empty list of flags Beam parses the program's own arguments.
        options = PipelineOptions([], direct_running_mode="in_memory", direct_num_workers=1)
        try:
            with beam.Pipeline(FnApiRunner(), options) as pipeline:
                _ = (
                    pipeline
                    | beam.Create(elements, reshuffle=False)
                    | beam.Reshuffle()
                    | label >> beam.Map(make_shard, work)
                )
        except (VildError, RuntimeError) as error:  # Beam raises a copy, with the step's name added
            message = str(error).rpartition(" [while running")[0] or str(error)
            if message == "KeyboardInterrupt":
                raise KeyboardInterrupt from None
            raise VildError(message) from error


@contextmanager
def _quiet_beam() -> Iterator[None]:
    """Beam logs each error that it also raises, and sets up the root logger where that has no handler."""
    beam_log, root, handler = logging.getLogger("apache_beam"), logging.getLogger(), logging.NullHandler()
    level = beam_log.level
    beam_log.setLevel(logging.CRITICAL)
    root.addHandler(handler)
    try:
        yield
    finally:
        beam_log.setLevel(level)
        root.removeHandler(handler)


@contextmanager
def _following(build: Build, amounts: Sequence[int], progress: Progress) -> Iterator[None]:
    """Advance `progress` as markers appear, which works wherever the workers are."""
    waiting = {task.index: (task, amount) for task, amount in zip(build.tasks, amounts, strict=True)}
    ended = threading.Event()

    def follow() -> None:
        last = False
        while not last:
            last = ended.wait(0.5)
            amount = 0
            for index in waiting.keys() & build.table.marked():
                marker = build.table.marker(index)
                if marker and (marker.writer == build.writer or not waiting[index][0].replaces):
                    amount += waiting.pop(index)[1]
            progress.advance(amount)

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
