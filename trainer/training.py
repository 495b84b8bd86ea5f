"""`vild rpn` and `vild train`."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from vild.models.cache import sharing_a_cache
from vild.models.devices import default_device
from vild.models.features import cached_features
from vild.models.lexicon import Lexicon
from vild.models.ranks import current
from vild.models.student import Student
from vild.models.vocabulary import everyday_vectors, release_text_encoder
from vild.schemas.dataset import Dataset
from vild.schemas.errors import VildError, listing
from vild.schemas.fingerprints import fingerprint
from vild.schemas.folder import Folder
from vild.schemas.names import Names, normalise
from vild.schemas.progress import log
from vild.schemas.recipe_files import load_settings
from vild.schemas.records import Category, Seen
from vild.schemas.row_groups import RowGroups
from vild.schemas.runs import RunInfo, peek_run
from vild.schemas.settings import Settings
from vild.schemas.splits import Split, leaked, resolve_split
from vild.schemas.store import DEFAULT_STORE, Store
from vild.trainer.checkpoints import serialise
from vild.trainer.class_balance import SCARCE_BOXES, scarce_classes
from vild.trainer.examples import TAUGHT_COLUMNS, all_examples
from vild.trainer.lineage import Lineage, trace
from vild.trainer.loop import fit
from vild.trainer.phases import plan_phases
from vild.trainer.run_folder import claimed, complete, is_done


@dataclass(frozen=True)
class Trained:
    path: str
    trained: bool  # False where the folder already held this run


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
    info = _describe(opened, [dataset], resolve_split(novel, dataset.categories), resolved, out)
    return _train(opened, [dataset], info, Lineage(resolved), out, overwrite)


def train(
    data: str | Sequence[str],
    out: str | Path,
    *,
    novel: Names | None = None,
    recipe: str | Path = "lite",
    settings: Mapping[str, Any] | None = None,
    init: str | Path | None = None,
    embeddings: str | Sequence[str] | None = None,
    proposals: str | None = None,
    overwrite: bool = False,
    store: str | Path = DEFAULT_STORE,
) -> Trained:
    """Train a student by the method of its settings, or go on with it.

    Args:
        data: one or more datasets. Unlabelled ones only distil. Where none has labels, the method is
            "vild-image" and localisation learns from the stored proposals.
        settings: changes to the recipe, such as {"method": "vild-text", "heads.epochs": 4}.
        init: a detector to go on from, or a proposal network to take. For `lite`, by default the
            localiser of the run that made the proposals; where no run made them, one is trained first.
        embeddings, proposals: the id of a table, for each dataset that has several.
    """
    if init is not None and str(Folder.at(init)) == str(Folder.at(out)):
        raise VildError("Give --out another folder than --init, whose weights an interruption would lose.")
    opened = Store(store)
    datasets = _open(opened, _several(data))
    split = split_of(datasets[0], novel)
    tables: dict[str, Any] = {"embeddings": _several(embeddings or ()), "proposals": proposals}

    def planned(fresh_heads: bool) -> tuple[RunInfo, Lineage]:
        lineage = trace(
            opened, datasets, split, recipe, settings, init=init, fresh_heads=fresh_heads, **tables
        )
        return _with_lineage(_describe(opened, datasets, split, lineage.settings, out), lineage), lineage

    info, lineage = planned(fresh_heads=False)
    # Runs of vild 0.2 took no heads from `init`, and must resume as they began.
    if init is not None and not overwrite and (there := peek_run(out)) and there.inputs != info.inputs:
        info, lineage = planned(fresh_heads=True)
    if leak := [name for name in leaked(split.novel, lineage.seen) if name not in info.taught]:
        log.warning(
            "The proposals or the localiser were shaped by labels of %s: not novel to this run.",
            listing(leak),
        )
    for table in lineage.tables:
        if failed := table.failures():
            kind = table.header.kind
            log.warning("%d images have no %s, as they failed. `vild status` lists them.", len(failed), kind)
    return _train(opened, datasets, info, lineage, out, overwrite)


def _with_lineage(info: RunInfo, lineage: Lineage) -> RunInfo:
    earlier = lineage.start.info.trained_on if lineage.start else ()
    return info.but(
        inputs=fingerprint(info.inputs, *lineage.inputs()),
        trained_on=tuple(dict.fromkeys([*info.trained_on, *earlier])),
        seen=info.seen | lineage.seen,
        distillation=lineage.distillation,
        words=lineage.words,
        classifier=lineage.settings.supervised,
    )


def split_of(dataset: Dataset, novel: Names | None) -> Split:
    """A dataset without labels has no classes, and none can be held out of it."""
    return resolve_split(novel, dataset.categories) if dataset.label_table or novel else Split(base=())


def _several(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _open(store: Store, names: list[str]) -> list[Dataset]:
    """Those with labels first."""
    if not names:
        raise VildError("Name a dataset to train on with --data.")
    first, *others = datasets = sorted(map(store.dataset, names), key=lambda own: own.label_table is None)
    for other in (own for own in others if own.label_table):
        ours, theirs = ({normalise(category.name) for category in own.categories} for own in (first, other))
        if ours != theirs:
            raise VildError(
                f"Only one of {first.name} and {other.name} has labels of {listing(sorted(ours ^ theirs))}, "
                "so the other would teach that they are background. Import its images without their labels."
            )
    return datasets


def _labels_id(store: Store, dataset: Dataset, out: str | Path) -> str:
    """That of the run in `out`, where its labels differ from the dataset's in nothing that training reads."""
    table, there = dataset.require_labels(), peek_run(out)
    if there and there.labels and there.labels != table.id and there.categories == dataset.categories:
        earlier = store.table("labels", there.labels)
        if earlier and earlier.finished and there.dataset == dataset.table.id:
            pairs = zip(earlier.all_markers(), table.all_markers(), strict=True)
            if all(
                earlier.read(a).select(TAUGHT_COLUMNS) == table.read(b).select(TAUGHT_COLUMNS)
                for a, b in pairs
            ):
                return earlier.id
    return table.id


