"""`vild eval`."""

from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from vild.models.detector import Detector
from vild.models.features import cached_features
from vild.schemas.dataset import Dataset
from vild.schemas.errors import VildError, listing
from vild.schemas.fingerprints import fingerprint
from vild.schemas.folder import Folder
from vild.schemas.names import normalise
from vild.schemas.progress import Progress
from vild.schemas.records import Record
from vild.schemas.runs import EVALUATIONS, read_run
from vild.schemas.splits import leaked
from vild.schemas.store import DEFAULT_STORE, Store
from vild.schemas.table import read_record
from vild.trainer.average_precision import Figures, class_precisions, figures


class Evaluation(Record):
    images: int
    bbox: dict[str, Figures]  # "novel", "base" and "all", each with AP, AP50 and AP75 in percent
    classes: dict[str, Figures]
    novel_seen: list[str] | None  # novel classes whose labels shaped the run; None where unknown
    warnings: list[str]


def evaluate(run: str | Path, data: str, *, store: str | Path = DEFAULT_STORE) -> Evaluation:
    """Box AP of a run on a labelled dataset. A class that was not base in training counts as novel."""
    opened, info = Store(store), read_run(run)
    dataset = opened.dataset(data)
    folder = Folder.at(run)
    name = f"{EVALUATIONS}/{data}-{fingerprint(info, dataset.require_labels().id, version('vild'))}.json"
    if (result := read_record(folder, name, Evaluation)) is None:
        result = _evaluate(Detector.load(run), opened, dataset)
        with suppress(OSError):  # someone else's run can be scored too
            folder.write(name, result.to_bytes())
    return result


def _evaluate(detector: Detector, store: Store, dataset: Dataset) -> Evaluation:
    info, labels = detector.info, dataset.labels()
    removed, base = ({normalise(name) for name in names} for names in (info.split.removed, info.split.base))
    categories = [category for category in dataset.categories if normalise(category.name) not in removed]
    names = [category.name for category in categories]
    if not any(len(own.objects(names).boxes) for own in labels.values()):
        raise VildError(f"Dataset {dataset.name} has no labelled box of a class that this run scores.")
    query = detector.query(categories)

    images = [image for image in dataset.images() if image.image_key in labels]
    features = cached_features(store, dataset, detector.student.trunk, info.settings.feature_cache_gb)
    found = []
    with Progress("eval", len(images), "images") as progress:
        for image, own in zip(images, features.of(images), strict=True):
            found.append(detector.find(own, (image.height, image.width), query))
            progress.advance()
    precisions = class_precisions([labels[image.image_key] for image in images], found, names)

    novel = [name for name in names if normalise(name) not in base]
    groups = {"novel": novel, "base": [name for name in names if normalise(name) in base], "all": names}
    seen, warnings = leaked(novel, info.seen), []
    if seen:
        warnings.append(f"These classes count as novel, but their labels shaped the run: {listing(seen)}.")
    if info.seen.unknown and novel:
        warnings.append(
            "The proposals came from outside, so whether novel classes' labels shaped the run is unknown."
        )
    trained = set().union(
        *(table.hashes() for own in info.trained_on if (table := store.table("dataset", own)))
    )
    if shared := sum(image.sha256 in trained for image in images):
        warnings.append(f"The run or its proposer was trained on {shared:,} of these images.")
    if failed := len(dataset.table.failures()) + len(dataset.require_labels().failures()):
        warnings.append(f"{failed} images failed at import and are not scored.")
    return Evaluation(
        images=len(images),
        bbox={group: figures(precisions, members) for group, members in groups.items()},
        classes={name: figures(precisions, [name]) for name in precisions},
        novel_seen=None if info.seen.unknown and not seen else seen,
        warnings=warnings,
    )
