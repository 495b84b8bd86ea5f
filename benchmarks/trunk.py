"""What a student's fast trunk costs in accuracy: a run's AP and features, beside the same in float32."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_iou

from vild import workflows
from vild.models import Detections, Detector
from vild.models.devices import only_float32
from vild.models.engines.trial import processor
from vild.models.images import decode
from vild.models.student import Student
from vild.schemas.runs import read_run, read_weights
from vild.schemas.store import Store

COMPARED_IMAGES = 40
FIGURES = [(group, figure) for figure in ("AP50", "AP") for group in ("novel", "base")]


def measure(run: Path, labels: Path) -> tuple[list[float], Tensor, list[Detections]]:
    """AP, and the first images' tokens and detections. In a new store, so that no features are reused."""
    with tempfile.TemporaryDirectory() as store:
        workflows.import_dataset(labels, "scored", store=store)
        copy = shutil.copytree(run, Path(store, "run"))  # which keeps its evaluations
        scored = workflows.eval(copy, "scored", store=store, report=False).bbox
        dataset = Store(store).dataset("scored")
        images = [decode(dataset.read(own)) for own in dataset.images()[:COMPARED_IMAGES]]
    trunk = Student.restore(info := read_run(run), read_weights(run, info)).trunk
    tokens = torch.cat([trunk(trunk.pixels(own)).flatten(0, 1) for own in images])
    return [scored[group][figure] for group, figure in FIGURES], tokens.float(), Detector.load(run)(images)


def matched(ours: Detections, theirs: Detections) -> int:
    """Boxes with the same name and an IoU above 0.9."""
    near = box_iou(torch.tensor(ours.boxes), torch.tensor(theirs.boxes)).numpy() > 0.9
    return int((near & (np.array(ours.names, str)[:, None] == np.array(theirs.names, str))).any(axis=1).sum())


def compare(run: Path, labels: Path) -> str:
    """A row of the table. Each pair is float32, then the default."""
    with only_float32():
        exact_figures, exact_tokens, exact_found = measure(run, labels)
    figures, tokens, found = measure(run, labels)
    cosines = torch.cosine_similarity(tokens, exact_tokens)
    cells = [f"{a:.1f}, {b:.1f}" for a, b in zip(exact_figures, figures, strict=True)]
    cells.append(f"{cosines.mean():.4f}, {cosines.quantile(0.01):.4f}")
    counts = sum(map(len, exact_found)), sum(map(len, found)), sum(map(matched, exact_found, found))
    return f"| `{run.name}` | {' | '.join(cells)} | {', '.join(map(str, counts))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, help="a validation set, as `vild import` takes it")
    parser.add_argument("runs", nargs="+", type=Path, help="of `lite`, with novel classes")
    arguments = parser.parse_args()
    columns = ["Run", *map(" ".join, FIGURES), "cosine: mean, first percentile", "boxes: each, and matched"]
    print(f"{processor()}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for run in arguments.runs:
        print(compare(run, arguments.labels), flush=True)


if __name__ == "__main__":
    main()
