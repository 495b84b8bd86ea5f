"""What the groups of the speed table share."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from photos import labels_in, repeated

from vild import workflows
from vild.schemas.settings import DEFAULT_PROPOSER, DEFAULT_TEACHER

# Enough for a run of the right shape. Its speed hardly depends on what it has learnt.
_UNTRAINED = {"localiser.steps": 1, "heads.steps": 1, "masks.steps": 1, "proposals": 2}


@dataclass
class Inputs:
    source: Path  # a COCO file with its images in the folder of its stem, or a folder with train.json
    work: Path
    size: float = 1  # scales every sample
    runs: list[Path] = field(default_factory=list)
    lvis: tuple[Path, Path] | None = None  # labels and their images
    teacher: str = DEFAULT_TEACHER
    proposer: str = DEFAULT_PROPOSER

    def count(self, usual: int, least: int = 2) -> int:
        return max(least, round(usual * self.size))

    def sample(self, images: int, name: str) -> Path:
        labels = labels_in(self.source)
        return repeated(labels, labels.with_suffix(""), images, self.work / name)

    @cached_property
    def students(self) -> list[Path]:
        if self.runs:
            return self.runs
        settings = _UNTRAINED | {"teacher": self.teacher}
        out, store = self.work / "lite", self.work / "lite-store"
        workflows.run(self.sample(4, "few"), settings=settings, until="train", out=out, store=store)
        return [out]
