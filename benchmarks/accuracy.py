"""AP against compute on a COCO folder with the ov-coco split: `lite`, its ablation and the paper's method.

Each stage's time and each row's figures are kept in WORK/accuracy.json, so rows can be run one at a time.
All rows distil the embeddings of the first, and are charged for a proposer, mining and encoding.
"""

import argparse
import fcntl
import json
import os
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vild import workflows
from vild.models.engines.trial import processor
from vild.models.features import cached_features
from vild.models.trunk import Trunk
from vild.schemas.recipe_files import load_settings
from vild.schemas.settings import Settings
from vild.schemas.store import Store

SEEDS = ("lite", "seed-1", "seed-2")
LITE: dict[str, tuple[str, dict[str, Any]]] = {
    "lite": ("lite", {}),
    "seed-1": ("lite", {"seed": 1}),
    "seed-2": ("lite", {"seed": 2}),
    "lite-small": ("lite-small", {}),
    "lite-0.3": ("lite-0.3", {}),
}
# ViLD on an ImageNet ResNet-50 FPN, cut down so that two cores get through some thousand images.
PAPER = {
    "method": "vild",
    "rcnn.image_size": 384,
    "rcnn.jitter": (0.8, 1.25),
    "rcnn.pyramid_channels": 128,
    "rcnn.head_channels": 128,
    "rcnn.candidates": 300,
    "rcnn.sampled_regions": 64,
    "rcnn.batch_size": 4,
    "rcnn.optimiser": "adamw",
    "rcnn.learning_rate": 8e-4,
    "rcnn.weight_decay": 0.05,
    "heads.width": 512,
    "masks.enabled": False,
    "proposals": Settings().proposals,
}
FIGURES = [
    (shape, group, name)
    for shape in ("bbox", "segm")
    for name in ("AP50", "AP")
    for group in ("novel", "base")
]


class Bench:
    def __init__(self, work: Path, novel: str = "ov-coco", common: dict[str, Any] | None = None) -> None:
        work.mkdir(parents=True, exist_ok=True)
        self.work, self.store, self.novel, self.common = work, str(work / "store"), novel, common or {}

    def kept(self, **new: Any) -> dict[str, Any]:
        with (self.work / "accuracy.json").open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            values = json.loads(file.read() or "{}") | new
            file.truncate(0)
            json.dump(values, file, indent=1)
        return values

    def timed(self, stage: str, work: Callable[[], object]) -> float:
        """Core-minutes of the stage's first run. Unlike the clock's, they let rows run side by side."""
        if stage not in self.kept():
            started = sum(os.times()[:4])
            work()
            self.kept(**{stage: (sum(os.times()[:4]) - started) / 60})
        return self.kept()[stage]

    def imported(self, source: Path, name: str) -> float:
        return self.timed(f"import {name}", lambda: workflows.import_dataset(source, name, store=self.store))

    def training(self, row: str) -> dict[str, Any]:
        recipe, settings = LITE.get(row) or ("r50-20e", PAPER | {"rcnn.steps": row.removeprefix("paper-")})
        return {
            "recipe": recipe,
            "settings": self.common | settings,
            "novel": self.novel,
            "store": self.store,
        }

    def proposer(self, row: str) -> float:
        training, store = self.training(row), Store(self.store)
        view = load_settings(training["recipe"], training["settings"]).trunk

        def features() -> None:
            trunk = Trunk(view)
            if view.pretrained:
                trunk.load_pretrained()
            cached_features(store, store.dataset("coco"), trunk, Settings().feature_cache_gb)

        return self.timed(f"features {view.name} {view.long_side}", features) + self.timed(
            f"localiser {row}", lambda: workflows.rpn("coco", self.work / f"{row}-proposer", **training)
        )

    def teacher(self) -> float:
        self.proposer("lite")
        name = load_settings("lite", self.common).teacher
        return self.timed(
            "proposals", lambda: workflows.proposals("coco", self.work / "lite-proposer", store=self.store)
        ) + self.timed("embed", lambda: workflows.embed("coco", teacher=name, store=self.store))

    def row(self, row: str, transfer: bool) -> dict[str, Any]:
        """`row` is one of LITE, "crops" for CLIP on crops, or "paper-STEPS"."""
        out, scoring = self.work / row, {"store": self.store, "report": False}
        if row == "crops":
            out, scoring["method"] = self.work / "lite-proposer", "clip-on-crops"
            minutes = self.proposer("lite")
        else:
            minutes = self.teacher() + self.proposer(row if row in LITE else "lite")
            init = self.work / f"{row}-proposer" if row in LITE else None
            minutes += self.timed(
                f"train {row}", lambda: workflows.train("coco", out, init=init, **self.training(row))
            )
        scored = workflows.eval(out, "coco-val", **scoring).model_dump()
        figures = {" ".join(key): scored[key[0]] and scored[key[0]][key[1]][key[2]] for key in FIGURES}
        figures["VOC AP50"] = workflows.eval(out, "voc", **scoring).bbox["all"]["AP50"] if transfer else None
        return self.kept(**{f"row {row}": {"core-minutes": minutes} | figures})[f"row {row}"]

    def rows(self) -> dict[str, dict[str, Any]]:
        return {key.removeprefix("row "): own for key, own in self.kept().items() if key.startswith("row ")}


