"""Class names: one spelling for comparing them, and lists of them as users type or save them."""

import os
import re
import unicodedata
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

from vild.schemas.errors import VildError
from vild.schemas.name_files import SUFFIXES, read_name_file, split_typed
from vild.schemas.records import Category

Names = str | Path | Iterable[str]

VOCABULARIES = ("lvis", "coco", "voc", "objects365", "cub200")
COLOURS = (
    *("red orange", "dark orange", "light orange", "yellow", "green", "cyan"),
    *("blue", "purple", "black", "brown", "white"),
)


def normalise(name: str) -> str:
    """The paper's spelling rules. Two names that agree under them are one class."""
    spaced = unicodedata.normalize("NFKC", name).replace("_", " ").replace("/", " or ")
    return " ".join(spaced.lower().split()).rstrip(".")


def spellings(category: Category) -> list[str]:
    """A class's name and its synonyms, normalised, each once."""
    return list(dict.fromkeys(filter(None, map(normalise, (category.name, *category.synonyms)))))


def read_categories(names: Names | Iterable[Category]) -> list[Category]:
    """Distinct classes from a list, from "a, b, c", or from a text, CSV, JSON or YAML file.

    Each of `VOCABULARIES` stands for that dataset's classes. Of two classes of one name, the first counts.
    """
    distinct: dict[str, Category] = {}
    for entry in _entries(names):
        for category in _categories(entry):
            if key := normalise(category.name):
                distinct.setdefault(key, category)
    if not distinct:
        where = f"are in {names}" if _is_file(names) else "were given"
        raise VildError(f'No class names {where}. Write them as "cat, fire hydrant".')
    return list(distinct.values())


def read_names(names: Names) -> list[str]:
    """The names of `read_categories`."""
    return [category.name for category in read_categories(names)]


def read_attributes(names: Names) -> list[str]:
    """As `read_names`, where "colours" or "colors" stands for the paper's 11."""
    return read_names(
        word
        for name in _entries(names)
        for word in (COLOURS if isinstance(name, str) and name.strip() in ("colours", "colors") else [name])
    )


def _categories(entry: str | Category) -> list[Category]:
    if isinstance(entry, Category):
        return [entry]
    # Joined files leave byte-order marks inside, and web pages zero-width spaces.
    name = " ".join(re.sub("[\0\u200b\ufeff]", "", unicodedata.normalize("NFC", entry)).split())
    return _vocabulary(name) if name in VOCABULARIES else [Category(name=name)]


def _is_file(names: object) -> bool:
    if not isinstance(names, str):
        return isinstance(names, Path)
    # Not Path.is_file, which raises where a typed list is too long to be a file's name.
    return names not in VOCABULARIES and (names.lower().endswith(SUFFIXES) or os.path.isfile(names))  # noqa: PTH113


def _entries(names: str | Path | Iterable[Any]) -> Iterable[Any]:
    if not isinstance(names, str | Path):
        return names
    return read_name_file(Path(names)) if _is_file(names) else split_typed(str(names))


def _vocabulary(name: str) -> list[Category]:
    """Its file has a class a line: the name, then each synonym after a bar."""
    lines = files("vild.schemas").joinpath("vocabularies", f"{name}.txt").read_text("utf-8").splitlines()
    return [
        Category(name=first, synonyms=tuple(rest)) for first, *rest in (line.split("|") for line in lines)
    ]