def _describe(
    store: Store, datasets: list[Dataset], split: Split, settings: Settings, out: str | Path
) -> RunInfo:
    dataset, *others = datasets
    labels = _labels_id(store, dataset, out) if dataset.label_table else None
    further = [(own.table.id, own.label_table and own.label_table.id) for own in others]
    info = RunInfo(
        version=version("vild"),
        inputs=fingerprint(dataset.table.id, labels, split, *further),
        settings=settings,
        dataset=dataset.table.id,
        labels=labels,
        trained_on=tuple(own.table.id for own in datasets),
        categories=dataset.categories if labels else (),
        split=split,
        seen=Seen(),
    )
    return info.but(seen=Seen(classes=info.taught))


def _train(
    store: Store, datasets: list[Dataset], info: RunInfo, lineage: Lineage, out: str | Path, overwrite: bool
) -> Trained:
    ranks = current.get()
    if ranks.agreed(is_done(out, info, overwrite), out):
        return Trained(str(out), trained=False)
    settings, start = info.settings, lineage.start
    for dataset in datasets:
        dataset.table.verified_markers()
    datasets = sharing_a_cache(datasets, settings.shard_cache_gb)
    shards = [(table, marker) for table in lineage.tables for marker in table.verified_markers()]
    stored = RowGroups(shards, datasets[0].reader) if shards else None
    wants_masks = settings.masks.enabled and (info.is_detector or not settings.lite)
    examples = all_examples(datasets, [lineage.table, *lineage.further], info, wants_masks)
    keeps_localiser = bool(start and start.keeps_localiser(info))
    if info.labels and not any(len(example.boxes) for example in examples):
        raise VildError(f"Dataset {datasets[0].name} has no box of a base class to train on.")
    if not (keeps_localiser or any(len(example.boxes) for example in examples)):
        raise VildError(
            f"No stored proposal has an objectness of {settings.least_objectness}. Lower least_objectness."
        )
    info = info.but(
        masks=any(own.masks for own in examples)
        or bool(wants_masks and start and start.keeps_masks(settings))
    )
    if info.labels:
        absent = scarce_classes(examples, info.taught, 1)
        if absent and info.is_detector:
            log.warning("No training image has a box of %s.", listing(absent))
        beside_unlabelled = not datasets[-1].label_table
        info = info.but(
            scarce=scarce_classes(examples, info.taught, SCARCE_BOXES) if beside_unlabelled else absent
        )
    student = _initial_student(info, lineage).to(default_device()).train()

    with claimed(out, info, overwrite) if ranks.leads else nullcontext(Folder.at(out)) as folder:
        ranks.wait()
        features = [
            cached_features(store, own, student.trunk, settings.feature_cache_gb, ranks) for own in datasets
        ]
        phases = plan_phases(student, info, examples, features, stored, keeps_localiser)
        fit(student, phases, settings, folder, ranks)
        if ranks.leads:
            complete(folder, info, serialise(student.state_dict()))
    ranks.wait()
    return Trained(str(out), trained=True)


def _initial_student(info: RunInfo, lineage: Lineage) -> Student:
    torch.manual_seed(info.settings.seed)
    student = Student(info)
    if lineage.start:
        lineage.start.load_into(student, info)
    else:
        student.load_pretrained()
    if info.distillation or info.words:
        categories = {category.name: category for category in info.categories}
        scenery = [Category(name=word) for word in info.distillation.scenery] if info.distillation else []
        lexicon = Lexicon(info, lineage.named_teacher)
        vectors = lexicon([*(categories[name] for name in info.taught), *scenery])
        student.heads.base_vectors.copy_(vectors[: len(info.taught)])
        student.heads.scenery_vectors.copy_(vectors[len(info.taught) :])
        if info.distillation and info.distillation.everyday:
            student.heads.everyday_vectors.copy_(
                everyday_vectors(lexicon.teacher, info.distillation.templates)
            )
        release_text_encoder()
    return student
