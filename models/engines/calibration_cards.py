"""Drawn crops that calibrate beside the user's own.

CLIP has neurons that fire only for strong plain colours or for writing. A small sample of photos
often shows neither, and ranges taken from it alone clip those neurons on the crops that do.
"""

import colorsys

import numpy as np
from PIL import Image, ImageDraw, ImageFont

WORDS = (
    *("OPEN", "STOP", "Hotel", "Market", "SALE 50%", "Coffee", "Police", "EXIT", "Main St", "Bakery"),
    *("2048", "Fresh milk", "PARKING", "Welcome", "Airport", "Music", "Library", "NEWS", "Garden", "Love"),
)


def calibration_cards(side: int) -> np.ndarray:
    """(32, side, side, 3) uint8: sixteen of blended colours and sixteen of signs."""
    random = np.random.default_rng(0)
    cards = []
    for hue in np.arange(16) / 16:
        shades = [colorsys.hsv_to_rgb(hue, *random.uniform(0.35, 1, 2)) for _ in range(9)]
        tiles = Image.fromarray((255 * np.array(shades)).astype(np.uint8).reshape(3, 3, 3))
        cards.append(tiles.resize((side, side), Image.Resampling.BICUBIC))
    for number in range(16):
        inks = [tuple(random.integers(low, low + 90, 3).tolist()) for low in (0, 165)]
        card = Image.new("RGB", (side, side), inks[number % 2])
        text = "\n".join(random.choice(WORDS, 1 + number % 3))
        font = ImageFont.load_default(side * random.uniform(0.14, 0.26))
        ImageDraw.Draw(card).text(
            (side / 2, side / 2), text, inks[1 - number % 2], font, "mm", stroke_width=number // 8
        )
        cards.append(card)
    return np.stack([np.asarray(card) for card in cards])
