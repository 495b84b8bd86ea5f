"""`vild rpn` and `vild train`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load

from vild.models.devices import default_device
from vild.models.features import cached_features
from vild.models.student import Student
from vild.models.teacher import find_same_teacher, find_teacher
from vild.models.vocabulary import SCENERY, class_vectors
from vild.schemas.dataset import Dataset
from vild.schemas.errors import VildError, listing
from vild.schemas.fingerprints import fingerprint
from vild.schemas.names import Names
from vild.schemas.progress import log
from vild.schemas.records import Category, Seen, TeacherIdentity
from vild.schemas.row_groups import RowGroups
from vild.schemas.runs import RUN_INFO, WEIGHTS, Distillation, RunInfo, read_run, read_weights
from vild.schemas.settings import Settings, load_settings
from vild.schemas.splits import Split, leaked, resolve_split
from vild.schemas.store import DEFAULT_STORE, Store
from vild.schemas.table import Table
from vild.trainer.batches import Loader, base_examples
from vild.trainer.checkpoints import serialise
from vild.trainer.head_losses import head_losses
from vild.trainer.localiser_losses import localiser_losses
from vild.trainer.loop import Phase, fit
from vild.trainer.run_folder import claimed, complete, is_done


@dataclass(frozen=True)
class Trained:
    path: str
    trained: bool  # False where the folder already held this run


@dataclass(frozen=True)
class _Start:
    """A finished run whose trunk and localiser a student takes over."""

    info: RunInfo
    weights: bytes


def rpn(
    data: str,
    out: str | Path,
    *,
    novel: Names | None = None,
    recipe: str | Path = "lite",
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    store: str | Path = DEFAULT_STORE,
) -> Trained:
    """Train a class-agnostic proposal network on the base classes' boxes, or go on with it."""
    opened, resolved = Store(store), load_settings(recipe, settings)
    dataset = opened.dataset(data)
    split = resolve_split(novel, dataset.categories)
    info = _describe(dataset, split, resolved)
    return _train(opened, dataset, info, out, overwrite)


def train(
    data: str,
    out: str | Path,
    *,
    novel: Names | None = None,
    recipe: str | Path = "lite",
    settings: Mapping[str, Any] | None = None,
    init: str | Path | None = None,
    embeddings: str | None = None,
    overwrite: bool = False,
    store: str | Path = DEFAULT_STORE,
) -> Trained:
    """Distil a student from the stored embeddings, or go on with it.

    Args:
        settings: changes to the recipe, such as {"heads.epochs": 4}.
        init: the run whose trunk and localiser the student takes. By default the run that made the
            proposals; where no run made them, a localiser is trained first.
        embeddings: the id of an embeddings table, where the dataset has several.
    """
    opened = Store(store)
    dataset = opened.dataset(data)
    split = resolve_split(novel, dataset.categories)
    table = opened.choose("embeddings", dataset, embeddings)
    markers = table.all_markers()
    start = _find_start(init, opened.parent(table))
    resolved = _student_settings(recipe, settings, start, table, opened.parent(table))

    inherited = table.header.seen | (start.info.seen if start else Seen())
    if leak := leaked(split.novel, inherited):
        log.warning(
            "The proposals or the localiser were shaped by labels of %s: not novel to this run.",
            listing(leak),
        )
    if failed := table.failures():
        log.warning("%d images have no embeddings, as they failed. `vild status` lists them.", len(failed))
    source = Distillation(
        teacher_name=table.header.origin,
        teacher=TeacherIdentity(**table.header.recipe["teacher"]),
        embeddings=table.id,
        scenery=SCENERY,
    )
    info = _describe(dataset, split, resolved)
    contents = [(marker.identity, marker.rows) for marker in markers]
    info = info.but(
        inputs=fingerprint(info.inputs, table.id, contents, start and start.info.weights_sha256),
        trained_on=tuple(dict.fromkeys([*info.trained_on, *(start.info.trained_on if start else ())])),
        seen=info.seen | inherited,
        distillation=source,
    )
    return _train(opened, dataset, info, out, overwrite, table, start)


def _find_start(init: str | Path | None, proposals: Table | None) -> _Start | None:
    if init is not None:
        info = read_run(init)
        return _Start(info, read_weights(init, info))
    if proposals and (described := proposals.attachment(RUN_INFO)):
        return _Start(RunInfo.from_bytes(described), proposals.attachment(WEIGHTS) or b"")
    return None


