"""The student's frozen trunk."""

import hashlib
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from itertools import pairwise
from threading import Lock
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn

from vild.models.boxes import bin_weights
from vild.models.devices import allows_bytes, default_device, fused_attention_is_slow, mixed_precision
from vild.models.hub import hub_file
from vild.models.images import DECODER_VERSION
from vild.schemas.errors import VildError, suggest
from vild.schemas.settings import TrunkSettings

FILTER = Image.Resampling.BICUBIC
COLOUR_SIDE = 4
COLOUR_CHANNELS = COLOUR_SIDE**2 * 3
_BUILDING = Lock()  # so that two threads' first images make one fast form


class Trunk(nn.Module):
    """A timm vision transformer that sees a whole image, without padding, as a grid of tokens."""

    def __init__(self, settings: TrunkSettings) -> None:
        super().__init__()
        self.settings = settings
        wanted = f"trunk.name={settings.name} is not a plain vision transformer of timm."
        try:
            self.vit = timm.create_model(settings.name, dynamic_img_size=True, num_classes=0)
        except (RuntimeError, TypeError):
            known = timm.list_models("vit_*", pretrained=True)
            raise VildError(f"{wanted} {suggest(settings.name, known)}") from None
        if not isinstance(self.vit, timm.models.VisionTransformer):
            raise VildError(wanted)
        if max(settings.blocks) > len(self.vit.blocks):
            raise VildError(f"trunk.blocks: {settings.name} has only {len(self.vit.blocks)} blocks.")
        self._indices = sorted({block - 1 for block in settings.blocks})
        self.vit.prune_intermediate_layers(self._indices)
        if fused_attention_is_slow(default_device()):
            for block in self.vit.blocks:
                block.attn.fused_attn = False
        self.patch = self.vit.patch_embed.patch_size[0]
        self.channels = self.vit.embed_dim * len(self._indices) + COLOUR_CHANNELS * settings.colours
        self.requires_grad_(False)

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own fast forms, as OpenVINO's cannot be pickled."""
        return {
            key: own for key, own in super().__getstate__().items() if key not in ("_halved", "_in_bytes")
        }

    def load_pretrained(self) -> None:
        if not (repository := self.vit.pretrained_cfg.get("hf_hub_id")):
            raise VildError(
                f"timm has no weights for {self.settings.name} on the hub. Choose another trunk.name."
            )
        weights = load_file(hub_file(repository, "model.safetensors"))
        self.vit.load_state_dict({key: weights[key] for key in self.vit.state_dict()})

    @cached_property
    def recipe(self) -> dict[str, object]:
        """All that decides the features."""
        digest = hashlib.sha256()
        for _, value in sorted(self.state_dict().items()):
            digest.update(value.cpu().contiguous().numpy().data)
        return self.settings.identity() | {"sha256": digest.hexdigest(), "decoder": DECODER_VERSION}

    @cached_property
    def _halved(self) -> Any:
        """The same with its linear layers in bfloat16, to which autocast would convert them at every call."""
        shared = {id(own): own for own in self.vit.parameters()}
        for layer in (own for own in self.vit.modules() if isinstance(own, nn.Linear)):
            shared |= {id(own): nn.Parameter(own.bfloat16(), False) for own in layer.parameters()}
        return deepcopy(self.vit, shared)

    @cached_property
    def _in_bytes(self) -> Any:
        """The same with 8-bit blocks, as one stand-in for each stretch that ends in an output."""
        from vild.models.engines.rotated_blocks import RotatedBlocks, is_plain

        if not all(map(is_plain, self.vit.blocks)):
            raise VildError(f"The blocks of {self.settings.name} have no 8-bit form. Give trunk.int8=false.")
        ends = pairwise([0, *(index + 1 for index in self._indices)])
        stretches = nn.Sequential(*(RotatedBlocks(self.vit.blocks[start:end]) for start, end in ends))
        return deepcopy(self.vit, {id(self.vit.blocks): stretches})

    def _network(self, device: torch.device) -> tuple[Any, Sequence[int]]:
        """The fastest form for the device, and which of its blocks give the features."""
        with _BUILDING:
            if self.settings.int8 and allows_bytes(device):
                return self._in_bytes, list(range(len(self._indices)))
            return self._halved if torch.is_autocast_enabled(device.type) else self.vit, self._indices

    def grid(self, height: int, width: int) -> tuple[int, int]:
        """Rows and columns of tokens. The image is stretched a little to fill them."""
        scale = self.settings.long_side / max(height, width) / self.patch
        return max(1, round(height * scale)), max(1, round(width * scale))

    @property
    def resizing(self) -> dict[str, object]:
        """What another program needs to do as `pixels` does."""
        return {"long_side": self.settings.long_side, "patch": self.patch, "filter": FILTER.name}

    def pixels(self, image: Image.Image) -> np.ndarray:
        """(H, W, 3) uint8, the input of `forward`."""
        rows, columns = self.grid(image.height, image.width)
        return np.array(image.resize((columns * self.patch, rows * self.patch), FILTER))

    @torch.no_grad()
    def forward(self, pixels: np.ndarray | Tensor) -> Tensor:
        """(rows, columns, C) float16, as the store keeps them, so that stored and fresh ones agree."""
        device = self.vit.pos_embed.device
        mean, std = (torch.tensor(self.vit.pretrained_cfg[key], device=device) for key in ("mean", "std"))
        image = (torch.as_tensor(pixels).to(device) / 255 - mean) / std
        with mixed_precision(device):
            vit, indices = self._network(device)
            maps = vit.forward_intermediates(
                image.permute(2, 0, 1)[None], indices=indices, norm=True, intermediates_only=True
            )
        maps = [features[0].permute(1, 2, 0) for features in maps]
        if self.settings.colours:
            maps.append(self._colours(image))
        return torch.cat(maps, dim=-1).half()

    def _colours(self, image: Tensor) -> Tensor:
        """(rows, columns, 4 * 4 * 3), the mean colour in each sixteenth of a patch."""
        whole = image.new_tensor([0, 0, self.patch, self.patch])
        down, across = bin_weights(whole, COLOUR_SIDE, self.patch, self.patch)
        patches = image.unflatten(1, (-1, self.patch)).unflatten(0, (-1, self.patch)).transpose(1, 2)
        return patches.flatten(2) @ torch.kron(torch.kron(down, across), torch.eye(3).to(image)).T
