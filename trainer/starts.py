"""What a student takes over from an earlier run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors.torch import load
from torch import Tensor, nn

from vild.models.student import Student
from vild.schemas.errors import VildError
from vild.schemas.progress import log
from vild.schemas.recipe_files import load_settings
from vild.schemas.runs import RUN_INFO, WEIGHTS, RunInfo, read_run, read_weights
from vild.schemas.settings import HeadSettings, MaskSettings, Settings
from vild.schemas.table import Table


@dataclass(frozen=True)
class Start:
    info: RunInfo
    weights: bytes
    goes_on: bool = False  # whether its heads and masks are taken too, and its localiser trains on

    def fixed_settings(self) -> dict[str, Any]:
        """The sections that a `lite` student must share with it."""
        own = self.info.settings
        return {"trunk": own.trunk, "localiser": own.localiser} if own.lite else {}

    def suggested_settings(self) -> dict[str, Any]:
        """Defaults for going on. At the usual rate, a few labels would undo what the localiser knows."""
        own = self.info.settings
        shape = own.localiser.model_dump(include={"version", "width", "balance"})
        usual = load_settings("lite-0.3" if own.localiser.version == 1 else "lite").localiser
        sections = {
            "localiser": usual.but(**shape, learning_rate=2e-4, min_steps=usual.min_steps // 3),
            "heads": HeadSettings(width=own.heads.width),
            "masks": MaskSettings(width=own.masks.width),
        }
        return sections if self.goes_on else {}

    def keeps_localiser(self, student: RunInfo) -> bool:
        """Of `lite`. One that has learnt from labels is not taught by mere proposals afterwards."""
        return not self.goes_on or bool(self.info.seen.classes and not student.labels)

    def keeps_masks(self, settings: Settings) -> bool:
        """Whether its mask head works without training, as on a frozen trunk it does."""
        fits = settings.lite and settings.masks.width == self.info.settings.masks.width
        return self.goes_on and self.info.masks and fits

    def load_into(self, student: Student, info: RunInfo) -> None:
        own, given = student.state_dict(), load(self.weights)
        shared = [key for key in own if not key.startswith(("heads.", "masks."))]
        if any(key not in given or given[key].shape != own[key].shape for key in shared):
            raise VildError("--init names a run with another backbone or other widths. Give its settings.")
        student.load_state_dict(own | {key: given[key] for key in shared})
        if not self.goes_on:
            return
        if info.masks and self.info.masks:
            _take(student.masks, given, "masks.")
        if _space(info) != _space(self.info):
            return
        heads = student.heads
        heads.background.data.copy_(given["heads.background"])
        distilled = "heads.image." if self.info.settings.method == "vild-ensemble" else "heads.text."
        # Mask R-CNN's second head moves no boxes, so it fits only another second head.
        swaps = info.settings.lite
        _take(
            heads.text, given, distilled if swaps and info.settings.method == "vild-image" else "heads.text."
        )
        if heads.image and (swaps or distilled == "heads.image."):
            _take(heads.image, given, distilled)


def find_start(
    init: str | Path | None, proposals: Table | None, asked: Settings, fresh_heads: bool
) -> Start | None:
    if init is not None:
        info = read_run(init)
        if info.settings.architecture != asked.architecture:
            raise VildError(
                f"--init: {init} is a {info.settings.architecture} run, not a {asked.architecture} one."
            )
        return Start(info, read_weights(init, info), goes_on=info.is_detector and not fresh_heads)
    # The paper's students train from scratch.
    if asked.lite and proposals and (described := proposals.attachment(RUN_INFO)):
        info = RunInfo.from_bytes(described)
        return Start(info, proposals.attachment(WEIGHTS) or b"") if info.settings.lite else None
    return None


def _space(info: RunInfo) -> object:
    """What the heads' outputs mean."""
    return (
        info.distillation.teacher if info.distillation else info.words.sha256 if info.words else info.taught
    )


def _take(part: nn.Module, given: dict[str, Tensor], prefix: str) -> None:
    own = {key.removeprefix(prefix): value for key, value in given.items() if key.startswith(prefix)}
    if _shapes(own) == _shapes(part.state_dict()):
        part.load_state_dict(own)
    else:
        log.warning("The %s of --init have another shape, so they start afresh.", prefix.partition(".")[0])


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {key: tuple(value.shape) for key, value in tensors.items()}
