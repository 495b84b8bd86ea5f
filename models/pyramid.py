"""Mask R-CNN's view of an image: a timm backbone under a feature pyramid."""

import math
from typing import Any, Self

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad
from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelMaxPool

from vild.models.hub import hub_file
from vild.models.layers import NORM_EPSILON, batch_norm, norms
from vild.schemas.errors import VildError, suggest
from vild.schemas.settings import RcnnSettings

STRIDES = (4, 8, 16, 32)
FILTER = Image.Resampling.BILINEAR


class Pixels(nn.Module):
    """Stands where `lite` has its frozen trunk: it only resizes and normalises."""

    mean: Tensor
    std: Tensor

    def __init__(self, settings: RcnnSettings) -> None:
        super().__init__()
        self._side = settings.image_size
        for key in ("mean", "std"):
            self.register_buffer(key, 255 * torch.tensor(getattr(_published(settings.backbone), key)))

    @property
    def resizing(self) -> dict[str, object]:
        """What another program needs to do as `pixels` does."""
        return {"long_side": self._side, "patch": 1, "filter": FILTER.name}

    def pixels(self, image: Image.Image) -> np.ndarray:
        size = [max(1, round(side * self._side / max(image.size))) for side in image.size]
        return np.array(image.resize(size, FILTER))

    def forward(self, pixels: np.ndarray | Tensor) -> Tensor:
        """(H, W, 3) uint8 to float32."""
        return (torch.as_tensor(pixels).to(self.mean.device) - self.mean) / self.std


class Pyramid(nn.Module):
    def __init__(self, settings: RcnnSettings) -> None:
        super().__init__()
        self.settings = settings
        self.backbone = _backbone(settings)
        if not settings.pretrained:
            for norm in norms(self.backbone):
                norm.eps = NORM_EPSILON
        # For each stride, the deepest of the nearest maps. A plain ViT's last map serves all four.
        info = self.backbone.feature_info
        octaves = list(enumerate(map(math.log2, info.reduction())))
        self._picks = [max(octaves, key=lambda o: (-abs(o[1] - math.log2(s)), o[0]))[0] for s in STRIDES]
        channels = [info.channels()[pick] for pick in self._picks]
        self.fpn = FeaturePyramidNetwork(channels, settings.pyramid_channels, LastLevelMaxPool(), batch_norm)

    def load_pretrained(self) -> None:
        if not (repository := _published(self.settings.backbone).hf_hub_id):
            raise VildError(f"timm has no weights for {self.settings.backbone} on the hub. Choose another.")
        file = {"file": str(hub_file(repository, "model.safetensors"))}
        loaded = _backbone(self.settings, pretrained=True, pretrained_cfg_overlay=file)
        self.backbone.load_state_dict(loaded.state_dict())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in norms(self.backbone) if self.settings.frozen_norms else ():
            norm.eval()
        return self

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """(B, H, W, 3), padded here to a square, to P2 ... P6 in float32."""
        side = self.settings.image_size
        square = pad(pixels, (0, 0, 0, side - pixels.shape[2], 0, side - pixels.shape[1]))
        outputs, maps = self.backbone(square.permute(0, 3, 1, 2)), {}
        for pick, stride in zip(self._picks, STRIDES, strict=True):
            own, size = outputs[pick], (side // stride,) * 2
            if getattr(self.backbone, "output_fmt", None) == "NHWC":
                own = own.permute(0, 3, 1, 2)
            maps[str(stride)] = own if own.shape[2:] == size else interpolate(own, size, mode="bilinear")
        return [
            level.to(torch.float32, memory_format=torch.contiguous_format)  # as RoIAlign needs them
            for level in self.fpn(maps).values()
        ]


def _published(name: str) -> Any:
    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # a tag that the model does not have
        config = None
    if config is None:
        known = timm.list_models(include_tags=True, pretrained=True)
        raise VildError(f"rcnn.backbone: timm has no model {name}. {suggest(name, known)}")
    return config


def _backbone(settings: RcnnSettings, **options: Any) -> Any:
    if _published(settings.backbone).fixed_input_size:
        options["img_size"] = settings.image_size
    try:
        return timm.create_model(settings.backbone, features_only=True, **options)
    except (AssertionError, AttributeError, RuntimeError, TypeError) as error:
        raise VildError(
            f"rcnn.backbone: timm gives no feature maps of {settings.backbone}: {error}"
        ) from error
