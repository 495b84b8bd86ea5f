"""Finding an open_clip model's weights and settings, without importing torch."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vild.models.cache import cache_folder, weights_checksum
from vild.models.hub import hub_file
from vild.models.teachers.interface import Teacher, TextEncoder
from vild.models.teachers.weights import NO_PICKLE, read_number, without_noise
from vild.schemas.errors import VildError, suggest
from vild.schemas.fingerprints import fingerprint
from vild.schemas.records import Record, TeacherIdentity
from vild.schemas.table import read_record

if TYPE_CHECKING:
    from torch import nn

CONFIG = "open_clip_config.json"
WEIGHTS = "open_clip_model.safetensors"


@dataclass(frozen=True)
class OpenClipTeacher(Teacher):
    @cached_property
    def temperature(self) -> float:
        return without_noise(math.exp(-read_number(self.weights, "logit_scale")))

    def image_tower(self) -> nn.Module:
        from vild.models.towers import image_tower

        return image_tower(self)

    def text_encoder(self) -> TextEncoder:
        from vild.models.towers import text_encoder

        return text_encoder(self)


class _Listing(Record):
    """What open_clip says of a pretrained model. Cached, as asking it takes seconds of imports."""

    repository: str
    config: dict[str, Any]
    mean: tuple[float, ...]
    std: tuple[float, ...]


def from_catalogue(name: str) -> Teacher:
    """`name` is MODEL/TAG."""
    cache, entry = cache_folder("teachers"), f"{fingerprint(name, version('open_clip_torch'))}.json"
    if (listing := read_record(cache, entry, _Listing)) is None:
        listing = _ask_open_clip(name)
        cache.write(entry, listing.to_bytes())
    return _teacher(name, listing, hub_file(listing.repository, WEIGHTS, NO_PICKLE))


def from_files(name: str, folder: Path, weights: Path) -> Teacher:
    try:
        document = json.loads((folder / CONFIG).read_bytes())
        preprocessing = document["preprocess_cfg"]
        listing = _Listing(
            repository="", config=document["model_cfg"], mean=preprocessing["mean"], std=preprocessing["std"]
        )
    except (KeyError, TypeError, ValueError) as error:
        raise VildError(
            f"{name} is not a teacher: its {CONFIG} needs model_cfg, and preprocess_cfg with mean and std "
            f"({error})."
        ) from error
    _require_two_towers(name, listing.config)
    return _teacher(name, listing, weights)


def _teacher(name: str, listing: _Listing, weights: Path) -> Teacher:
    size = listing.config["vision_cfg"].get("image_size", 224)
    height, width = (size, size) if isinstance(size, int) else size
    if height != width:
        raise VildError(f"{name} takes images of {height} x {width}. Choose a teacher of square ones.")
    identity = TeacherIdentity(sha256=weights_checksum(weights), **listing.model_dump(exclude={"repository"}))
    return OpenClipTeacher(name, weights, identity, height)


def _require_two_towers(name: str, config: dict[str, Any]) -> None:
    # MaMMUT's text side is a caption decoder, which its first configurations list as text_cfg.
    if not {"embed_dim", "vision_cfg", "text_cfg"} <= set(config) or "cross_attn_ratio" in config["text_cfg"]:
        raise VildError(f"{name} is not a pair of image and text encoders. Choose another teacher.")


def _ask_open_clip(name: str) -> _Listing:
    import open_clip

    model, _, tag = name.partition("/")
    pretrained = open_clip.get_pretrained_cfg(model, tag) if model in open_clip.list_models() else None
    if not pretrained or not pretrained.get("hf_hub"):
        known = ["/".join(pair) for pair in open_clip.list_pretrained() if "/".join(pair) != name]
        raise VildError(
            f"There is no teacher {name}. {suggest(name, known)} A model of the hub is hf-hub:ORG/REPO."
        )
    config = open_clip.get_model_config(model)
    _require_two_towers(name, config)
    right = model.removesuffix("-quickgelu") if config.get("quick_gelu") else f"{model}-quickgelu"
    # roberta-ViT-B-32 has QuickGELU under that name, and no other form.
    if pretrained.get("quick_gelu", False) != config.get("quick_gelu", False) and right != model:
        raise VildError(
            f"The {tag} weights were trained with another activation than {model}. Use {right}/{tag}."
        )
    repository = pretrained["hf_hub"].rpartition("/")[0]
    return _Listing(repository=repository, config=config, mean=pretrained["mean"], std=pretrained["std"])
