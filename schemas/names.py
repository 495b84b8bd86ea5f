"""Class names: one spelling for comparing them, and lists of them as users type or save them."""

import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from vild.schemas.errors import VildError

Names = str | Path | Iterable[str]


def normalise(name: str) -> str:
    """The paper's spelling rules. Two names that agree under them are one class."""
    spaced = unicodedata.normalize("NFKC", name).replace("_", " ").replace("/", " or ")
    return " ".join(spaced.lower().split()).rstrip(".")


def read_names(names: Names) -> list[str]:
    """Distinct names from a list, from "a, b, c", or from a text file with a name a line."""
    # Not Path.is_file, which raises where a typed list is too long to be a file's name.
    is_file = isinstance(names, str) and (names.endswith(".txt") or os.path.isfile(names))  # noqa: PTH113
    if isinstance(names, Path) or (isinstance(names, str) and is_file):
        path = Path(names)
        if path.suffix.lower() in (".json", ".csv", ".yaml", ".yml"):
            raise VildError(f"{path} is not a plain list. Give a text file with one class name a line.")
        try:
            text = path.read_text(encoding="utf-8-sig").strip()
        except FileNotFoundError:
            raise VildError(f"{path} does not exist. Give a text file with one class name a line.") from None
        except UnicodeError:
            raise VildError(f"{path} is not UTF-8 text. Save it as UTF-8, one class name a line.") from None
        lines = text.splitlines()
        names = lines if len(lines) > 1 else text.split(",")
    elif isinstance(names, str):
        names = names.split(",")
    distinct: dict[str, str] = {}
    for name in names:
        if key := normalise(name):
            distinct.setdefault(key, name.strip())
    if not distinct:
        raise VildError('No class names were given. Write them as "cat, fire hydrant".')
    return list(distinct.values())
