"""`vild ablate`: the paper's comparison of methods, with every student from one embeddings table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from vild.models.word_vectors import word_vectors
from vild.pipeline.importing import import_dataset
from vild.pipeline.runners import Runner
from vild.schemas.errors import OtherRunError, VildError
from vild.schemas.evaluations import Evaluation
from vild.schemas.locations import locate
from vild.schemas.names import Names, read_names
from vild.schemas.progress import log
from vild.schemas.recipe_files import load_settings
from vild.schemas.store import DEFAULT_STORE, Store
from vild.trainer.training import rpn, train
from vild.workflows import evaluating
from vild.workflows.all_stages import run
from vild.workflows.run_sets import default_name

# LVIS repeats classes that have fewer than 0.1% of its 100,000 images.
REPEATED_BELOW = 100


@dataclass(frozen=True)
class Ablation:
    path: str  # a run for each trained row
    embeddings: str  # the one table
    methods: dict[str, Evaluation]
    proposers: dict[str, Evaluation]  # by the labels that they saw
    transfer: dict[str, dict[str, Evaluation]]  # by dataset, then by method


def ablate(
    source: str | Path,
    *,
    novel: Names,
    images: str | Path | None = None,
    val: str | Path | None = None,
    val_images: str | Path | None = None,
    holdout: float | None = None,
    transfer: Sequence[str | Path] = (),
    words: str | Path | None = None,
    k: int | None = None,
    recipe: str | Path = "lite",
    settings: Mapping[str, Any] | None = None,
    name: str | None = None,
    out: str | Path | None = None,
    store: str | Path = DEFAULT_STORE,
    runner: str | Runner = "local",
) -> Ablation:
    """Train and score every method, skipping what is done. The data's arguments are those of `run`.

    Args:
        transfer: labelled sources or imported datasets, on which three of the students are scored as well.
        words: a GloVe-format file, for one more row.
        k: boxes an image for the methods that use the teacher at test time.
        out: a folder for the runs, by default runs/NAME-ablation.
    """
    given, resolved = dict(settings or {}), load_settings(recipe, settings)
    if "method" in given or resolved.words:
        raise VildError("`vild ablate` sets method and words itself. Leave them out, or give --words.")
    novel = novel if isinstance(novel, str | Path) else read_names(novel)
    place: dict[str, Any] = {"store": store, "runner": runner}
    data: dict[str, Any] = {
        "images": images,
        "val": val,
        "val_images": val_images,
        "holdout": holdout,
        "name": name,
    }
    stages = partial(run, source, novel=novel, recipe=recipe, **data, **place)
    if (scored := stages(until="import").imported_val) is None:
        raise VildError("An ablation needs images to score on. Give --val or --holdout.")
    others = [_labelled_dataset(other, store, runner) for other in transfer]
    if words:
        word_vectors(Path(words), Store(store).dataset(scored.name).categories)
    outcome = stages(settings=given | {"method": "vild-ensemble"}, until="embed")
    assert outcome.rpn and outcome.embed
    name, table = outcome.imported.name, outcome.embed.table
    out = str(out or Path("runs", f"{name}-ablation")).rstrip("/")

    def trained(folder: str, changes: dict[str, Any], command: Any = train, **more: Any) -> str:
        log.info("Run %s/%s", out, folder)
        more = {"novel": novel, "recipe": recipe, "store": store} | more
        try:
            return command(name, f"{out}/{folder}", settings=given | changes, **more).path
        except OtherRunError:
            raise VildError(f"{out} holds runs with other data or settings. Choose another --out.") from None

    def student(method: str, folder: str = "", init: str | None = None, **changes: Any) -> str:
        return trained(folder or method, {"method": method, **changes}, embeddings=table, init=init)

    def score(path: str, data: str = scored.name, **options: Any) -> Evaluation:
        options.setdefault("teacher", resolved.teacher)
        return evaluating.eval(path, data, report=False, **options, **place)

    text, single, ensemble = map(student, ("vild-text", "vild", "vild-ensemble"))
    methods = {
        "CLIP on crops, no objectness": score(text, method="clip-on-crops", k=k, objectness=False),
        "CLIP on crops": score(text, method="clip-on-crops", k=k),
        **({"Word vectors": score(student("vild-text", "words", words=str(words)))} if words else {}),
        "ViLD-text": score(text),
        "ViLD-image": score(student("vild-image")),
        "ViLD": score(single),
        "ViLD-ensemble": score(ensemble, teacher_accuracy=True),
        "ViLD-text+CLIP": score(text, method="vild-text+clip", k=k),
        "Supervised, base": score(student("supervised")),
    }
    # From here on the novel labels are used, by the baselines alone.
    informed = trained(
        "proposer-all", {"method": "supervised-all"}, rpn, recipe=resolved.proposer_recipe or recipe
    )
    init, share = informed if resolved.lite else None, min(1, REPEATED_BELOW / outcome.imported.images)
    methods["Supervised, base + novel"] = score(student("supervised-all", init=init, repeat_threshold=0))
    methods["Supervised, base + novel, repeat factors"] = score(
        student("supervised-all", "supervised-all-repeated", init, repeat_threshold=share)
    )
    return Ablation(
        path=out,
        embeddings=table,
        methods=methods,
        proposers={"base": score(outcome.rpn.path), "base + novel": score(informed)},
        transfer={
            other: {
                "ViLD-text": score(text, data=other),
                "ViLD": score(single, data=other),
                "ViLD-ensemble": score(ensemble, data=other, teacher_accuracy=True),
            }
            for other in others
        },
    )


def _labelled_dataset(source: str | Path, store: str | Path, runner: str | Runner) -> str:
    """The name of a dataset of the store, or of a source once it is imported."""
    opened, name = Store(store), str(source)
    if name not in opened.names():
        name = default_name(locate(source))
        try:
            import_dataset(source, name, replace_unrelated=False, store=store, runner=runner)
        except VildError as error:
            raise VildError(
                f"{error} For --transfer, run `vild import` yourself and give the name."
            ) from error
    opened.dataset(name).require_labels()
    return name
