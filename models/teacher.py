"""Finding a teacher's weights and settings, without loading it."""

import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from vild.models.cache import cache_folder, hub_file
from vild.schemas.errors import VildError, suggest
from vild.schemas.fingerprints import file_checksum, fingerprint
from vild.schemas.records import Record, TeacherIdentity
from vild.schemas.table import read_record

CONFIG = "open_clip_config.json"
WEIGHTS = "open_clip_model.safetensors"


@dataclass(frozen=True)
class Teacher:
    name: str  # MODEL/TAG, or the absolute path of a folder
    weights: Path
    identity: TeacherIdentity

    @property
    def width(self) -> int:
        return self.identity.config["embed_dim"]

    @property
    def side(self) -> int:
        return self.identity.config["vision_cfg"].get("image_size", 224)

    @property
    def open_clip_name(self) -> str:
        return f"local-dir:{self.name}" if Path(self.name).is_absolute() else self.name.partition("/")[0]


class _Listing(Record):
    """What open_clip says of a pretrained model. Cached, as asking it takes seconds of imports."""

    repository: str
    config: dict[str, Any]
    mean: tuple[float, ...]
    std: tuple[float, ...]


def find_teacher(name: str) -> Teacher:
    """`name` is open_clip's MODEL/TAG, or a folder in open_clip's hub layout."""
    if (folder := Path(name).expanduser()).is_dir():
        name, weights, listing = str(folder.resolve()), folder.resolve() / WEIGHTS, _from_folder(folder)
    elif folder.is_absolute() or name.startswith("."):
        raise VildError(f"The teacher's folder {name} does not exist.")
    else:
        name = name if "/" in name else f"{name}/openai"
        cache, entry = cache_folder("teachers"), f"{fingerprint(name, version('open_clip_torch'))}.json"
        if (cached := read_record(cache, entry, _Listing)) is None:
            cached = _from_open_clip(name)
            cache.write(entry, cached.to_bytes())
        weights, listing = hub_file(cached.repository, WEIGHTS), cached
    if "vision_cfg" not in listing.config or "text_cfg" not in listing.config:
        raise VildError(f"{name} is not a pair of image and text encoders.")
    identity = TeacherIdentity(sha256=file_checksum(weights), **listing.model_dump(exclude={"repository"}))
    return Teacher(name, weights, identity)


def find_same_teacher(name: str, identity: TeacherIdentity) -> Teacher:
    teacher = find_teacher(name)
    if teacher.identity != identity:
        raise VildError(
            f"{name} is not the teacher that made these vectors: its weights or settings differ. "
            f"The weights' SHA-256 was {identity.sha256[:16]}."
        )
    return teacher


def _from_folder(folder: Path) -> _Listing:
    try:
        document = json.loads((folder / CONFIG).read_bytes())
        (folder / WEIGHTS).stat()
        preprocessing = document["preprocess_cfg"]
        return _Listing(
            repository="", config=document["model_cfg"], mean=preprocessing["mean"], std=preprocessing["std"]
        )
    except (OSError, KeyError, ValueError) as error:
        raise VildError(
            f"{folder} is not a teacher: it needs {WEIGHTS}, and {CONFIG} with model_cfg and "
            f"preprocess_cfg ({error})."
        ) from error


def _from_open_clip(name: str) -> _Listing:
    import open_clip

    model, _, tag = name.partition("/")
    pretrained = open_clip.get_pretrained_cfg(model, tag) if model in open_clip.list_models() else None
    if not pretrained or not pretrained.get("hf_hub"):
        known = ["/".join(pair) for pair in open_clip.list_pretrained() if "/".join(pair) != name]
        raise VildError(f"There is no teacher {name}. {suggest(name, known)}")
    config = open_clip.get_model_config(model)
    if pretrained.get("quick_gelu", False) != config.get("quick_gelu", False):
        right = model.removesuffix("-quickgelu") if config.get("quick_gelu") else f"{model}-quickgelu"
        raise VildError(
            f"The {tag} weights were trained with another activation than {model}. Use {right}/{tag}."
        )
    repository = pretrained["hf_hub"].rpartition("/")[0]
    return _Listing(repository=repository, config=config, mean=pretrained["mean"], std=pretrained["std"])
