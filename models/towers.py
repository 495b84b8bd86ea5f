"""The teacher's two encoders as open_clip builds them. Each loads without the other."""

from open_clip.model import _build_text_tower, _build_vision_tower
from safetensors import safe_open
from torch import nn

from vild.models.teacher import Teacher
from vild.schemas.errors import VildError, listing


def image_tower(teacher: Teacher) -> nn.Module:
    config = teacher.identity.config
    tower = _build_vision_tower(teacher.width, config["vision_cfg"], config.get("quick_gelu", False))
    return _load(tower, teacher, "visual.")


def text_tower(teacher: Teacher) -> nn.Module:
    config = teacher.identity.config
    tower = _build_text_tower(teacher.width, config["text_cfg"], config.get("quick_gelu", False))
    return _load(tower, teacher, "text." if config.get("custom_text") else "")


def _load(tower: nn.Module, teacher: Teacher, prefix: str) -> nn.Module:
    with safe_open(teacher.weights, "pt") as file:
        state = tower.state_dict()
        if missing := {prefix + key for key in state} - set(file.keys()):
            raise VildError(f"The weights of {teacher.name} lack {listing(sorted(missing), 3)}.")
        for key, value in state.items():
            value.copy_(file.get_tensor(prefix + key))
    return tower.eval().requires_grad_(False)
