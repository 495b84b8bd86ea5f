"""The teacher's view of a region: two whole-pixel windows, each stretched to a square."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from vild.models.images import DECODER_VERSION

SCALES = (1.0, 1.5)
CROP_RECIPE = {"scales": list(SCALES), "resize": "bicubic", "decoder": DECODER_VERSION}
# The least scaling that `cut` leaves to the bicubic filter. Pillow's docs call the result indistinguishable.
REDUCING_GAP = 3


def crop_windows(boxes: np.ndarray, height: int, width: int) -> np.ndarray:
    """Each box at each scale about its centre, rounded outwards and clipped to the image.

    Args:
        boxes: (R, 4).
    Returns:
        (R, len(SCALES), 4) int32, each at least one pixel a side.
    """
    boxes = boxes.astype(np.float64)[:, None]
    margin = (boxes[..., 2:] - boxes[..., :2]) * (np.array(SCALES)[:, None] - 1) / 2
    limit = np.array([width, height])
    low = np.floor(boxes[..., :2] - margin).clip(0, limit - 1)
    high = np.ceil(boxes[..., 2:] + margin).clip(low + 1, limit)
    return np.concatenate([low, high], axis=-1).astype(np.int32)


@dataclass(frozen=True)
class Cuts:
    """Windows to cut from one image."""

    image: Any  # Pillow's, or what the engine that cuts it has decoded
    windows: np.ndarray  # (N, 4) int


def cut(cuts: Cuts, side: int, exact: bool = True) -> np.ndarray:
    """(N, side, side, 3) uint8. Cropping comes first, so that no pixel outside a window counts.

    Unless `exact`, a very large window is first averaged in whole blocks, which takes half the time.
    """
    crops = np.empty((len(cuts.windows), side, side, 3), np.uint8)
    for crop, window in zip(crops, cuts.windows, strict=True):
        size = window[2:] - window[:2]
        blocks = (size // (REDUCING_GAP * side)).clip(1, 1 if exact else None)
        # Given blocks of one pixel, this only crops.
        reduced = cuts.image.reduce(tuple(blocks.tolist()), tuple(window.tolist()))
        crop[:] = np.asarray(reduced.resize((side, side), Image.Resampling.BICUBIC, (0, 0, *size / blocks)))
    return crops


def ensemble(vectors: np.ndarray) -> np.ndarray:
    """(R * len(SCALES), D) raw vectors to (R, D) unit ones. The paper sums before it normalises."""
    summed = vectors.reshape(-1, len(SCALES), vectors.shape[-1]).sum(axis=1, dtype=np.float32)
    return summed / np.linalg.norm(summed, axis=-1, keepdims=True)
