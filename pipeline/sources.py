"""What `import` reads: a COCO file or a bare folder, as keys and labels."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat, TypeAdapter, ValidationError

from vild.models.images import find_images
from vild.schemas.errors import VildError, first_problem
from vild.schemas.names import normalise
from vild.schemas.records import Category

T = TypeVar("T")

# 7, 7.0 and "7" are one id.
Id = Annotated[
    str, BeforeValidator(lambda v: str(int(v)) if isinstance(v, int | float) and v % 1 == 0 else v)
]
XYWH = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


class CocoImage(BaseModel):
    id: Id
    file_name: str = Field(min_length=1)
    height: float | None = None
    width: float | None = None


class CocoAnnotation(BaseModel):
    image_id: Id
    category_id: Id
    bbox: Annotated[XYWH, BeforeValidator(lambda box: box or (0, 0, 0, 0))]  # some tools write [] for none
    iscrowd: bool | None = False
    area: FiniteFloat | None = None
    segmentation: str | None = None  # as JSON


class CocoCategory(BaseModel):
    id: Id
    name: str
    synonyms: tuple[str, ...] = ()


class _CocoFile(BaseModel):
    images: list[CocoImage]
    annotations: list[CocoAnnotation] = []
    categories: list[CocoCategory] = []


@dataclass(frozen=True)
class Source:
    root: Path
    keys: list[str]
    images: dict[str, CocoImage] = field(default_factory=dict)  # by key, as are the annotations
    annotations: dict[str, list[CocoAnnotation]] = field(default_factory=dict)
    categories: dict[str, Category] = field(default_factory=dict)  # by id; empty where there are no labels
    image_keys: dict[str, str] = field(default_factory=dict)  # by id


def read_source(source: Path, images: Path | None, store_path: str) -> Source:
    for path in filter(None, (source, images)):
        if not path.exists():
            raise VildError(f"{path} does not exist. Give a COCO JSON file or a folder of images.")
    if source.is_file():
        return _read_coco(source, images)
    if images is not None:
        raise VildError(f"--images goes with a COCO JSON file, but {source} is a folder.")
    if not (keys := find_images(source, skip=store_path)):
        raise VildError(f"There are no images in {source}.")
    return Source(source.resolve(), keys)


def read_json(path: Path, shape: type[T], what: str) -> T:
    try:
        return TypeAdapter(shape).validate_python(json.loads(path.read_bytes(), object_hook=_pack_masks))
    except ValidationError as error:
        raise VildError(f"{path} is not {what}: {first_problem(error)}.") from None
    except ValueError as error:
        raise VildError(f"{path} is not {what}: it is not valid JSON ({error}).") from None


def _pack_masks(fields: dict[str, Any]) -> dict[str, Any]:
    """Back to text as soon as it is parsed: a polygon's floats take five times the memory."""
    if "segmentation" in fields:
        fields["segmentation"] = json.dumps(fields["segmentation"]) if fields["segmentation"] else None
    return fields


def _read_coco(path: Path, root: Path | None) -> Source:
    coco = read_json(path, _CocoFile, "a COCO file")
    if not coco.images:
        raise VildError(f"{path} lists no images.")
    categories, by_name = {}, dict[str, Category]()
    for category in coco.categories:
        if not normalise(category.name) or category.id in categories:
            raise VildError(f"{path}: category {category.id} has no name or is listed twice.")
        named = Category(name=category.name.strip(), synonyms=category.synonyms)
        categories[category.id] = by_name.setdefault(normalise(category.name), named)
    keys: dict[str, str] = {}
    for image in coco.images:
        key = PurePosixPath(image.file_name.replace("\\", "/")).as_posix()
        if keys.setdefault(image.id, key) != key:
            raise VildError(f"{path}: image id {image.id} stands for both {keys[image.id]} and {key}.")
    annotations = defaultdict(list)
    for number, annotation in enumerate(coco.annotations):
        for kind, value, known in (
            ("image", annotation.image_id, keys),
            ("category", annotation.category_id, categories),
        ):
            if value not in known:
                raise VildError(
                    f"{path}: annotations.{number} has {kind}_id {value}, which the file does not list."
                )
        annotations[keys[annotation.image_id]].append(annotation)
    images = {keys[image.id]: image for image in coco.images}
    root = _image_folder(path, root, list(images))
    return Source(root, list(images), images, dict(annotations), categories, keys)


def _image_folder(path: Path, given: Path | None, keys: list[str]) -> Path:
    """The usual place that holds most of the first images: train/ for train.json, ../train2017/ and so on."""
    parent, split = path.absolute().parent, path.stem.rpartition("_")[2]
    usual = [
        base / name
        for base in (parent, parent.parent)
        for name in (path.stem, split, f"images/{split}", "images", "")
    ]
    found = {
        folder: sum((folder / key).is_file() for key in keys[:200])
        for folder in ([given] if given else usual)
    }
    best = max(found, key=found.__getitem__)
    if not found[best]:
        where = f"in {given}" if given else f"beside {path}"
        raise VildError(
            f"Cannot find {keys[0]} or the other images {where}. "
            "Name their folder with --images DIR (--val-images for the file of --val)."
        )
    return best.resolve()
