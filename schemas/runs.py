"""What a run's folder says about itself."""

from pathlib import Path
from typing import Any

from pydantic import field_validator

from vild.schemas.errors import VildError
from vild.schemas.fingerprints import checksum
from vild.schemas.folder import Folder
from vild.schemas.recipe_files import differences
from vild.schemas.records import Category, Record, Seen, TeacherIdentity, Versioned
from vild.schemas.settings import Settings
from vild.schemas.splits import Split
from vild.schemas.table import read_record

RUN_INFO = "run.json"
WEIGHTS = "weights.safetensors"
METRICS = "metrics.jsonl"
EVALUATIONS = "eval"
TENSORBOARD = "tensorboard"

# Settings that a run of an earlier release lacks, and whose defaults are not what it did.
_UNSTATED = {
    "trunk": {"colours": False, "int8": None},
    "localiser": {"version": 1, "balance": 0},
    "heads": {"balance": 0},
    "scoring": {"parts_yield": False},
}


class Distillation(Record):
    """The teacher in whose space a student works."""

    teacher_name: str
    teacher: TeacherIdentity
    embeddings: str | None  # the table's id; None where only the text encoder taught
    scenery: tuple[str, ...]  # the words whose vectors are among the weights
    templates: tuple[str, ...] | None = None  # None is the paper's 63
    everyday: tuple[str, ...] = ()  # as `scenery`; only `detect` lets them compete


class Words(Record):
    """A file of word vectors that stands in for a teacher."""

    path: str
    sha256: str
    width: int


class RunInfo(Versioned):
    version: str  # of the package
    inputs: str  # fingerprint of the tables, the split and the run that it started from
    settings: Settings
    dataset: str  # the first that has labels
    labels: str | None
    trained_on: tuple[str, ...]  # its dataset tables, and those of the runs that it started from
    categories: tuple[Category, ...]
    split: Split
    seen: Seen
    # A detector has one of these three, and a proposal network none.
    distillation: Distillation | None = None
    words: Words | None = None
    classifier: bool = False  # a learned one
    masks: bool = False  # whether it has a mask head
    scarce: tuple[str, ...] = ()  # taught classes with so few boxes that an ensemble scores them as novel
    weights_sha256: str | None = None  # None until training has finished

    @field_validator("settings", mode="before")
    @classmethod
    def _as_it_was_trained(cls, stored: Any) -> Any:
        if not isinstance(stored, dict):
            return stored
        return stored | {section: values | stored.get(section, {}) for section, values in _UNSTATED.items()}

    @property
    def is_detector(self) -> bool:
        return bool(self.distillation or self.words or self.classifier)

    def require_detector(self) -> None:
        if not self.is_detector:
            raise VildError(
                "This run is a proposal network, which knows no names. Give a run of `vild train`."
            )

    @property
    def width(self) -> int:
        """Of a region's vector, which is a learned classifier's logits. A proposal network has one class."""
        if self.distillation:
            return self.distillation.teacher.config["embed_dim"]
        return self.words.width if self.words else 1 + (len(self.taught) if self.classifier else 1)

    @property
    def taught(self) -> tuple[str, ...]:
        """The classes whose labels it trains on."""
        return self.split.base + (self.split.novel if self.settings.method == "supervised-all" else ())

    def same_training(self, other: "RunInfo") -> bool:
        # By value, not by fingerprint: a setting that a later release adds is read with its default.
        names = ["seed", "architecture", "trunk", "localiser"]
        if self.is_detector or not self.settings.lite:
            names += ["rcnn", "heads", "masks", "repeat_threshold"]
        if self.is_detector:
            names += ["method", "scoring", "synonyms"]
        if not self.labels:
            names += ["least_objectness"]
        same_inputs = (self.inputs, self.taught) == (other.inputs, other.taught)
        return same_inputs and not differences(self.settings, other.settings, names)


def peek_run(run: str | Path) -> RunInfo | None:
    return read_record(Folder.at(run), RUN_INFO, RunInfo)


def read_run(run: str | Path) -> RunInfo:
    """A finished run's description."""
    info = peek_run(run)
    if info is None:
        raise VildError(
            f"{run} is not a run: it has no readable {RUN_INFO}. "
            "Give the --out folder of `vild rpn`, `vild train` or `vild run`."
        )
    if info.weights_sha256 is None:
        raise VildError(f"{run} has not finished training. Repeat the command that started it to resume.")
    return info


def read_weights(run: str | Path, info: RunInfo) -> bytes:
    folder = Folder.at(run)
    if not folder.exists(WEIGHTS) or checksum(weights := folder.read(WEIGHTS)) != info.weights_sha256:
        raise VildError(f"{run}/{WEIGHTS} is missing or damaged. Copy the run again, or train it again.")
    return weights
