"""COCO JSON files."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Annotated, Any

import pydantic
from pydantic import BaseModel, BeforeValidator, FailFast, TypeAdapter, ValidationError

from vild.pipeline.annotations import Annotation, NoImagesError, Source, categories_by_id
from vild.pipeline.changes import Tally
from vild.pipeline.image_paths import PathFinder, as_posix, find_root, spare_folders
from vild.pipeline.label_masks import quote_polygons, take_mask
from vild.schemas.coco_json import Id, read_json
from vild.schemas.errors import VildError
from vild.schemas.locations import Place
from vild.schemas.records import FREQUENCIES, Category, Frequency

_validate_annotation = TypeAdapter(Annotation).validator.validate_python


@pydantic.dataclasses.dataclass(frozen=True, slots=True)
class CocoImage:
    id: Id
    file_name: str = ""
    height: float | None = None
    width: float | None = None
    # For LVIS, whose files are told from COCO's only once they are parsed.
    coco_url: str | None = None
    neg_category_ids: tuple[Id, ...] | None = None
    not_exhaustive_category_ids: tuple[Id, ...] = ()

    @property
    def key(self) -> str:
        return PurePosixPath(as_posix(self.file_name)).as_posix() if self.file_name else ""


class CocoCategory(BaseModel):
    id: Id
    name: Id  # classes such as digits may be named by numbers
    supercategory: Any = None
    synonyms: tuple[str, ...] = ()
    # Other files have a count under this name.
    frequency: Annotated[Frequency | None, BeforeValidator(lambda v: v if v in FREQUENCIES else None)] = None


class CocoFile(BaseModel):
    images: Annotated[list[CocoImage], FailFast()]
    annotations: Annotated[list[Annotation], FailFast()] = []
    categories: Annotated[list[CocoCategory], FailFast()] = []


def parse_coco(path: Place) -> CocoFile:
    coco = read_json(path, CocoFile, "a COCO file", _compact, quote_polygons)
    if not coco.images:
        raise VildError(f"{path} lists no images.")
    return coco


def _compact(fields: dict[str, Any]) -> object:
    """An annotation in its small form, as soon as it is parsed."""
    if "image_id" not in fields or "file_name" in fields or "coco_url" in fields:
        return fields
    if text := take_mask(fields):
        fields = {"bbox": (), **fields, "segmentation": text}
    for name in ("image_id", "category_id"):
        if type(value := fields.get(name)) is int:
            fields[name] = sys.intern(str(value))
    try:
        return _validate_annotation(fields)
    except ValidationError:
        return fields  # `CocoFile` then says where it is


def read_coco(
    path: Place,
    coco: CocoFile,
    root: Place | None,
    *,
    other_keys: Sequence[list[str]] = (),
    other_folders: Sequence[str] = (),
) -> Source:
    """The images may also be under `other_keys`, each a list with one for every image, or `other_folders`."""
    dropped, repaired = Tally(), Tally()
    listed = [
        (own.id, Category(name=own.name.strip(), synonyms=own.synonyms, frequency=own.frequency))
        for own in _without_parent(coco, dropped)
    ]
    categories = categories_by_id(path, listed, repaired)
    file_names, urls = [image.key for image in coco.images], [image.coco_url or "" for image in coco.images]
    if not (spellings := [names for names in (file_names, *other_keys) if all(names)] or [urls] * all(urls)):
        raise VildError(f"{path} is not a COCO file: images.{file_names.index('')} has no file_name.")
    root, recorded = _locate(path, root, other_folders, spellings)
    found = PathFinder(root).images(recorded)
    moved = [name for name, key in zip(recorded, found, strict=True) if name != key]
    repaired.add_each("images that were found under another path than the recorded one", moved)

    keys, sizes = dict[str, str](), {}
    for image, key in zip(coco.images, found, strict=True):
        if keys.setdefault(image.id, key) != key:
            raise VildError(f"{path}: image id {image.id} stands for both {keys[image.id]} and {key}.")
        if image.height and image.width:
            sizes[key] = (image.height, image.width)
    repaired.add("repeated entries of an image, merged", path.name, len(found) - len(set(found)))
    annotations = defaultdict(list)
    for number, own in enumerate(coco.annotations):
        if own.category_id not in categories:
            raise VildError(
                f"{path}: annotations.{number} has category_id {own.category_id}, "
                "which the file does not list."
            )
        if own.image_id in keys:
            annotations[keys[own.image_id]].append(own)
        else:
            dropped.add("boxes on an image that the file does not list", f"image_id {own.image_id}")
    if coco.annotations and not annotations:
        raise VildError(
            f"{path}: no annotation is on an image that the file lists. The first has image_id "
            f"{coco.annotations[0].image_id}, and the first image has id {coco.images[0].id}."
        )
    return Source(
        root,
        list(dict.fromkeys(found)),
        categories,
        keys,
        dropped=dropped,
        repaired=repaired,
        annotations=dict(annotations),
        sizes=sizes,
    )


def _without_parent(coco: CocoFile, dropped: Tally) -> list[CocoCategory]:
    """Roboflow lists the project as a first category, with no objects and with all others under it."""
    if len(coco.categories) > 1:
        first, *rest = coco.categories
        is_parent = first.supercategory == "none" and all(own.supercategory == first.name for own in rest)
        if is_parent and all(own.category_id != first.id for own in coco.annotations):
            dropped.add("categories that are only the parent of the others", first.name)
            return rest
    return coco.categories


def _locate(
    path: Place, root: Place | None, others: Sequence[str], spellings: list[list[str]]
) -> tuple[Place, list[str]]:
    """train/ for train.json, ../train2017/ for instances_train2017.json, and so on."""
    parent, split = path.absolute().parent, path.stem.rpartition("_")[2]
    usual = [
        base / name
        for base in (parent, parent.parent)
        for name in (path.stem, split, f"images/{split}", "images", "", *others)
    ]
    top = root or (parent.parent if parent.name.lower() in ("annotations", "labels") else parent)
    if place := find_root([root] if root else usual, spellings, lambda: spare_folders(top, path.stem)):
        return place
    raise NoImagesError(
        f"Cannot find {spellings[0][0]} or the other images {f'in {root}' if root else f'beside {path}'}. "
        "Name their folder with --images DIR (--val-images for the file of --val)."
    )
