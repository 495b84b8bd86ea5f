"""The two encoders of an open_clip teacher, as open_clip builds them. Each loads without the other."""

from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.model import _build_text_tower, _build_vision_tower, _pooled_image_features
from open_clip.tokenizer import DEFAULT_CONTEXT_LENGTH, HFTokenizer, SimpleTokenizer
from torch import Tensor, nn

from vild.models.devices import default_device, mixed_precision
from vild.models.hub import hub_file, hub_folder
from vild.models.prompt_trees import encode_as_trees
from vild.models.teachers.interface import Teacher, TextEncoder, refuse_long
from vild.models.teachers.weights import load_part, number_formats
from vild.schemas.errors import VildError


def image_tower(teacher: Teacher) -> nn.Module:
    config = teacher.identity.config
    vision = config["vision_cfg"] | {"timm_model_pretrained": False}
    tower = _build_vision_tower(teacher.width, vision, config.get("quick_gelu", False))
    return _load(tower, teacher, "visual.")


def text_tower(teacher: Teacher) -> nn.Module:
    config = teacher.identity.config
    text = config["text_cfg"] | {"hf_model_pretrained": False}
    if (model := text.get("hf_model_name")) and not Path(model).is_dir():
        text["hf_model_name"] = str(hub_file(model, "config.json").parent)
    tower = _build_text_tower(teacher.width, text, config.get("quick_gelu", False))
    # Not config["custom_text"]: some models nest the tower without it, and some weights do not with it.
    nested = any(key.startswith("text.") for key in number_formats(teacher.weights))
    return _load(tower, teacher, "text." if nested else "")


def _load(tower: nn.Module, teacher: Teacher, prefix: str) -> nn.Module:
    # Some towers, such as both of CoCa's, return their tokens beside the vector.
    tower.register_forward_hook(lambda _tower, _inputs, output: _pooled_image_features(output))
    return load_part(tower, teacher.weights, prefix)


def text_encoder(teacher: Teacher) -> TextEncoder:
    device, tokenizer = default_device(), _tokenizer(teacher)
    tower = text_tower(teacher).to(device)
    causal = (
        getattr(tower, "attn_mask", None) is not None
        and getattr(tower, "pool_type", None) == "argmax"
        and tower.cls_emb is None
    )

    def encode(prompts: list[str]) -> Tensor:
        tokens = tokenizer(prompts)
        # A prompt that was cut fills its row, so that the last two tokens are not the same padding.
        full = [prompts[row] for row in (tokens[:, -1] != tokens[:, -2]).nonzero()[:, 0].tolist()]
        refuse_long(
            full if causal else prompts,
            lambda text: len(tokenizer.encode(text, add_special_tokens=True)),
            tokenizer.context_length,
        )
        with mixed_precision(device):
            if causal:
                return encode_as_trees(tower, tokens)
            return torch.cat([tower(own.to(device)) for own in tokens.split(64)])

    return encode


def _tokenizer(teacher: Teacher) -> Any:
    """For a model of the hub, `open_clip.get_tokenizer` would call the network at every start."""
    text = teacher.identity.config["text_cfg"]
    if Path(teacher.name).is_absolute():
        if text.get("hf_tokenizer_name") and not any(Path(teacher.name).glob("tokenizer*.json")):
            raise VildError(f"{teacher.name} lacks its tokenizer. Save {text['hf_tokenizer_name']}'s there.")
        return open_clip.get_tokenizer(f"local-dir:{teacher.name}")
    if text.get("tokenizer_type"):
        raise VildError(
            f"Download {teacher.name} with its {text['tokenizer_type']} files, and name the folder."
        )
    options = {"context_length": text.get("context_length", DEFAULT_CONTEXT_LENGTH)}
    options |= text.get("tokenizer_kwargs") or {}
    if repository := text.get("hf_tokenizer_name"):
        options |= {"tokenizer_mode": text.get("tokenizer_mode"), "trust_remote_code": False}
        return HFTokenizer(str(hub_folder(repository)), **options)
    return SimpleTokenizer(**options)
