"""YOLO datasets: their class names and image sets, from a data.yaml or a classes.txt."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, NonNegativeInt, ValidationError

from vild.models.images import find_images, is_image
from vild.pipeline.annotations import NoImagesError, Sets, Source
from vild.pipeline.image_paths import PathFinder, as_posix, fold, stem_of
from vild.pipeline.image_sets import by_folder, role
from vild.pipeline.yolo_labels import NAME_FILES, label_paths, yolo_source
from vild.schemas import yaml_files
from vild.schemas.errors import VildError, first_problem
from vild.schemas.limits import MOST_LIST_BYTES, MOST_NAMES_BYTES, MOST_TYPED_BYTES
from vild.schemas.locations import Place, names_in, read_head
from vild.schemas.text_files import read_lines, read_text

_NOTHING = ("", "null", "~", "None")
_Paths = Annotated[
    list[str], BeforeValidator(lambda own: [] if own in _NOTHING else [own] if isinstance(own, str) else own)
]


class _Config(BaseModel):
    """Its `download` script is never run."""

    names: dict[NonNegativeInt, str]
    nc: Annotated[int | None, BeforeValidator(lambda own: None if own in _NOTHING else own)] = None
    path: str = ""
    train: _Paths = []
    val: _Paths = []
    valid: _Paths = []
    test: _Paths = []
    kpt_shape: Any = None


@dataclass(frozen=True)
class ListedSet:
    """Reads a set that a data.yaml lists, and whose images may not be there."""

    images: Callable[[], tuple[Place, list[str]]]
    names: dict[str, str]
    keypoints: bool

    def __call__(self) -> Source:
        return yolo_source(*self.images(), self.names, self.keypoints)


def yolo_sets(folder: Place, files: list[str]) -> Sets:
    """`files` are the folder's. There are none where it is not YOLO."""
    if not any(key.lower().endswith(".txt") for key in files):
        return {}
    near = sorted((key for key in files if key.count("/") <= 2), key=lambda key: key.count("/"))
    configs = [key for key in near if key.lower().endswith(yaml_files.SUFFIXES) and _is_config(folder / key)]
    configs = [key for key in configs if stem_of(posixpath.basename(key)).lower() == "data"] or configs
    if len(configs) == 1:
        return yaml_sets(folder / configs[0])
    if configs:
        return {
            f"{stem_of(key)}/{name}": own for key in configs for name, own in yaml_sets(folder / key).items()
        }
    keys = list(filter(is_image, files))
    lists = [key for key in near if posixpath.basename(key).lower() in NAME_FILES]
    if not lists:
        return {}

    def beside_list(key: str) -> list[str]:
        """labelImg saves the labels, with their classes.txt, in any folder that it is given."""
        return [posixpath.join(posixpath.dirname(lists[0]), f"{stem_of(posixpath.basename(key))}.txt")]

    is_plain = len(lists) == 1 and len({fold(beside_list(key)[0]) for key in keys}) == len(keys)
    places = beside_list if is_plain and not has_labels(files) else label_paths
    if not has_labels(files, places):
        return {}

    def read(own: list[str]) -> Source:
        # Each set may have its own, in which the classes stand in the order that they were first used.
        wanted = role(posixpath.dirname(own[0]))
        first, *others = [key for key in lists if role(posixpath.dirname(key)) == wanted] or lists
        names = _listed_names(folder / first)
        for other in (key for key in others if _listed_names(folder / key) != names):
            raise VildError(
                f"{folder}: {first} and {other} list different classes. Import one folder at a time."
            )
        return yolo_source(folder, own, names, places=places)

    return {name: partial(read, own) for name, own in by_folder(keys).items()}


def has_labels(files: list[str], places: Callable[[str], list[str]] = label_paths) -> bool:
    """Whether any image among a folder's files has a label file among them."""
    texts = {fold(key) for key in files if key.lower().endswith(".txt")}
    return bool(texts) and any(fold(own) in texts for key in filter(is_image, files) for own in places(key))


def _is_config(path: Place) -> bool:
    """Also an empty data.yaml, so that it is refused and not passed over."""
    head = read_head(path, MOST_TYPED_BYTES)
    keys = set(re.findall(rb"(?:^|[\n\r\xbf\xfe])(\w+)\W{0,2}:", head))  # after a line's end or a BOM
    has_classes = bool(keys & {b"names", b"nc"})
    if stem_of(path.name).lower() == "data":
        return has_classes or not head
    return has_classes and bool(keys & {b"train", b"val", b"test"})


def _listed_names(path: Place) -> dict[str, str]:
    names = [line.strip() for line in read_text(path, MOST_NAMES_BYTES).strip().splitlines()]
    if not names or not all(names):
        raise VildError(f"{path} is empty or has a blank line. A class's line is its number, so remove that.")
    return {str(number): name for number, name in enumerate(names)}


