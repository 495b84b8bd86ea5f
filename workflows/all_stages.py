"""`vild run`: every stage from a source to a scored student, skipping what is done."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from vild.models.pretrained import is_pretrained
from vild.models.teacher import find_teacher
from vild.models.vocabulary import class_vectors, release_text_encoder
from vild.models.word_vectors import word_vectors
from vild.pipeline.embedding import Embedded, embed, embedding_job
from vild.pipeline.importing import Imported
from vild.pipeline.mining import Mined, proposals
from vild.pipeline.runners import Runner
from vild.pipeline.runners.choice import runner_for
from vild.schemas.errors import OtherRunError, VildError, suggest
from vild.schemas.evaluations import Evaluation
from vild.schemas.names import Names, read_names
from vild.schemas.plugins import is_function_name, load_function
from vild.schemas.progress import log
from vild.schemas.recipe_files import load_settings
from vild.schemas.records import Category
from vild.schemas.settings import DEFAULT_PROPOSER, PRETRAINED_PROPOSALS, STAGES, Settings
from vild.schemas.store import DEFAULT_STORE, Store
from vild.schemas.templates import read_templates
from vild.trainer.lineage import suited_overrides
from vild.trainer.training import Trained, split_of, train
from vild.workflows import evaluating
from vild.workflows.forecast import forecast
from vild.workflows.kept_proposer import (
    adopt_proposer,
    is_kept,
    is_usable,
    proposer_folder,
    proposer_training,
    train_proposer,
)
from vild.workflows.run_sets import Sets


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
    split: str | None = None,
    val_split: str | None = None,
    holdout: float | None = None,
    novel: Names | None = None,
    recipe: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    name: str | None = None,
    out: str | Path | None = None,
    proposer: str | Path | None = None,
    retrain_proposer: bool = False,
    limit: int | None = None,
    in_place: bool = False,
    until: str = "eval",
    store: str | Path = DEFAULT_STORE,
    runner: str | Runner = "local",
) -> Outcome:
    """Import, train a proposer, mine, embed, distil and score.

    Args:
        source: anything that `import_dataset` reads. Without labels, a pretrained proposer mines it and
            the student only distils.
        split, val_split: image sets of `source`, or the second of `val`. By default those named for
            training and for validation.
        holdout: the share of the source's images to score on, in place of `val`.
        recipe: by default `lite`, on the trunk of any proposer that the store keeps for the dataset.
        name: the dataset's name; by default it comes from the source's path.
        out: the student's folder, by default runs/NAME. Where that holds another run, OUT-2 and so on.
        proposer: as in `proposals`. By default one is trained on the labels, and kept in the store.
        until: the last stage to run.
    """
    if until not in STAGES:
        raise VildError(f"There is no stage {until!r}. {suggest(until, STAGES)}")
    if retrain_proposer and proposer is not None:
        raise VildError("Give --proposer or --retrain-proposer, but not both.")
    lite_by_name, recipe = recipe == "lite", recipe or "lite"
    if novel is not None and not isinstance(novel, str | Path):
        novel = read_names(novel)  # several stages read it
    resolved, stages = load_settings(recipe, settings), STAGES[: STAGES.index(until) + 1]
    if resolved.distils and "embed" in stages:
        runner_for(runner, store).check(embedding_job(resolved.teacher))
    sets = Sets(source, images, split, val, val_images, val_split, holdout)
    outcome = Outcome(*sets.imported(name, limit, store, in_place=in_place, runner=runner))
    name = outcome.imported.name
    if "rpn" not in stages:
        return outcome

    opened = Store(store)
    dataset = opened.dataset(name)
    scored_as_novel = None
    if not dataset.label_table:
        proposer = proposer or DEFAULT_PROPOSER
        if outcome.imported_val and novel is not None:  # there is nothing to hold out of training
            scored_as_novel, novel = novel, None
            split_of(opened.dataset(outcome.imported_val.name), scored_as_novel)
    classes, settings = split_of(dataset, novel), suited_overrides([dataset], recipe, settings)
    # As many boxes as `detect --data` takes, so that the two share their tables.
    pretrained = is_pretrained(proposer or "")
    resolved = load_settings(
        recipe, settings, Settings(proposals=PRETRAINED_PROPOSALS) if pretrained else None
    )
    if outcome.imported_val:
        opened.dataset(outcome.imported_val.name).require_labels()
    _check_names(
        resolved,
        [own for own in dataset.categories if own.name not in classes.removed] if dataset.label_table else [],
        "train" in stages,
    )
    training: dict[str, Any] = {"novel": novel, "recipe": recipe, "settings": settings, "store": store}
    # Import has just checked every file, so what failed before deserves another try.
    jobs: dict[str, Any] = {"retry_failed": True, "store": store, "runner": runner}
    needs_boxes, own_proposer = resolved.distils or resolved.lite, proposer_folder(opened, name)
    trains, proposing = needs_boxes and proposer is None, proposer_training(recipe, settings)
    if trains and not retrain_proposer:
        adopt_proposer(opened, dataset, classes, load_settings(proposing["recipe"], proposing["settings"]))
        trains = not is_kept(own_proposer, classes, lite_by_name, **proposing)
    if proposer is not None:
        if not needs_boxes:
            raise VildError(f"Mask R-CNN with method={resolved.method} uses no proposals. Drop --proposer.")
        is_usable(proposer, classes, recipe, settings)
    scored = outcome.imported_val.images if outcome.imported_val else 0
    log.info("%s", forecast(opened, dataset, scored, resolved, trains, pretrained))

    if trains:
        outcome.rpn = train_proposer(name, own_proposer, retrain_proposer, **training | proposing)
    elif needs_boxes and proposer is None:
        log.info("Keeping the proposer in %s, and its trunk. --retrain-proposer replaces it.", own_proposer)
        outcome.rpn = Trained(own_proposer, trained=False)
    if needs_boxes and "proposals" in stages:
        held_out = novel if proposer == "labels" else None
        mined = proposals(name, proposer or own_proposer, m=resolved.proposals, novel=held_out, **jobs)
        assert isinstance(mined, Mined)
        outcome.proposals = mined
    if outcome.proposals and not resolved.distils:
        training["proposals"] = outcome.proposals.table
    elif outcome.proposals and "embed" in stages:
        boxes = outcome.proposals.table
        embedded = embed(
            name, teacher=resolved.teacher, precision=resolved.precision, proposals=boxes, **jobs
        )
        assert isinstance(embedded, Embedded)
        outcome.embed, training["embeddings"] = embedded, embedded.table
    if "train" not in stages:
        return outcome

    folder, outcome.train = _train_beside_others(name, out or Path("runs", name), training)
    if "eval" in stages and outcome.imported_val:
        outcome.eval = evaluating.eval(
            folder,
            outcome.imported_val.name,
            novel=scored_as_novel,
            teacher=resolved.words or resolved.teacher,
            store=store,
        )
    return outcome


def _train_beside_others(name: str, out: str | Path, training: dict[str, Any]) -> tuple[str | Path, Trained]:
    """In the first of OUT, OUT-2 and so on that holds no other run."""
    folders = (f"{str(out).rstrip('/')}-{number}" if number > 1 else out for number in count(1))
    while True:
        with suppress(OtherRunError):
            return (folder := next(folders)), train(name, folder, **training)


def _check_names(settings: Settings, categories: list[Category], trains: bool) -> None:
    """A wrong name should not wait for the proposer's training and the teacher."""
    if settings.words:
        word_vectors(Path(settings.words), categories)
    elif not settings.supervised:
        teacher, templates = find_teacher(settings.teacher), read_templates(settings.templates)
        if trains:  # the vectors are cached, and training will need them
            class_vectors(
                teacher, [own if settings.synonyms else own.but(synonyms=()) for own in categories], templates
            )
            release_text_encoder()
    if settings.distils and is_function_name(settings.heads.distillation_loss):
        load_function(settings.heads.distillation_loss)
