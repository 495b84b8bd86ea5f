"""From a small map that spans a box to a mask of the image's pixels."""

from typing import Any

import numpy as np
from PIL import Image


def paste_mask(probabilities: np.ndarray, box: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A square map over `box` to a bool mask of `size`. A ring of zeros lets it fade at the box's sides."""
    low = np.floor(box[:2]).astype(int).clip(0)
    high = np.ceil(box[2:]).astype(int).clip(low, size[::-1])
    cells = len(probabilities) / np.maximum(box[2:] - box[:2], 1e-3)
    extent = 1 + np.concatenate([(low - box[:2]) * cells, (high - box[:2]) * cells])
    mask = np.zeros(size, bool, order="F")
    if (high > low).all():
        window = Image.fromarray(np.pad(probabilities, 1)).transform(
            tuple(high - low), Image.Transform.EXTENT, tuple(extent), Image.Resampling.BILINEAR
        )
        mask[low[1] : high[1], low[0] : high[0]] = np.asarray(window) >= 0.5
    return mask


def encode_mask(mask: np.ndarray) -> dict[str, Any]:
    """COCO's RLE, as JSON holds it."""
    from faster_coco_eval.core import mask as rle  # slow to import, and most detections need no RLE

    counts = rle.encode(np.asfortranarray(mask).view(np.uint8))["counts"]
    return {"size": list(mask.shape), "counts": counts.decode()}
