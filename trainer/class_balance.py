"""What rare and common classes count for in training."""

from collections.abc import Sequence

import numpy as np

from vild.trainer.examples import Example

# Fewer boxes teach a text head less of a class than unlabelled images teach the other head.
SCARCE_BOXES = 30


def scarce_classes(examples: Sequence[Example], taught: Sequence[str], least: int) -> tuple[str, ...]:
    """Those with fewer boxes than `least`."""
    counts = np.bincount(np.concatenate([own.classes for own in examples]), minlength=len(taught))
    return tuple(name for name, count in zip(taught, counts, strict=True) if count < least)


def class_weights(examples: Sequence[Example], balance: float) -> np.ndarray:
    """What a box of each class counts for: its class's count to the power -`balance`, and 1 on average."""
    counts = np.bincount(np.concatenate([own.classes for own in examples]))
    weights = np.maximum(counts, 1.0) ** -balance
    return (weights * counts.sum() / (weights * counts).sum()).astype(np.float32)


def repeats_by_weight(examples: Sequence[Example], weights: np.ndarray) -> np.ndarray:
    """By the root of what an image's boxes count for, and once on average. Variety is what carries over."""
    worth = np.sqrt([weights[own.classes].sum(dtype=np.float64) for own in examples])
    return worth / worth.mean()


def repeat_factors(examples: Sequence[Example], threshold: float) -> np.ndarray:
    """As in LVIS: sqrt(threshold / share of images) for an image's rarest class, and at least 1."""
    if not threshold:
        return np.ones(len(examples))
    present = [np.unique(example.classes) for example in examples]
    shares = np.bincount(np.concatenate(present)) / len(examples)
    return np.array([np.sqrt(threshold / shares[own].min(initial=threshold)) for own in present])
