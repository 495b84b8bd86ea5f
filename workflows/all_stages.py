"""`vild run`: every stage from a source to a scored student, skipping what is done."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from vild.models.teacher import find_teacher
from vild.pipeline.embedding import Embedded, embed
from vild.pipeline.importing import Imported, import_dataset
from vild.pipeline.mining import Mined, proposals
from vild.schemas.errors import OtherRunError, VildError, suggest
from vild.schemas.fingerprints import fingerprint
from vild.schemas.names import Names, read_names
from vild.schemas.progress import log
from vild.schemas.settings import STAGES, load_settings
from vild.schemas.splits import resolve_split
from vild.schemas.store import DEFAULT_STORE, Store
from vild.trainer.evaluation import Evaluation, evaluate
from vild.trainer.training import Trained, rpn, train
from vild.workflows.forecast import forecast
from vild.workflows.kept_proposer import RETRAIN, adopt_proposer, is_usable, proposer_folder


@dataclass
class Outcome:
    """Each stage's result; None for one that did not run."""

    imported: Imported
    imported_val: Imported | None = None
    rpn: Trained | None = None
    proposals: Mined | None = None
    embed: Embedded | None = None
    train: Trained | None = None
    eval: Evaluation | None = None


def run(
    source: str | Path,
    *,
    images: str | Path | None = None,
    val: str | Path | None = None,
    val_images: str | Path | None = None,
    holdout: float | None = None,
    novel: Names | None = None,
    recipe: str | Path = "lite",
    settings: Mapping[str, Any] | None = None,
    name: str | None = None,
    out: str | Path | None = None,
    proposer: str | Path | None = None,
    retrain_proposer: bool = False,
    limit: int | None = None,
    in_place: bool = False,
    until: str = "eval",
    store: str | Path = DEFAULT_STORE,
    runner: str = "local",
) -> Outcome:
    """Import, train a proposer, mine, embed, distil and score.

    Args:
        source: a COCO JSON file, or a folder with train.json and perhaps val.json.
        holdout: the share of the source's images to score on, in place of `val`.
        name: the dataset's name; by default it comes from the source's path.
        out: the student's folder, by default runs/NAME. Where that holds another run, OUT-2 and so on.
        proposer: as in `proposals`. By default one is trained, and kept in the store from then on.
        until: the last stage to run.
    """
    if until not in STAGES:
        raise VildError(f"There is no stage {until!r}. {suggest(until, STAGES)}")
    if holdout is not None and (val is not None or not 0 < holdout < 1):
        raise VildError("Give --holdout a share between 0 and 1, or give --val, but not both.")
    if novel is not None and not isinstance(novel, str | Path):
        novel = read_names(novel)  # several stages read it
    resolved, stages = load_settings(recipe, settings), STAGES[: STAGES.index(until) + 1]
    source = Path(source)
    importing = partial(
        import_dataset,
        limit=limit,
        in_place=in_place,
        replace_unrelated=name is not None,
        store=store,
        runner=runner,
    )
    name = name or _default_name(source, limit, holdout)
    if (source / "train.json").is_file():
        val = val or (source / "val.json" if holdout is None and (source / "val.json").is_file() else None)
        source = source / "train.json"
    elif source.is_dir() and until != "import":
        raise VildError(
            f"{source} has no train.json, and training needs labels. Give a COCO JSON file. Unlabelled "
            "images go through `vild import`, `vild proposals` and `vild embed`."
        )

    if holdout is None:
        outcome = Outcome(importing(source, name, images=images))
        if val is not None:
            outcome.imported_val = importing(val, f"{name}-val", images=val_images, replace_unrelated=True)
    else:
        # By key alone, so that an image stays on its side as the dataset grows.
        held = partial(_held_out, holdout)
        outcome = Outcome(importing(source, name, images=images, only=lambda key: not held(key)))
        outcome.imported_val = importing(
            source, f"{name}-val", images=images, only=held, replace_unrelated=True
        )
    if "rpn" not in stages:
        return outcome

    opened = Store(store)
    dataset = opened.dataset(name)
    split = resolve_split(novel, dataset.categories)
    if outcome.imported_val:
        opened.dataset(outcome.imported_val.name).require_labels()
    find_teacher(resolved.teacher)  # a wrong name should not wait for the proposer's training
    own_proposer = proposer_folder(opened, name)
    if proposer is None and not retrain_proposer:
        adopt_proposer(opened, dataset, split, resolved)
    trains = proposer is None and (retrain_proposer or not is_usable(own_proposer, split, recipe, settings))
    if proposer is not None:
        is_usable(proposer, split, recipe, settings)
    scored = outcome.imported_val.images if outcome.imported_val else 0
    log.info("%s", forecast(opened, dataset, scored, resolved, trains))

    training: dict[str, Any] = {"novel": novel, "recipe": recipe, "settings": settings, "store": store}
    if trains:
        try:
            outcome.rpn = rpn(name, own_proposer, **training)
        except OtherRunError:
            if not retrain_proposer:
                raise VildError(
                    f"{own_proposer} is half trained, with other data or settings. {RETRAIN}"
                ) from None
            outcome.rpn = rpn(name, own_proposer, overwrite=True, **training)
    elif proposer is None:
        log.info("Keeping the proposer in %s. --retrain-proposer replaces it.", own_proposer)
        outcome.rpn = Trained(own_proposer, trained=False)
    if "proposals" not in stages:
        return outcome

    # Import has just checked every file, so what failed before deserves another try.
    jobs: dict[str, Any] = {"retry_failed": True, "store": store, "runner": runner}
    held_out = novel if proposer == "labels" else None
    outcome.proposals = proposals(
        name, proposer or own_proposer, m=resolved.proposals, novel=held_out, **jobs
    )
    if "embed" not in stages:
        return outcome

    embedded = embed(
        name,
        teacher=resolved.teacher,
        precision=resolved.precision,
        proposals=outcome.proposals.table,
        **jobs,
    )
    assert isinstance(embedded, Embedded)
    outcome.embed = embedded
    if "train" not in stages:
        return outcome

    out = out or Path("runs", name)
    for number in count(1):
        with suppress(OtherRunError):
            folder = f"{str(out).rstrip('/')}-{number}" if number > 1 else out
            outcome.train = train(name, folder, embeddings=embedded.table, **training)
            break
    if "eval" in stages and outcome.imported_val:
        outcome.eval = evaluate(folder, outcome.imported_val.name, store=store)
    return outcome


def _default_name(source: Path, limit: int | None, holdout: float | None) -> str:
    """The name coco for coco/ and coco/train.json. A part of a source has its own name and proposer."""
    path = source.resolve()
    words = (
        path.name
        if path.is_dir()
        else path.parent.name
        if path.stem == "train"
        else f"{path.parent.name}-{path.stem}"
    )
    name = re.sub(r"[^\w.]+", "-", words).strip("-.")[:60] or "data"
    return name + (f"-first{limit}" if limit else "") + (f"-holdout{holdout:g}" if holdout else "")


def _held_out(share: float, key: str) -> bool:
    return int(fingerprint(key), 16) / 16**16 < share