def yaml_sets(path: Place) -> Sets:
    """Those that it lists, or else those of its folder."""
    config, folder = _parse(path), path.absolute().parent
    names = {str(number): name.strip() for number, name in sorted(config.names.items())}
    keypoints = config.kpt_shape is not None

    listed = {"train": config.train, "val": config.val or config.valid, "test": config.test}
    if any(listed.values()):
        return {
            name: ListedSet(partial(_images, path, config.path, entries), names, keypoints)
            for name, entries in listed.items()
            if entries
        }
    if not (sets := by_folder(find_images(folder))):
        raise VildError(f"{path} has no `train` or `val` that says where the images are.")
    return {name: partial(yolo_source, folder, keys, names, keypoints) for name, keys in sets.items()}


def _parse(path: Place) -> _Config:
    fields = yaml_files.read_yaml(path)
    if not isinstance(fields, dict) or not fields.get("names"):
        raise VildError(f"{path} has no class names. Add a line such as `names: [cat, fire hydrant]`.")
    if isinstance(fields["names"], list):
        fields["names"] = dict(enumerate(fields["names"]))
    try:
        config = _Config.model_validate(fields)
    except ValidationError as error:
        raise VildError(f"{path} is not YOLO's data.yaml: {first_problem(error)}.") from None
    if config.nc not in (None, len(config.names)):
        raise VildError(f"{path} has nc: {config.nc}, but {len(config.names)} names. Correct one of them.")
    return config


def _images(config: Place, prefix: str, entries: list[str]) -> tuple[Place, list[str]]:
    """A folder that holds the images and the labels of a set, and the images' keys in it."""
    located = [_locate(config, prefix, as_posix(entry)) for entry in entries]
    root, keys = located[0][0], list[str]()
    for base, within in located:
        if (base / within).is_dir():
            found = [posixpath.join(within, key) for key in find_images(base / within)]
        else:
            lines = [as_posix(line) for line in read_lines(base / within, MOST_LIST_BYTES)]
            # A leading "./" stands for the list's own folder.
            beside = partial(posixpath.join, posixpath.dirname(within))
            found = PathFinder(base).images(
                [posixpath.normpath(beside(own) if own[:2] == "./" else own) for own in lines]
            )
        way = "" if base == root else posixpath.relpath(str(base), str(root))
        keys += [posixpath.join(way, key) for key in found]
    if not keys:
        raise NoImagesError(f"{config}: there are no images in {', '.join(entries)}.")
    inside = f"{root}/"  # a list may give absolute paths
    keys = [posixpath.normpath(key).removeprefix(inside) for key in keys]
    return root, list(dict.fromkeys(keys))


def _locate(config: Place, prefix: str, entry: str) -> tuple[Place, str]:
    """A folder, and the place in it that an entry means.

    The file's own folder comes first, since its paths are often those of the machine that made it, or
    those of the dataset that this one is a copy of.
    """
    folder = config.absolute().parent
    prefix = "" if prefix in _NOTHING else as_posix(prefix)
    whole = posixpath.normpath(posixpath.join(prefix, entry))
    near = _end_in(folder, whole)
    # Roboflow's "../train/images" means the file's own folder, whatever lies above it.
    there = names_in(folder / whole) if near and (prefix or entry.startswith("/")) else []
    is_another = bool(there) and set(there).isdisjoint(names_in(folder / near))
    if (near == whole or "/" in near) and not is_another:
        return folder, near
    if (folder / whole).exists():
        parts = whole.split("/")
        # Above `images`, so that `labels` is in reach.
        top = max((n for n, part in enumerate(parts) if part.lower() == "images"), default=len(parts) - 1)
        return folder / "/".join([*parts[:top], "."]), "/".join(parts[top:])
    if near:
        return folder, near
    for base in (folder.parent, folder / "datasets"):  # the second is where Ultralytics keeps them
        if "/" in (end := _end_in(base, whole)):
            return base, end
    raise NoImagesError(f"{config}: cannot find {whole}, there or beside this file. Correct its path.")


def _end_in(folder: Place, path: str) -> str:
    """The longest end of a path that is in the folder, where val and valid stand for each other; or ""."""
    spellings = (path, *(re.sub(r"\bval(id)?\b", own, path) for own in ("val", "valid")))
    end = max(map(PathFinder(folder).longest_end, spellings), key=lambda own: (bool(own), own.count("/")))
    # Where val/images is gone, a bare images/ is another set's.
    before = path.split("/")[: -end.count("/") - 1][-1:]
    return "" if not role(end) and any(own.isalnum() and role(own) for own in before) else end