def table(rows: dict[str, dict[str, Any]]) -> str:
    columns = list(next(iter(rows.values())))
    cells = {
        row: ["" if own[name] is None else f"{own[name]:.1f}" for name in columns]
        for row, own in rows.items()
    }
    if set(SEEDS) <= set(rows):
        seeds = ([rows[row][name] for row in SEEDS] for name in columns)
        cells["mean ± deviation"] = [
            "" if None in own else f"{statistics.mean(own):.1f} ± {statistics.stdev(own):.1f}"
            for own in seeds
        ]
    lines = [["", *columns], ["---"] * (1 + len(columns)), *([row, *own] for row, own in cells.items())]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(rows: dict[str, dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    kinds = {
        "lite, each seed": [row for row in SEEDS if row in rows],
        "CLIP on crops": [row for row in rows if row == "crops"],
        "ViLD, ResNet-50 FPN": [row for row in rows if row.startswith("paper-")],
    }
    for colour, (label, names) in enumerate(kinds.items()):
        for group, marker in (("novel", "o"), ("base", "x")):
            points = ([rows[name][key] for name in names] for key in ("core-minutes", f"bbox {group} AP50"))
            axes.plot(*points, marker, color=f"C{colour}", label=f"{label}, {group}", clip_on=False)
    axes.set(xlabel="Core-minutes of training", ylabel="Box AP50", xlim=(0, None), ylim=(0, None))
    axes.legend(loc="center right", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("coco", type=Path, help="a folder with train.json and val.json")
    parser.add_argument("rows", nargs="*", help=f"{', '.join(LITE)}, crops or paper-STEPS")
    parser.add_argument("--voc", type=Path, help="a PASCAL VOC folder, to score without fine-tuning")
    parser.add_argument("--work", type=Path, default=Path("accuracy"))
    parser.add_argument("--plot", type=Path, help="a picture to write")
    arguments = parser.parse_args()
    bench = Bench(arguments.work)
    bench.imported(arguments.coco / "train.json", "coco")
    bench.imported(arguments.coco / "val.json", "coco-val")
    if arguments.voc:
        bench.imported(arguments.voc, "voc")
    for row in arguments.rows:
        bench.row(row, transfer=bool(arguments.voc))
    print(processor())
    for stage, own in bench.kept().items():
        if not stage.startswith("row "):
            print(f"{stage}: {own:.1f} core-minutes")
    if rows := bench.rows():
        print(table(rows))
        if arguments.plot:
            plot(rows, arguments.plot)


if __name__ == "__main__":
    main()
