"""The proposer that `vild run` trains once for a dataset and keeps in the store.

A new proposer finds other boxes, which means new teacher passes.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vild.schemas.dataset import Dataset
from vild.schemas.errors import OtherRunError, VildError, listing
from vild.schemas.folder import Folder
from vild.schemas.recipe_files import differences, load_settings
from vild.schemas.runs import RUN_INFO, WEIGHTS, peek_run, read_weights
from vild.schemas.settings import Settings
from vild.schemas.splits import Split, leaked
from vild.schemas.store import Store
from vild.trainer.training import Trained, rpn

RETRAIN = (
    "Replace it with --retrain-proposer, or keep both under another --name. Either means new teacher passes."
)


def proposer_folder(store: Store, name: str) -> str:
    return str(store.folder / "proposers" / f"{name}-proposer")


def proposer_training(recipe: str | Path, settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """`rpn`'s recipe and settings. Every method shares the proposer, so it never takes novel labels."""
    return {
        "recipe": load_settings(recipe, settings).proposer_recipe or recipe,
        "settings": {**(settings or {}), "method": "vild-ensemble", "words": ""},
    }


def train_proposer(data: str, folder: str, retrain: bool, **training: Any) -> Trained:
    try:
        return rpn(data, folder, **training)
    except OtherRunError:
        if not retrain:
            raise VildError(f"{folder} is half trained, with other data or settings. {RETRAIN}") from None
        return rpn(data, folder, overwrite=True, **training)


def adopt_proposer(store: Store, dataset: Dataset, split: Split, settings: Settings) -> None:
    """Where a dataset has no proposer, copy that of the same images under another name, as after a move."""
    own = proposer_folder(store, dataset.name)
    for name in () if peek_run(own) else store.names():
        info = peek_run(other := proposer_folder(store, name))
        alike = info and info.split == split and info.same_training(info.but(settings=settings))
        if (
            info
            and alike
            and info.weights_sha256
            and store.dataset(name).table.hashes() == dataset.table.hashes()
        ):
            Folder.at(own).write(WEIGHTS, read_weights(other, info))
            Folder.at(own).write(RUN_INFO, info.to_bytes())
            return


def is_usable(
    proposer: str | Path,
    split: Split,
    recipe: str | Path,
    settings: Mapping[str, Any] | None,
    advice: str = "Name another with --proposer, or none.",
) -> bool:
    """Whether the folder holds a finished proposer. Refuses one that the student could not start from."""
    info = peek_run(proposer)
    if info is None or info.weights_sha256 is None:
        return False
    if leak := leaked(split.novel, info.seen):
        raise VildError(
            f"The proposer in {proposer} was trained on {listing(leak)}, which you now hold out. {advice}"
        )
    if load_settings(recipe, settings).lite and info.settings.lite:
        asked = load_settings(recipe, settings, info.settings)
        _refuse_other(proposer, differences(asked, info.settings, ("trunk", "localiser")), advice)
    return True


def is_kept(
    proposer: str, split: Split, lite_by_name: bool, recipe: str | Path, settings: Mapping[str, Any] | None
) -> bool:
    """As `is_usable`, for a proposer that the user did not name: it must be the one that they would get.

    A student inherits what its recipe leaves unsaid, and `lite` says nothing. One who types it means its own.
    """
    if info := peek_run(proposer):
        there, asked = info.settings, load_settings(recipe, settings)
        if there.architecture != asked.architecture:
            raise VildError(
                f"The proposer in {proposer} is {there.architecture}, not {asked.architecture}. {RETRAIN}"
            )
        other = differences(asked, there, ["rcnn", *["trunk"] * lite_by_name])
        _refuse_other(proposer, other, f"To use it anyway, name it with --proposer. {RETRAIN}")
    return is_usable(proposer, split, recipe, settings, RETRAIN)


def _refuse_other(proposer: str | Path, keys: list[str], advice: str) -> None:
    if keys:
        raise VildError(f"The proposer in {proposer} has other {listing(keys)}. {advice}")
