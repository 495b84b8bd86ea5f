"""What a run trains, in which order, and on which examples."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from vild.models.features import Features
from vild.models.layers import set_norm_momentum
from vild.models.localiser import Localiser
from vild.models.rpn import Rpn
from vild.models.student import Student
from vild.schemas.row_groups import RowGroups
from vild.schemas.runs import RunInfo
from vild.trainer.batches import Loader
from vild.trainer.class_balance import class_weights, repeat_factors, repeats_by_weight
from vild.trainer.examples import Example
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
    labelled = [example for example in examples if len(example.boxes)]

    def region_loader(useful: Sequence[Example], **options: Any) -> Loader:
        return loader(
            useful, stored=stored, repeats=repeat_factors(useful, settings.repeat_threshold), **options
        )

    def on_device(weights: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(weights).to(student.device)

    def has_embeddings(example: Example) -> bool:
        return bool(objective.distance and stored and example.image.sha256 in stored)

    if isinstance(student.localiser, Rpn):
        useful = [own for own in examples if len(own.boxes) or (own.only_distils and has_embeddings(own))]
        batches = region_loader(useful, schedule=settings.rcnn, masks=info.masks)
        set_norm_momentum(student, batches.steps)
        return [Phase("rcnn", student, settings.rcnn, batches, partial(rcnn_losses, student, objective))]

    phases = []
    if not keeps_localiser:
        weights = class_weights(labelled, settings.localiser.balance)
        if isinstance(student.localiser, Localiser):
            batches = loader(
                labelled, schedule=settings.localiser, repeats=repeats_by_weight(labelled, weights)
            )
            losses = partial(localiser_losses, student.localiser, on_device(weights))
        else:
            batches = loader(labelled, schedule=settings.localiser)
            losses = partial(localiser_v1_losses, student.localiser, on_device(weights))
        phases.append(Phase("localiser", student.localiser, settings.localiser, batches, losses))
    if info.is_detector:
        useful = [own for own in examples if (objective.classifies and len(own.boxes)) or has_embeddings(own)]
        batches = region_loader(useful, schedule=settings.heads)
        drawn = None
        if labelled and settings.heads.balance:
            drawn = on_device(class_weights(labelled, settings.heads.balance))
        losses = partial(lite_head_losses, student, objective, drawn)
        phases.append(Phase("heads", student.heads, settings.heads, batches, losses))
    if masked := [own for own in examples if own.masks]:
        batches = loader(masked, schedule=settings.masks, masks=True)
        phases.append(
            Phase("masks", student.masks, settings.masks, batches, partial(lite_mask_losses, student))
        )
    return phases
