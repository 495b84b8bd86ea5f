"""What a run trains, in which order, and on which examples."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from vild.models.features import Features
from vild.models.layers import set_norm_momentum
from vild.models.localiser import Localiser
from vild.models.rpn import Rpn
from vild.models.student import Student
from vild.schemas.row_groups import RowGroups
from vild.schemas.runs import RunInfo
from vild.trainer.batches import Loader
from vild.trainer.examples import Example, class_weights
from vild.trainer.head_losses import Objective
from vild.trainer.lite_losses import lite_head_losses, lite_mask_losses
from vild.trainer.localiser_losses import localiser_losses, localiser_v1_losses
from vild.trainer.loop import Phase
from vild.trainer.rcnn_losses import rcnn_losses


def plan_phases(
    student: Student,
    info: RunInfo,
    examples: Sequence[Example],
    features: Sequence[Features],
    stored: RowGroups | None,
    keeps_localiser: bool,
) -> list[Phase]:
    """Mask R-CNN trains as a whole. `lite` trains its localiser, its heads and its masks in turn."""
    settings, objective = info.settings, Objective.of(info)
    loader = partial(Loader, features=features, seed=settings.seed, device=student.device)
    regions: dict[str, Any] = {"stored": stored, "repeat_threshold": settings.repeat_threshold}
    labelled = [example for example in examples if len(example.boxes)]

    def has_embeddings(example: Example) -> bool:
        return bool(objective.distance and stored and example.image.sha256 in stored)

    if isinstance(student.localiser, Rpn):
        useful = [own for own in examples if len(own.boxes) or (own.only_distils and has_embeddings(own))]
        batches = loader(useful, schedule=settings.rcnn, masks=info.masks, **regions)
        set_norm_momentum(student, batches.steps)
        return [Phase("rcnn", student, settings.rcnn, batches, partial(rcnn_losses, student, objective))]

    phases = []
    if not keeps_localiser:
        batches = loader(labelled, schedule=settings.localiser)
        weights = torch.from_numpy(class_weights(labelled, settings.localiser.balance)).to(student.device)
        losses = (
            partial(localiser_losses, student.localiser, weights)
            if isinstance(student.localiser, Localiser)
            else partial(localiser_v1_losses, student.localiser, weights)
        )
        phases.append(Phase("localiser", student.localiser, settings.localiser, batches, losses))
    if info.is_detector:
        useful = [own for own in examples if (objective.classifies and len(own.boxes)) or has_embeddings(own)]
        batches = loader(useful, schedule=settings.heads, **regions)
        losses = partial(lite_head_losses, student, objective)
        phases.append(Phase("heads", student.heads, settings.heads, batches, losses))
    if masked := [own for own in examples if own.masks]:
        batches = loader(masked, schedule=settings.masks, masks=True)
        phases.append(
            Phase("masks", student.masks, settings.masks, batches, partial(lite_mask_losses, student))
        )
    return phases
