"""The report's example images: a small JPEG, and where its boxes lie on it."""

import base64
from dataclasses import dataclass

import numpy as np

from vild.models.images import decode
from vild.schemas.dataset import Dataset, ImageRecord
from vild.schemas.errors import VildError
from vild.schemas.evaluations import JudgedBox, JudgedImage
from vild.schemas.threads import ahead, cores
from vild.trainer.benchmark import Benchmark
from vild.workflows.pictures import thumbnail

LONG_SIDE = 640
# In percent of a picture's frame, near enough to tell which labels would cover each other.
LETTER_WIDTH, LABEL_HEIGHT = 1.8, 6


@dataclass(frozen=True)
class PlacedBox:
    verdict: str
    label: str
    corners: list[float]  # x1, y1, x2, y2 in percent of the picture
    leftwards: bool  # its label ends at its right side
    labelled: bool  # or else only under the pointer


@dataclass(frozen=True)
class Picture:
    judged: JudgedImage
    aspect: float  # width over height
    jpeg: str | None  # in base64; None where the image cannot be read
    boxes: list[PlacedBox]


def pictures(benchmark: Benchmark, examples: list[JudgedImage]) -> list[Picture]:
    images = {image.image_key: image for image in benchmark.images}

    def picture(judged: JudgedImage) -> Picture:
        image = images[judged.key]
        jpeg = _jpeg(benchmark.dataset, image)
        return Picture(judged, image.width / image.height, jpeg, _placed(judged.boxes, image))

    return list(ahead(picture, examples, cores()))


def _jpeg(dataset: Dataset, image: ImageRecord) -> str | None:
    try:
        pixels = decode(dataset.read(image))
    except VildError:  # the figures need no pixels where features are stored, or for a results file
        return None
    return base64.b64encode(thumbnail(pixels, LONG_SIDE, quality=80)).decode()


def _placed(boxes: list[JudgedBox], image: ImageRecord) -> list[PlacedBox]:
    """Largest first, so that the pointer reaches each. A label that would cover another is left off."""
    size, placed = np.array([image.width, image.height] * 2), []
    # The frame is 4:3, and the picture fills one of its sides.
    filled = np.minimum(1, [0.75 * image.width / image.height, image.height / image.width / 0.75])
    taken: list[tuple[float, float, float]] = []
    for box in sorted(boxes, key=lambda own: -own.xywh[2] * own.xywh[3]):
        x, y, width, height = box.xywh
        x1, y1, x2, y2 = corners = (100 * np.clip([x, y, x + width, y + height], 0, size) / size).round(2)
        label = box.name if box.score is None else f"{box.name} {box.score:.2f}"
        length, leftwards = LETTER_WIDTH * (len(label) + 1), bool(x1 > 100 - x2 and x1 > 50)
        left = x2 * filled[0] - length if leftwards else x1 * filled[0]
        top = y2 * filled[1] if box.verdict == "missed" else y1 * filled[1] - LABEL_HEIGHT
        top = np.clip(top, 0, 100 * filled[1] - LABEL_HEIGHT)
        free = all(
            left > end or left + length < start or abs(top - at) > LABEL_HEIGHT for start, end, at in taken
        )
        if labelled := bool(label) and box.verdict != "found" and free:
            taken.append((left, left + length, top))
        placed.append(PlacedBox(box.verdict, label, corners.tolist(), leftwards, labelled))
    return placed
