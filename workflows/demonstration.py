"""`vild demo`: every stage with the real teacher, on generated scenes."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from vild.models.detector import Detector
from vild.workflows.all_stages import Outcome, run
from vild.workflows.scenes import NOVEL, write_scenes

SCENES = {"train": 200, "val": 60}
# Smaller than `lite`, to suit a few minutes on two cores. With so few kinds of object, a localiser
# that trains for longer learns to pass over the unlabelled ones.
SETTINGS = {
    "proposals": 10,
    "trunk.name": "vit_small_patch14_dinov2.lvd142m",
    "trunk.long_side": 392,
    "localiser.min_steps": 200,
}
TILE = 480


@dataclass(frozen=True)
class Demo:
    stages: Outcome
    picture: str


def demo(out: str | Path = "vild-demo", *, store: str | Path | None = None) -> Demo:
    """Everything goes under `out`, the store too unless another is named."""
    out = Path(out)
    for seed, (split, count) in enumerate(SCENES.items()):
        write_scenes(out / "scenes", split, count, seed)
    stages = run(
        out / "scenes",
        name="demo",
        novel=list(NOVEL),
        settings=SETTINGS,
        out=out / "run",
        store=store or out / "store",
    )
    assert stages.train is not None
    picture = out / "detections.png"
    if stages.train.trained or not picture.exists():
        detector = Detector.load(stages.train.path)
        sheet = Image.new("RGB", (3 * TILE, 2 * TILE), "white")
        for position, path in enumerate(sorted((out / "scenes" / "val").glob("*.jpg"))[:6]):
            tile = detector(path).plot()
            row, column = divmod(position, 3)
            sheet.paste(
                tile, (column * TILE + (TILE - tile.width) // 2, row * TILE + (TILE - tile.height) // 2)
            )
        sheet.save(picture)
    return Demo(stages, str(picture))
