"""What a student builds on: tables, an earlier run, and a teacher or word vectors."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from vild.models.teacher import find_teacher, teacher_of
from vild.models.vocabulary import SCENERY, everyday_names
from vild.models.word_vectors import word_vectors
from vild.schemas.dataset import Dataset
from vild.schemas.errors import VildError, listing
from vild.schemas.fingerprints import file_checksum
from vild.schemas.plugins import is_function_name, load_function
from vild.schemas.recipe_files import differences, load_settings
from vild.schemas.records import Kind, Seen
from vild.schemas.runs import Distillation, Words
from vild.schemas.settings import Settings
from vild.schemas.splits import Split, leaked
from vild.schemas.store import Store
from vild.schemas.table import Table
from vild.schemas.templates import read_templates
from vild.trainer.starts import Start, find_start


@dataclass(frozen=True)
class Lineage:
    settings: Settings
    table: Table | None = None  # embeddings to distil, or proposals that give `lite` more regions
    start: Start | None = None
    distillation: Distillation | None = None
    words: Words | None = None
    named_teacher: str | None = None  # as the user typed it
    further: tuple[Table | None, ...] = ()  # as `table`, of the datasets after the first

    @property
    def tables(self) -> list[Table]:
        return [table for table in (self.table, *self.further) if table]

    @property
    def seen(self) -> Seen:
        earlier = self.start.info.seen if self.start else Seen()
        return reduce(Seen.__or__, (table.header.seen for table in self.tables), earlier)

    def inputs(self) -> list[object]:
        """What decides the weights beside the labels and the settings."""
        table, source, loss = self.table, self.distillation, self.settings.heads.distillation_loss
        others = (
            source and not source.embeddings and source.teacher,
            source and source.templates,
            self.words and self.words.sha256,
            self.settings.distils and is_function_name(loss) and _source_checksum(loss),
            self.start and self.start.goes_on,
            [own and (own.id, _contents(own)) for own in self.further],
        )
        return [
            table and table.id,
            table and _contents(table),
            self.start and self.start.info.weights_sha256,
            *filter(None, others),
        ]


def _contents(table: Table) -> list[tuple[str, int]]:
    return [(marker.identity, marker.rows) for marker in table.all_markers()]


def trace(
    store: Store,
    datasets: Sequence[Dataset],
    split: Split,
    recipe: str | Path,
    overrides: Mapping[str, Any] | None,
    *,
    init: str | Path | None,
    embeddings: Sequence[str],
    proposals: str | None,
    fresh_heads: bool,
) -> Lineage:
    """The first of `datasets` has labels, if any has. `fresh_heads` takes `init` as a proposer."""
    dataset, overrides = datasets[0], suited_overrides(datasets, recipe, overrides)
    asked = load_settings(recipe, overrides)
    # Loaded over an empty name, which stays where the user gives none.
    named = load_settings(recipe, overrides, Settings(teacher="")).teacher or None
    ids = _ids_by_dataset(store, datasets, embeddings)
    embedded, boxes = _tables(store, dataset, split, asked, ids[0], proposals)
    start = find_start(init, boxes, asked, fresh_heads)
    settings = _settings(recipe, overrides, start, embedded, boxes)
    table = embedded if settings.distils else boxes if settings.lite else None
    further = tuple(
        _of_one_teacher(store.choose("embeddings", own, wanted), table)
        if table and settings.distils
        else None
        for own, wanted in zip(datasets[1:], ids[1:], strict=True)
    )
    if settings.supervised:
        return Lineage(settings, table, start, further=further)
    if settings.words:
        path = Path(settings.words).expanduser().resolve()
        sample = next(category for category in dataset.categories if category.name in split.base)
        width = word_vectors(path, [sample]).shape[1]
        words = Words(path=str(path), sha256=file_checksum(path), width=width)
        return Lineage(_with_temperature(settings, 0.01), table, start, words=words, further=further)

    if embedded and (settings.distils or not named):
        teacher = teacher_of(embedded, named)
    else:
        teacher = find_teacher(settings.teacher)
    source = Distillation(
        teacher_name=teacher.name,
        teacher=teacher.identity,
        embeddings=table.id if table and settings.distils else None,
        scenery=SCENERY if settings.scoring.scenery else (),
        templates=None if settings.templates == "all" else read_templates(settings.templates),
        everyday=everyday_names() if settings.method in ("vild-ensemble", "vild-image") else (),
    )
    settings = _with_temperature(settings.but(teacher=teacher.name), teacher.temperature)
    return Lineage(settings, table, start, source, named_teacher=named, further=further)


def suited_overrides(
    datasets: Sequence[Dataset], recipe: str | Path, overrides: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Without any labels the method is ViLD-image. Refuses a method that could not use a dataset."""
    overrides = ({} if datasets[0].label_table else {"method": "vild-image"}) | dict(overrides or {})
    asked = load_settings(recipe, overrides)
    for dataset in datasets:
        if not dataset.label_table and not asked.distils:
            raise VildError(
                f"Dataset {dataset.name} has no labels, and method={asked.method} learns from nothing else."
            )
    if not datasets[0].label_table and asked.method != "vild-image":
        raise VildError(
            f"Dataset {datasets[0].name} has no labels, which method={asked.method} needs. Drop the setting."
        )
    return overrides


