"""Which regions of a shard the teacher has yet to see."""

from dataclasses import dataclass

import numpy as np

from vild.models.crops import crop_windows
from vild.schemas.columns import Regions, matrix
from vild.schemas.dataset import Dataset, ImageRecord
from vild.schemas.row_groups import RowGroups
from vild.schemas.table import Table

# Within one teacher, crop recipe and tier, a vector is known by its image's hash and these bytes.
WindowKey = bytes


@dataclass(frozen=True)
class Wanted:
    """One image's regions, with the key of each one's crop windows."""

    image: ImageRecord
    regions: Regions
    keys: list[WindowKey]


def wanted_in(dataset: Dataset, proposals: Table, index: int) -> list[Wanted]:
    rows = proposals.read_by_key(proposals.marker_at(index))
    images = [image for image in dataset.shard_at(index) if image.image_key in rows]
    regions = (Regions.from_arrow(rows[image.image_key]) for image in images)
    return [
        Wanted(image, own, window_keys(own.boxes, image)) for image, own in zip(images, regions, strict=True)
    ]


def window_keys(boxes: np.ndarray, image: ImageRecord) -> list[WindowKey]:
    return [windows.tobytes() for windows in crop_windows(boxes, image.height, image.width)]


def windows_of(keys: list[WindowKey]) -> np.ndarray:
    """(len(keys) * len(SCALES), 4) windows."""
    return np.frombuffer(b"".join(keys), np.int32).reshape(-1, 4)


def by_content(wanted: list[Wanted]) -> dict[str, list[Wanted]]:
    """Copies of one image, by its hash."""
    copies: dict[str, list[Wanted]] = {}
    for own in wanted:
        copies.setdefault(own.image.sha256, []).append(own)
    return copies


def look_up(
    copies: list[Wanted], earlier: RowGroups, *, vectors: bool
) -> tuple[dict[WindowKey, np.ndarray], list[WindowKey]]:
    """The keys that earlier shards hold for an image, with their `vectors` if asked, and those they lack."""
    image = copies[0].image
    unseen = dict.fromkeys(key for own in copies for key in own.keys)
    held = {}
    for rows in earlier.all(image.sha256, columns=["box", "embedding"] if vectors else ["box"]):
        values = matrix(rows["embedding" if vectors else "box"])
        for key, value in zip(window_keys(matrix(rows["box"]), image), values, strict=True):
            if key in unseen:
                del unseen[key]
                held[key] = value
        if not unseen:
            break
    return held, list(unseen)
