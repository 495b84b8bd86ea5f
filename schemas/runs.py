"""What a run's folder says about itself."""

from pathlib import Path

from vild.schemas.errors import VildError
from vild.schemas.fingerprints import checksum
from vild.schemas.folder import Folder
from vild.schemas.records import Record, TeacherIdentity, Versioned
from vild.schemas.settings import Settings
from vild.schemas.splits import Split
from vild.schemas.table import read_record

RUN_INFO = "run.json"
WEIGHTS = "weights.safetensors"
METRICS = "metrics.jsonl"
EVALUATIONS = "eval"


class Distillation(Record):
    """Where a student's targets came from."""

    teacher_name: str
    teacher: TeacherIdentity
    embeddings: str  # the table's id
    scenery: tuple[str, ...]  # the words whose vectors are among the weights


class RunInfo(Versioned):
    version: str  # of the package
    inputs: str  # fingerprint of all that decides the weights
    settings: Settings
    dataset: str
    labels: str
    split: Split
    seen: tuple[str, ...] | None  # classes whose labels shaped it; None where unknown
    distillation: Distillation | None = None  # None for a proposal network
    weights_sha256: str | None = None  # None until training has finished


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
