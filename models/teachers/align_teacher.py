"""ALIGN, an EfficientNet and a BERT, as transformers saves it."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vild.models.cache import weights_checksum
from vild.models.teachers.interface import Teacher, TextEncoder, refuse_long
from vild.models.teachers.weights import load_part, read_number, without_noise
from vild.schemas.errors import VildError
from vild.schemas.fingerprints import file_checksum, fingerprint
from vild.schemas.records import TeacherIdentity

if TYPE_CHECKING:
    from torch import Tensor, nn

CONFIG = "config.json"
WEIGHTS = "model.safetensors"


@dataclass(frozen=True)
class AlignTeacher(Teacher):
    folder: Path  # of the configuration and the tokenizer

    @cached_property
    def temperature(self) -> float:
        return without_noise(read_number(self.weights, "temperature"))

    def image_tower(self) -> nn.Module:
        from transformers import AlignConfig, AlignVisionModel

        tower = AlignVisionModel(AlignConfig.from_pretrained(self.folder).vision_config)
        tower.register_forward_hook(lambda _tower, _pixels, output: output.pooler_output)
        return load_part(tower, self.weights, "vision_model.")

    def text_encoder(self) -> TextEncoder:
        from torch import nn
        from transformers import AlignConfig, AlignTextModel, BertTokenizer

        from vild.models.devices import default_device

        config, device = AlignConfig.from_pretrained(self.folder).text_config, default_device()
        bert = load_part(AlignTextModel(config, add_pooling_layer=False), self.weights, "text_model.")
        projection = load_part(nn.Linear(config.hidden_size, self.width), self.weights, "text_projection.")
        bert, projection = bert.to(device), projection.to(device)
        tokenizer = BertTokenizer.from_pretrained(self.folder)
        most = min(tokenizer.model_max_length, config.max_position_embeddings)

        def encode(prompts: list[str]) -> Tensor:
            refuse_long(prompts, lambda prompt: len(tokenizer.encode(prompt, verbose=False)), most)
            tokens = tokenizer(prompts, padding=True, return_tensors="pt").to(device)
            return projection(bert(**tokens).last_hidden_state[:, 0])

        return encode


def from_files(name: str, folder: Path, weights: Path) -> Teacher:
    from transformers import AlignConfig, EfficientNetImageProcessor

    # Without either file, transformers makes a tokenizer that knows no word.
    vocabulary = [path for path in (folder / "tokenizer.json", folder / "vocab.txt") if path.exists()]
    if not vocabulary or not any(folder.glob("*processor_config.json")):
        raise VildError(f"{name} lacks a tokenizer or an image processor. Save the AlignProcessor there too.")
    processor = EfficientNetImageProcessor.from_pretrained(folder)
    size = processor.crop_size if processor.do_center_crop else processor.size
    saved = json.loads((folder / CONFIG).read_bytes())
    config = {
        "embed_dim": AlignConfig.from_pretrained(folder).projection_dim,
        "image_size": size["height"],
        # From the file and not from AlignConfig, whose fields change with transformers' version.
        "align": fingerprint(saved.get("text_config"), saved.get("vision_config")),
        "vocabulary": file_checksum(vocabulary[0]),
    }
    mean, std = _mean_and_std(processor)
    identity = TeacherIdentity(sha256=weights_checksum(weights), config=config, mean=mean, std=std)
    return AlignTeacher(name, weights, identity, size["height"], folder)


def is_align(folder: Path) -> bool:
    try:
        document = json.loads((folder / CONFIG).read_bytes())
    except (FileNotFoundError, ValueError):
        return False
    return isinstance(document, dict) and document.get("model_type") == "align"


def _mean_and_std(processor: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The processor's steps, each of them optional, as one (pixel / 255 - mean) / std."""
    ends = np.array([[0.0] * 3, [255.0] * 3])  # black and white
    if processor.do_rescale:
        ends = ends * processor.rescale_factor - processor.rescale_offset
    if processor.do_normalize:
        ends = (ends - processor.image_mean) / processor.image_std
    if processor.include_top:
        ends = ends / processor.image_std
    std = 1 / (ends[1] - ends[0])
    return tuple((-ends[0] * std).tolist()), tuple(std.tolist())
