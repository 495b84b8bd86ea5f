"""Prints the speed table: each path that users call, beside its peers on the same cores."""

import argparse
import tempfile
from pathlib import Path

import detection_speed
import lvis_speed
import rcnn_speed
import scaling
import teacher_speed
from inputs import Inputs
from rows import HEADER

from vild.models.engines.trial import processor
from vild.schemas.threads import cores

GROUPS = {
    "embed": teacher_speed.command,
    "shapes": teacher_speed.shapes,
    "teachers": teacher_speed.teachers,
    "proposals": teacher_speed.mining,
    "step": rcnn_speed.step,
    "detector": detection_speed.warm,
    "cold": detection_speed.cold,
    "names": detection_speed.names,
    "lvis": lvis_speed.evaluation,
    "scaling": scaling.tenfold,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a COCO JSON file, or a folder with train.json")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--runs", nargs="+", type=Path, default=[], help="by default, a `lite` of one step")
    parser.add_argument("--lvis", nargs=2, type=Path, metavar=("JSON", "IMAGES"))
    parser.add_argument("--size", type=float, default=1, help="scales every sample")
    given = parser.parse_args()
    print(f"{processor()}, {cores()} cores\n\n{HEADER}")
    with tempfile.TemporaryDirectory() as work:
        inputs = Inputs(given.source, Path(work), given.size, given.runs, given.lvis)
        for group in given.only:
            for row in GROUPS[group](inputs):
                print(row, flush=True)


if __name__ == "__main__":
    main()
