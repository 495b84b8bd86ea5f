"""The training and validation sets of `vild run`: which images they have, and their names."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from vild.pipeline.importing import Imported, import_dataset
from vild.pipeline.sources import default_splits
from vild.schemas.errors import NothingLeftError, VildError
from vild.schemas.fingerprints import fingerprint
from vild.schemas.locations import Location, locate
from vild.schemas.progress import log
from vild.schemas.store import Store


@dataclass(frozen=True)
class Sets:
    """As `run` takes them."""

    source: str | Path
    images: str | Path | None
    split: str | None
    val: str | Path | None
    val_images: str | Path | None
    val_split: str | None
    holdout: float | None

    def __post_init__(self) -> None:
        given_val = self.val is not None or self.val_split is not None
        if self.holdout is not None and (given_val or not 0 < self.holdout < 1):
            raise VildError("Give --holdout a share between 0 and 1, or give --val, but not both.")

    def imported(
        self, given_name: str | None, limit: int | None, store: str | Path, **options: Any
    ) -> tuple[Imported, Imported | None]:
        place, split, val_split = locate(self.source), self.split, self.val_split
        name = given_name or default_name(place, limit, self.holdout) + (
            f"-{_as_name(split)}" if split else ""
        )
        if split is None:
            split, usual_val = default_splits(place)
            val_split = val_split or (usual_val if self.val is None else None)
        if self.val is not None:
            val_split = val_split or default_splits(locate(self.val))[1]

        importing: Callable[..., Any] = partial(import_dataset, limit=limit, store=store, **options)
        training = partial(importing, self.source, images=self.images, split=split)
        first = partial(training, name=name, replace_unrelated=given_name is not None)
        # A later run may score on other images. A first one must not take the name of someone's dataset.
        ours = given_name is not None or Store(store).binding(name) is not None
        val_named = {"name": f"{name}-val", "replace_unrelated": ours}
        if self.holdout is None:
            if self.val is None and not val_split:
                return first(), None
            second = partial(
                importing, self.val or self.source, **val_named, images=self.val_images, split=val_split
            )
        else:
            if val_split:
                log.warning("--holdout takes the place of the set %s. Drop it to score on that.", val_split)
            # By key alone, so that an image stays on its side as the dataset grows.
            held = partial(_held_out, self.holdout)
            first, second = (
                partial(first, only=lambda key: not held(key)),
                partial(training, **val_named, only=held),
            )
        try:
            # The one that may be refused comes first, so that a refusal changes nothing.
            return (first(), second()) if ours else (second(), first())[::-1]
        except NothingLeftError:
            if self.holdout is None:
                raise
            raise VildError(
                f"{self.source} has too few images for --holdout {self.holdout:g}: one side gets none. "
                "Give another share, or drop it."
            ) from None


def default_name(source: Location, limit: int | None = None, holdout: float | None = None) -> str:
    """The name coco for coco/ and coco/train.json. A part of a source has its own name and proposer."""
    path = source.resolve()
    words = (
        path.name
        if path.is_dir()
        else path.parent.name
        if path.stem == "train"
        else f"{path.parent.name}-{path.stem}"
    )
    return _as_name(words) + (f"-first{limit}" if limit else "") + (f"-holdout{holdout:g}" if holdout else "")


def _as_name(words: str) -> str:
    return re.sub(r"[^\w.]+", "-", words).strip("-.")[:60] or "data"


def _held_out(share: float, key: str) -> bool:
    return int(fingerprint(key), 16) / 16**16 < share
