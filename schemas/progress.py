"""Progress of long stages. It goes to the `vild` logger unless the caller sets a `display`."""

import logging
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Self

log = logging.getLogger("vild")

LOG_SECONDS = 15


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Progress:
    """Counts `total` units of work, `done` of which an earlier command finished.

    A `brief` stage leaves no line behind when it ends.
    """

    def __init__(self, label: str, total: int, unit: str, done: int = 0, *, brief: bool = False) -> None:
        self.label, self.total, self.unit, self.done = label, total, unit, done
        self.brief, self.closed = brief, False
        self._first = done
        self._started = self._advanced = self._logged = time.monotonic()
        self._show = display.get()

    def __enter__(self) -> Self:
        self._show(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.closed = True
        self._show(self)

    def advance(self, amount: int = 1) -> None:
        if amount:
            self.done += amount
            self._advanced = time.monotonic()
        self._show(self)

    def __str__(self) -> str:
        count = f"{self.label}: {self.done:,}/{self.total:,} {self.unit}"
        if self.done == self._first:
            return count
        rate = (self.done - self._first) / max(self._advanced - self._started, 1e-6)
        if self.closed:
            return f"{count}, {rate:,.1f}/s, took {duration(time.monotonic() - self._started)}"
        return f"{count}, {rate:,.1f}/s, {duration((self.total - self.done) / rate)} left"

    def log(self) -> None:
        """Log a line now and then, and one at the end."""
        now = time.monotonic()
        finished = self.done == self.total > self._first
        if (finished and not self.brief) if self.closed else now - self._logged >= LOG_SECONDS:
            self._logged = now
            log.info("%s", self)


display: ContextVar[Callable[[Progress], None]] = ContextVar("display", default=Progress.log)
