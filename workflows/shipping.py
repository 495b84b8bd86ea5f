"""A run for use without vild or PyTorch: its network as ONNX, and class names as arrays for that."""

import io
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from vild.models.asked import Asked, Classes, Examples
from vild.schemas.errors import VildError
from vild.schemas.output_files import check_free, write_whole
from vild.schemas.progress import log
from vild.schemas.runs import RunInfo, read_run, read_weights
from vild.schemas.settings import DEFAULT_THRESHOLD

LARGEST_FILE = 2**31  # bytes, a limit of protobuf


@dataclass(frozen=True)
class Shipped:
    path: str
    bytes: int
    run_id: str  # the checksum of the run's weights, which its vocabularies hold too
    masks: bool
    trial_boxes: int  # on a generated image
    matched_boxes: int  # of those, the same in PyTorch and onnxruntime


@dataclass(frozen=True)
class ShippedVocabulary:
    path: str
    run_id: str
    classes: list[str]
    ignored: list[str]


def export_onnx(run: str | Path, out: str | Path, *, overwrite: bool = False) -> Shipped:
    """Write one ONNX file that takes an image and a vocabulary of any size, and gives named boxes."""
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise VildError("Exporting to ONNX needs more packages. Run: pip install 'vild[onnx]'")
    info, weights = _read_detector(run, out, overwrite)
    if len(weights) >= LARGEST_FILE:
        raise VildError(f"The weights of {run} exceed the 2 GiB that one ONNX file can hold.")
    from vild.models.naming import Namer
    from vild.models.student import Student
    from vild.models.whole_detector import WholeDetector
    from vild.workflows.onnx_graphs import onnx_graph, require_same

    student, run_id = Student.restore(info, weights), str(info.weights_sha256)
    detector = WholeDetector(student, Namer.of_run(info, student.state_dict()), info.masks)
    metadata = {"run_id": run_id, "threshold": DEFAULT_THRESHOLD} | student.trunk.resizing
    log.info("Tracing the network, which takes a minute or so.")
    graph = onnx_graph(detector, {key: str(value) for key, value in metadata.items()})
    matched, total = require_same(detector, graph)
    return Shipped(write_whole(out, graph), len(graph), run_id, info.masks, total, matched)


def export_vocabulary(
    run: str | Path,
    out: str | Path,
    *,
    classes: Classes | None = None,
    ignore: Classes | None = None,
    examples: Examples | None = None,
    overwrite: bool = False,
    teacher: str | None = None,
) -> ShippedVocabulary:
    """Write the names, and the arrays that the run's ONNX file takes for them, as NumPy's .npz.

    Args:
        classes, ignore, examples, teacher: as `Detector` takes them.
    """
    asked = Asked.read(classes, ignore, examples=examples)
    info, weights = _read_detector(run, out, overwrite)
    from safetensors.torch import load

    from vild.models.naming import Namer
    from vild.models.questions import Question
    from vild.models.whole_detector import Vocabulary

    question, run_id = Question(Namer.of_run(info, load(weights), teacher), asked), str(info.weights_sha256)
    arrays = {name: own.cpu().numpy() for name, own in Vocabulary.of(question)._asdict().items()}
    np.savez(file := io.BytesIO(), allow_pickle=False, run_id=run_id, names=question.names, **arrays)
    ignored = [name for name, wanted in zip(question.names, arrays["reported"], strict=True) if not wanted]
    return ShippedVocabulary(write_whole(out, file.getvalue()), run_id, question.classes, ignored)


def _read_detector(run: str | Path, out: str | Path, overwrite: bool) -> tuple[RunInfo, bytes]:
    info = read_run(run)
    info.require_detector()
    check_free({"--out": out}, overwrite)
    return info, read_weights(run, info)