def _ids_by_dataset(store: Store, datasets: Sequence[Dataset], given: Sequence[str]) -> list[str | None]:
    """The first dataset refuses an id that is of none, and lists its choices."""
    ids: list[str | None] = [None] * len(datasets)
    for wanted in given:
        owns = [any(t.id.startswith(wanted) for t in store.tables("embeddings", own)) for own in datasets]
        if not any(owns):
            store.choose("embeddings", datasets[0], wanted)
        ids[owns.index(True)] = wanted
    return ids


def _of_one_teacher(table: Table, first: Table) -> Table:
    if table.header.recipe["teacher"] != first.header.recipe["teacher"]:
        raise VildError(
            f"The {table} is from {table.header.origin}, and the {first} from {first.header.origin}. "
            "Embed all datasets with one teacher."
        )
    return table


def _tables(
    store: Store,
    dataset: Dataset,
    split: Split,
    asked: Settings,
    embeddings: str | None,
    proposals: str | None,
) -> tuple[Table | None, Table | None]:
    """Embeddings and proposals. A method that does not distil follows those that saw no novel label."""
    if proposals and (asked.distils or embeddings or not asked.lite):
        raise VildError("--proposals goes with `lite` methods that do not distil. Others take --embeddings.")

    def clean(kind: Kind) -> Table | None:
        tables = [own for own in store.tables(kind, dataset) if not leaked(split.novel, own.header.seen)]
        return store.choose(kind, dataset) if len(tables) > 1 else next(iter(tables), None)

    if proposals:
        return None, store.choose("proposals", dataset, proposals)
    if asked.distils or embeddings:
        table = store.choose("embeddings", dataset, embeddings)
        return table, store.parent(table)
    if not asked.lite:
        return None, None
    return (found, store.parent(found)) if (found := clean("embeddings")) else (None, clean("proposals"))


def _settings(
    recipe: str | Path,
    overrides: Mapping[str, Any] | None,
    start: Start | None,
    embedded: Table | None,
    proposals: Table | None,
) -> Settings:
    """The recipe, with what earlier stages have already fixed. Refuses a setting that contradicts them."""
    made: dict[str, Any] = {}
    if embedded:
        made["precision"] = embedded.header.recipe["precision"]
    if proposals and proposals.header.recipe["most"]:
        made["proposals"] = proposals.header.recipe["most"]
    taken, suggested = start.fixed_settings() if start else {}, start.suggested_settings() if start else {}
    settings = load_settings(recipe, overrides, Settings(**made, **taken | suggested))
    # A localiser that trains on may have another schedule.
    if start and (
        other := [
            key
            for key in differences(settings, start.info.settings, taken)
            if not suggested or key.startswith(("trunk.", "localiser.version", "localiser.width"))
        ]
    ):
        raise VildError(
            f"The student takes its trunk and localiser from a proposal network with other {listing(other)}. "
            "Train one with these settings (`vild rpn`), and name it with --init."
        )
    for key, value in made.items():
        if settings.distils and getattr(settings, key) != value:
            raise VildError(
                f"The {embedded} was made with {key}={value}, not {getattr(settings, key)}. "
                f"Choose another with --embeddings, or give {key}={value}."
            )
    return settings


def _with_temperature(settings: Settings, default: float) -> Settings:
    return settings.but(scoring=settings.scoring.but(temperature=settings.scoring.temperature or default))


def _source_checksum(function: str) -> str | None:
    """So that an edited loss is another run."""
    file = getattr(inspect.getmodule(load_function(function)), "__file__", None)
    return file and file_checksum(Path(file))
