"""Each stage's time an image and peak memory, on a dataset and on one ten times as large.

The models are tiny, so that their own cost does not hide what grows with the data.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from inputs import Inputs
from rows import Ran, Row, vild

from vild.models.engines.choice import ranked
from vild.models.teacher import find_teacher

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import tiny


def stages(inputs: Inputs, count: int, teacher: str) -> dict[str, Ran]:
    labels = inputs.sample(count, f"scaling-{count}")
    proposer, run, data = labels.with_name("proposer"), labels.with_name("run"), ("--data", "photos")
    settings = tiny.words(tiny.SETTINGS | {f"{part}.epochs": 1 for part in ("localiser", "heads")})
    commands = {
        "import": (labels, "--name", "photos"),
        "rpn": (*data, "--out", proposer, *settings),
        "proposals": (*data, "--proposer", proposer),
        "embed": (*data, "--teacher", teacher),
        "train": (*data, "--out", run, *settings, f"teacher={teacher}"),
        "eval": (run, *data),
    }
    return {stage: vild(stage, *own, "--store", labels.with_name("store")) for stage, own in commands.items()}


def tenfold(inputs: Inputs) -> Iterator[Row]:
    ranked(find_teacher(teacher := tiny.make_teacher(inputs.work / "tiny-teacher")), "fast")
    count = inputs.count(128)
    few, many = (stages(inputs, own, teacher) for own in (count, 10 * count))
    for stage, small in few.items():
        large, path, peer = many[stage], f"`{stage}` on {10 * count:,} images", f"{count} images"
        detail = f"{large.seconds:.1f} and {small.seconds:.1f} s in all"
        yield Row(f"{path}, time an image", peer, large.seconds / small.seconds / 10, 1.2, "x", True, detail)
        detail = f"{large.peak_gb:.2f} and {small.peak_gb:.2f} GB"
        yield Row(f"{path}, peak memory", peer, large.peak_gb / small.peak_gb, 1.2, "x", True, detail)
