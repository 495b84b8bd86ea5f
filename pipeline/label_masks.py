"""Labelled masks while they are imported: COCO's polygons or RLE, held as JSON text."""

import json
import re
from typing import Any

import numpy as np
from pydantic import FiniteFloat, TypeAdapter, ValidationError
from pydantic_core import to_json

from vild.models.masks import encode_mask

_POLYGONS = TypeAdapter(list[list[FiniteFloat]])
_NO_MASK = "null"  # where the file has something that cannot be one

# Only numbers that `json.dumps` would write the same again.
_NUMBER = r"-?+(?:0|[1-9][0-9]{0,8}+)(?:\.[0-9]{1,4}+(?<![0-9]0))?+"
_POLYGON = rf"\[{_NUMBER}(?:, ?+{_NUMBER})*+\]"
_PLAIN = re.compile(rf'"segmentation"(: ?)(\[{_POLYGON}(?:, ?{_POLYGON})*+\])')
_QUOTED = "_polygons_"  # shorter by the two quotes, so that a syntax error keeps its column


def quote_polygons(document: str) -> str:
    """A COCO file's text with its plain polygons as strings, which halves the time to read it."""
    return _PLAIN.sub(rf'"{_QUOTED}"\1"\2"', document)


def take_mask(annotation: dict[str, Any]) -> str | None:
    """Remove its mask, which may be one that `quote_polygons` quoted, and return that as `mask_text` does."""
    if isinstance(text := annotation.pop(_QUOTED, None), str):
        return text if text.count(",") == text.count(" ") else text.replace(" ", "").replace(",", ", ")
    return mask_text(annotation.pop("segmentation", None))


def mask_text(segmentation: Any) -> str | None:
    """As `json.dumps` writes it. A polygon's floats take five times the memory of their text."""
    if not segmentation:
        return None
    if isinstance(segmentation, list):
        try:
            text = to_json(segmentation)  # several times faster
            if not text.translate(None, b"0123456789.,-[]"):
                return text.replace(b",", b", ").decode()
            segmentation = _POLYGONS.validate_python(segmentation)
        except (ValidationError, ValueError):
            return _NO_MASK
    return json.dumps(segmentation)


def is_usable(text: str, height: int, width: int) -> bool:
    """Whether it is a list of polygons of which one has three corners, or RLE of this size."""
    if text.startswith("{"):
        rle = json.loads(text)
        counts = rle.get("counts")
        if isinstance(counts, list):
            whole = all(isinstance(run, int) and run >= 0 for run in counts) and sum(counts) == height * width
        else:
            whole = isinstance(counts, str) and bool(counts)
        return whole and rle.get("size") == [height, width]
    is_polygons = text.startswith("[[") and text.endswith("]]") and text.find("[[", 1) < 0
    return is_polygons and any(own.count(",") >= 5 for own in text.split("], ["))


def to_corners(text: str) -> list[np.ndarray]:
    """Each polygon as (N, 2) x and y."""
    return [np.array(own[: len(own) // 2 * 2], float).reshape(-1, 2) for own in json.loads(text)]


def from_corners(polygons: list[np.ndarray]) -> str | None:
    return mask_text([own.round(2).ravel().tolist() for own in polygons])


def to_pixels(text: str) -> np.ndarray | None:
    """RLE as (height, width) 0 and 1, or None where its runs do not add up to that."""
    from faster_coco_eval import mask

    rle = json.loads(text)
    height, width = rle["size"] = [int(side) for side in rle["size"]]
    try:
        return mask.decode(mask.segmToRle(rle, width, height))
    except (ValueError, RuntimeError):
        return None


def from_pixels(pixels: np.ndarray) -> str:
    return json.dumps(encode_mask(pixels))


def box_around(corners: np.ndarray) -> tuple[float, float, float, float]:
    """x, y, width and height of (N, 2) points."""
    (x, y), (right, bottom) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
    return x, y, right - x, bottom - y


def box_of(text: str) -> tuple[float, float, float, float] | None:
    """Around a usable mask, unless that is empty."""
    if not text.startswith("{"):
        return box_around(np.vstack(to_corners(text)))
    if (pixels := to_pixels(text)) is None or not pixels.any():
        return None
    xs, ys = (np.flatnonzero(pixels.any(axis=axis)) for axis in (0, 1))
    return box_around(np.array([[xs[0], ys[0]], [xs[-1] + 1, ys[-1] + 1]]))
