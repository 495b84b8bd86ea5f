"""The training loop."""

import json
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from vild.models.devices import mixed_precision
from vild.models.student import Student
from vild.schemas.errors import TrainingStoppedError, VildError
from vild.schemas.folder import Folder
from vild.schemas.progress import Progress, log
from vild.schemas.runs import METRICS
from vild.schemas.settings import Schedule, Settings
from vild.trainer.batches import Batch, Loader
from vild.trainer.checkpoints import Position, load_checkpoint, save_checkpoint

METRICS_EVERY = 10  # steps
WARM_UP = 0.05  # of the steps


@dataclass(frozen=True)
class Phase:
    """Training one part of the student."""

    name: str  # the part's section of the settings
    part: nn.Module
    schedule: Schedule
    loader: Loader
    losses: Callable[[Batch], dict[str, Tensor]]


def learning_rate(schedule: Schedule, step: int, steps: int) -> float:
    warm_up = min(1, (step + 1) / (WARM_UP * steps))
    return schedule.learning_rate * warm_up * (1 + math.cos(math.pi * step / steps)) / 2


def fit(student: Student, phases: Sequence[Phase], settings: Settings, folder: Folder) -> None:
    """Train, going on from the folder's checkpoint. A step's randomness depends on its number alone."""
    checkpoint = load_checkpoint(folder)
    checkpoint.restore_weights(student)
    start, metrics = checkpoint.position, list(checkpoint.position.metrics)
    saved = time.monotonic()
    for number, phase in list(enumerate(phases))[start.phase :]:
        optimiser, first = _optimiser(phase), start.step if number == start.phase else 0
        if first:
            checkpoint.restore_optimiser(optimiser)
            log.info("Resuming the %s at step %d.", phase.name, first)
        steps = range(first, phase.schedule.steps(phase.loader.steps_per_epoch))
        with (
            Progress(f"training the {phase.name}", steps.stop, "steps", first) as progress,
            _deferred_signals() as caught,
        ):
            for step, batch in zip(steps, phase.loader.batches(steps), strict=True):
                torch.manual_seed(int(np.random.default_rng([settings.seed, number, step]).integers(2**63)))
                losses = _step(phase, batch, optimiser, learning_rate(phase.schedule, step, steps.stop))
                if step % METRICS_EVERY == 0 or step + 1 == steps.stop:
                    metrics.append(
                        {"part": phase.name, "step": step} | {k: v.item() for k, v in losses.items()}
                    )
                progress.advance()
                if caught or time.monotonic() - saved >= settings.checkpoint_seconds:
                    save_checkpoint(
                        folder,
                        Position(phase=number, step=step + 1, metrics=tuple(metrics)),
                        student,
                        optimiser,
                    )
                    _write_metrics(folder, metrics)
                    saved = time.monotonic()
                if caught:
                    message = f"Stopped and saved at step {step + 1}; repeat the command to go on."
                    raise TrainingStoppedError(message, caught[0])
    _write_metrics(folder, metrics)


def _optimiser(phase: Phase) -> torch.optim.Optimizer:
    parameters = list(phase.part.parameters())
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": phase.schedule.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)


def _step(phase: Phase, batch: Batch, optimiser: torch.optim.Optimizer, rate: float) -> dict[str, Tensor]:
    with mixed_precision(batch.features.device):
        losses = phase.losses(batch)
    total = torch.stack(list(losses.values())).sum()
    if not total.isfinite():
        raise VildError(
            f"Training diverged. Lower {phase.name}.learning_rate, and train again with --overwrite."
        )
    optimiser.zero_grad()
    total.backward()
    for group in optimiser.param_groups:
        group["lr"] = rate
    optimiser.step()
    return losses


def _write_metrics(folder: Folder, metrics: Sequence[object]) -> None:
    folder.write(METRICS, "".join(f"{json.dumps(line)}\n" for line in metrics).encode())


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects SIGTERM and SIGINT, so that the step can end and a checkpoint be written."""
    caught: list[int] = []
    # Python lets only the main thread handle signals.
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()

    def defer(number: int, _: object) -> None:
        caught.append(number)
        if number == signal.SIGINT:  # a second Ctrl-C does not wait
            signal.signal(number, before[signal.SIGINT])

    before = {number: signal.signal(number, defer) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
