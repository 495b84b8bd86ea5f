"""Which classes may shape training (base), which are held out (novel) and which are left out."""

import json
from collections.abc import Iterable, Sequence
from importlib.resources import files

from vild.schemas.errors import VildError, suggest
from vild.schemas.names import Names, normalise, read_names
from vild.schemas.records import Category, Record, Seen


class Split(Record):
    base: tuple[str, ...]
    novel: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()  # neither trained on nor scored


def resolve_split(novel: Names | None, categories: Sequence[Category]) -> Split:
    """`novel` is "ov-coco", names, a file of names, or None where every class is base."""
    names = {normalise(category.name): category.name for category in categories}
    kept, held_out = set(names), set()
    if novel == "ov-coco":  # Bansal et al., Zero-Shot Object Detection (2018)
        published = json.loads(files("vild.schemas").joinpath("ov_coco.json").read_text())
        kept, held_out = {*published["base"], *published["novel"]}, set(published["novel"])
        if not held_out & set(names):
            raise VildError("The dataset has none of ov-coco's novel classes. Give --novel your own names.")
    elif novel is not None:
        held_out = {normalise(name) for name in read_names(novel)}
        for name in sorted(held_out - set(names)):
            raise VildError(
                f"--novel: the dataset has no class {name!r}. {suggest(name, [*names, 'ov-coco'])}"
            )
    split = Split(
        base=tuple(name for key, name in names.items() if key in kept - held_out),
        novel=tuple(name for key, name in names.items() if key in held_out),
        removed=tuple(name for key, name in names.items() if key not in kept),
    )
    if not split.base:
        raise VildError("No base class is left to train on. Hold fewer classes out with --novel.")
    return split


def leaked(novel: Iterable[str], seen: Seen) -> list[str]:
    """The novel classes whose labels are known to have been seen."""
    keys = {normalise(name) for name in seen.classes}
    return [name for name in novel if normalise(name) in keys]
