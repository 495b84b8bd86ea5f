"""The regions that calibrate and check an engine."""

import numpy as np

from vild.pipeline.region_reuse import Wanted, WindowKey, wanted_in
from vild.schemas.dataset import Dataset, ImageRecord
from vild.schemas.table import Table


def sample_regions(dataset: Dataset, proposals: Table, count: int) -> list[tuple[ImageRecord, WindowKey]]:
    """Up to `count` regions from across a table, each from an image of its own where there are enough.

    They depend on the table alone, not on what is left to embed, so that a resumed job chooses alike.
    An image's regions stand together, so that the two halves of the list share at most one image.
    """
    random = np.random.default_rng(0)
    filled = [marker.index for marker in proposals.all_markers() if marker.rows]
    images: list[Wanted] = []
    for index in random.permutation(filled).tolist():
        images += [own for own in wanted_in(dataset, proposals, index) if own.keys]
        if len(images) >= 8 * count:
            break
    images = [images[position] for position in random.permutation(len(images))[:count]]
    turns = [
        (turn, position, own.keys[row])
        for position, own in enumerate(images)
        for turn, row in enumerate(random.permutation(len(own.keys))[:count])
    ]
    chosen = sorted(sorted(turns)[:count], key=lambda turn: turn[1])
    return [(images[position].image, key) for _, position, key in chosen]
