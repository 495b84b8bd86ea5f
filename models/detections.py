"""What was found in one image."""

import colorsys
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont


@dataclass(frozen=True)
class Detections:
    """Best first."""

    image: Image.Image
    boxes: np.ndarray  # (N, 4) x1, y1, x2, y2 in pixels of the upright image
    scores: np.ndarray  # (N,)
    names: list[str]
    masks: np.ndarray | None = None  # None, as `lite` predicts boxes only

    def __len__(self) -> int:
        return len(self.names)

    def to_dicts(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "score": round(score, 4), "box": [round(side, 1) for side in box]}
            for name, score, box in zip(self.names, self.scores.tolist(), self.boxes.tolist(), strict=True)
        ]

    def plot(self) -> Image.Image:
        """A copy of the image with the boxes, names and scores on it."""
        picture = self.image.copy()
        draw = ImageDraw.Draw(picture)
        unit = max(2, max(picture.size) // 400)
        font = ImageFont.load_default(6 * unit)
        weakest_first = self.to_dicts()[::-1]
        for found in weakest_first:
            draw.rectangle(found["box"], outline=_colour(found["name"]), width=unit)
        for found in weakest_first:
            label = f"{found['name']} {found['score']:.2f}"
            width, height = draw.textlength(label, font) + 2 * unit, 7.5 * unit
            x, y = max(0, min(found["box"][0], picture.width - width)), max(0, found["box"][1] - height)
            draw.rectangle((x, y, x + width, y + height), fill=_colour(found["name"]))
            draw.text((x + unit, y), label, fill="white", font=font)
        return picture


def _colour(name: str) -> tuple[int, ...]:
    """The same for a name in every picture, and dark enough for white text."""
    hue = zlib.crc32(name.encode()) / 2**32
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.9, 0.65))
