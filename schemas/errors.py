"""The errors that users are meant to read."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ValidationError


class VildError(Exception):
    """A fault that the user can mend. The message says what to do."""


class UnreadableImageError(VildError):
    """One image cannot be read. Jobs record the message as its reason and go on."""


class StorageError(VildError, OSError):
    """An object store refused a request, or could not be reached."""


class OtherRunError(VildError):
    """The folder to train in holds a run with other data or settings."""


class StoppedError(VildError):
    """A signal stopped the command, after it had put its work in order."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


class TrainingStoppedError(StoppedError):
    """A signal stopped training after a checkpoint was written."""


class NothingLeftError(VildError):
    """A choice among a source's images leaves none."""


def listing(names: Iterable[str], most: int = 8) -> str:
    """The first few names, and how many were left out."""
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def count_of(number: int, things: str) -> str:
    """As in "1 box" and "2,000 boxes". `things` is a regular plural."""
    one = things.removesuffix("es" if things.endswith(("xes", "sses")) else "s")
    return f"{number:,} {one if number == 1 else things}"


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence with the nearest valid names, or with some valid ones where none is near."""
    choices = list(choices)
    if near := get_close_matches(name, choices):
        return f"Did you mean {' or '.join(near)}?"
    return f"Choices: {listing(choices, 12)}." if choices else "There are none."


def first_problem(error: ValidationError) -> str:
    """The first thing that pydantic objects to, with its place."""
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    return f"{place}: {problem['msg']}" if place else problem["msg"]


def require_positive(**values: int | None) -> None:
    for name, value in values.items():
        if value is not None and value < 1:
            raise VildError(f"{name} must be at least 1, not {value}.")


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
