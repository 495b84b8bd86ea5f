"""YOLO's labels: for each image a text file, with a box or a polygon a line, in shares of its sides."""

import math
import posixpath
from collections.abc import Callable

import numpy as np

from vild.pipeline.annotations import Annotation, Source, categories_by_id
from vild.pipeline.changes import Tally
from vild.pipeline.image_paths import PathFinder, stem_of
from vild.pipeline.label_masks import box_around, mask_text
from vild.schemas.errors import VildError
from vild.schemas.limits import MOST_LABEL_BYTES
from vild.schemas.locations import Place, map_at, names_in
from vild.schemas.records import Category
from vild.schemas.text_files import read_text

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
FURTHEST = 2  # sides of the image; a coordinate beyond that is in pixels


def label_paths(key: str) -> list[str]:
    """Where an image's labels may be: in `labels` for the last `images` of its path, or beside it."""
    parts = f"{stem_of(key)}.txt".split("/")
    mirrored = [n for n, part in enumerate(parts[:-1]) if part.lower() in ("images", "jpegimages")][-1:]
    others = ([*parts[:n], "labels", *parts[n + 1 :]] for n in mirrored)
    return ["/".join(own) for own in (*others, parts, [*parts[:-1], "labels", parts[-1]])]


def yolo_source(
    root: Place,
    keys: list[str],
    names: dict[str, str],
    keypoints: bool = False,
    places: Callable[[str], list[str]] = label_paths,
) -> Source:
    """`names` is by class number. An image's id is its stem, or its key where stems repeat."""
    dropped, repaired, finder = Tally(), Tally(), PathFinder(root)
    categories = categories_by_id(root, [(own, Category(name=name)) for own, name in names.items()], repaired)
    paths = {key: path for key in keys if (path := next(filter(None, map(finder.file, places(key))), ""))}
    ids = {key: stem_of(posixpath.basename(key)) for key in keys}
    if len(set(ids.values())) < len(ids):
        ids = {key: key for key in keys}

    def parse(key: str) -> list[Annotation]:
        path, annotations = root / paths[key], []
        for number, line in enumerate(read_text(path, MOST_LABEL_BYTES).splitlines(), 1):
            try:
                annotations += [_annotation(ids[key], line, names, keypoints)] if line.strip() else []
            except ValueError as error:
                raise VildError(f"{path}, line {number}: {error}.") from None
        return annotations

    annotations = dict(zip(paths, map_at(root, parse, paths), strict=True))
    bare = [key for key in keys if key not in paths]
    if paths:  # with none at all, the set is one whose labels are withheld
        repaired.add_each("images without a label file, which count as showing no object", bare)
    used = set(paths.values())
    for folder in sorted({posixpath.dirname(path) for path in used}):
        texts = [name for name in names_in(root / folder) if name.lower().endswith(".txt")]
        stray = [posixpath.join(folder, name) for name in texts if name.lower() not in NAME_FILES]
        dropped.add_each(
            "text files among the labels that belong to no image of the set",
            [own for own in stray if own not in used],
        )
    return Source(
        root,
        keys,
        categories,
        {image: key for key, image in ids.items()},
        relative=True,
        dropped=dropped,
        repaired=repaired,
        annotations=annotations,
        unlabelled=frozenset(() if paths else bare),
    )


def _annotation(image: str, line: str, names: dict[str, str], keypoints: bool) -> Annotation:
    try:
        label, *values = (float(word.replace(",", ".")) for word in line.split())
    except ValueError:
        raise ValueError(
            f"{line.strip()[:60]!r} is not a class number and coordinates, between spaces"
        ) from None
    if (category := f"{label:.10g}") not in names:
        raise ValueError(
            f"class {category} has no name; the {len(names)} names count from {next(iter(names))}"
        )
    if keypoints or len(values) == 5:  # a fifth is a detector's confidence
        values = values[:4]
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"{len(values)} coordinates are neither a box's 4 nor the pairs of a polygon")
    if not all(math.isfinite(own) and abs(own) <= FURTHEST for own in values):
        raise ValueError("the coordinates must be shares of the image's sides, from 0 to 1, not pixels")
    if len(values) > 4:
        return Annotation(
            image, category, box_around(np.reshape(values, (-1, 2))), segmentation=mask_text([values])
        )
    x, y, width, height = values
    return Annotation(image, category, (x - width / 2, y - height / 2, width, height))