def _student_settings(
    recipe: str | Path,
    overrides: Mapping[str, Any] | None,
    start: _Start | None,
    table: Table,
    proposals: Table | None,
) -> Settings:
    """The recipe, with what earlier stages have already fixed. Refuses a setting that contradicts them."""
    fixed: dict[str, Any] = {"teacher": table.header.origin, "precision": table.header.recipe["precision"]}
    if proposals and proposals.header.recipe["most"]:
        fixed["proposals"] = proposals.header.recipe["most"]
    if start:
        fixed |= {"trunk": start.info.settings.trunk, "localiser": start.info.settings.localiser}
    resolved = load_settings(recipe, overrides, Settings(**fixed))
    if resolved.teacher != fixed["teacher"]:
        resolved = resolved.but(teacher=find_teacher(resolved.teacher).name)
    for key, value in fixed.items():
        if getattr(resolved, key) != value:
            if key in ("trunk", "localiser"):
                raise VildError(
                    f"The student takes its {key} from a proposal network with other {key} settings. "
                    "Train one with these settings (`vild rpn`), and name it with --init."
                )
            raise VildError(
                f"The {table} was made with {key}={value}, not {getattr(resolved, key)}. "
                "Choose another with --embeddings, or drop the setting."
            )
    return resolved


def _describe(dataset: Dataset, split: Split, settings: Settings) -> RunInfo:
    labels = dataset.require_labels().id
    return RunInfo(
        version=version("vild"),
        inputs=fingerprint(dataset.table.id, labels, split),
        settings=settings,
        dataset=dataset.table.id,
        labels=labels,
        trained_on=(dataset.table.id,),
        categories=dataset.categories,
        split=split,
        seen=Seen(classes=split.base),
    )


def _train(
    store: Store,
    dataset: Dataset,
    info: RunInfo,
    out: str | Path,
    overwrite: bool,
    embeddings: Table | None = None,
    start: _Start | None = None,
) -> Trained:
    if is_done(out, info, overwrite):
        return Trained(str(out), trained=False)
    settings, device = info.settings, default_device()
    dataset.table.verified_markers()
    targets = RowGroups.of(embeddings) if embeddings else None
    examples = base_examples(dataset, info.split)
    if not (labelled := [example for example in examples if len(example.boxes)]):
        raise VildError(f"Dataset {dataset.name} has no box of a base class to train on.")
    student = _initial_student(dataset, info, start).to(device)

    with claimed(out, info, overwrite) as folder:
        features = cached_features(store, dataset, student.trunk, settings.feature_cache_gb)
        phases = []
        if start is None:
            loader = Loader(labelled, features, None, settings.localiser.batch_size, settings.seed, device)
            losses = partial(localiser_losses, student.localiser)
            phases.append(Phase("localiser", student.localiser, settings.localiser, loader, losses))
        if embeddings:
            taught = {entry.key for marker in embeddings.all_markers() for entry in marker.row_groups()}
            useful = [
                example for example in examples if len(example.boxes) or example.image.image_key in taught
            ]
            loader = Loader(useful, features, targets, settings.heads.batch_size, settings.seed, device)
            losses = partial(head_losses, student.heads, settings=settings)
            phases.append(Phase("heads", student.heads, settings.heads, loader, losses))
        fit(student, phases, settings, folder)
        complete(folder, info, serialise(student.state_dict()))
    return Trained(str(out), trained=True)


def _initial_student(dataset: Dataset, info: RunInfo, start: _Start | None) -> Student:
    torch.manual_seed(info.settings.seed)
    student = Student(info)
    if start:
        taken = {key: value for key, value in load(start.weights).items() if not key.startswith("heads.")}
        student.load_state_dict(student.state_dict() | taken)
    elif info.settings.trunk.pretrained:
        student.trunk.load_pretrained()
    if source := info.distillation:
        categories = {category.name: category for category in dataset.categories}
        wanted = [
            *(categories[name] for name in info.split.base),
            *(Category(name=word) for word in source.scenery),
        ]
        vectors = class_vectors(find_same_teacher(source.teacher_name, source.teacher), wanted)
        student.heads.base_vectors.copy_(vectors[: len(info.split.base)])
        student.heads.scenery_vectors.copy_(vectors[len(info.split.base) :])
    return student
