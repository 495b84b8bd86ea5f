"""The teacher's own image encoder, on a CPU or a GPU."""

from contextlib import suppress
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from vild.models.crops import Cuts
from vild.models.device_crops import cut_on_device
from vild.models.devices import has_bfloat16
from vild.models.engines.engine import Engine
from vild.models.engines.lean_vit import LeanVit
from vild.models.images import plain_jpeg_size
from vild.models.teacher import Teacher


class Autocast(nn.Module):
    """Any teacher's image tower, on (N, side, side, 3) uint8."""

    mean: Tensor
    std: Tensor

    def __init__(self, teacher: Teacher, dtype: torch.dtype) -> None:
        super().__init__()
        self.tower, self._dtype = teacher.image_tower(), dtype
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(getattr(teacher.identity, name)).view(3, 1, 1))

    def forward(self, crops: Tensor) -> Tensor:
        with torch.autocast(crops.device.type, self._dtype, enabled=self._dtype != torch.float32):
            return self.tower((crops.permute(0, 3, 1, 2) - self.mean) / self.std)


class TorchEngine(Engine):
    """Crops come from Pillow. In float32 this is the reference for every other engine."""

    streams = 1  # torch spreads one batch over the cores

    def __init__(
        self, teacher: Teacher, device: torch.device, dtype: torch.dtype, lean: bool = False
    ) -> None:
        super().__init__(teacher.side, teacher.width)
        self.batch_size = 256 if device.type == "cuda" else 32
        self._device, self._dtype = device, dtype
        self._encoder = (LeanVit if lean else Autocast)(teacher, dtype).to(device)

    def warm_up(self) -> None:
        if self._device.type == "cuda":
            self.encode(
                [0], lambda _: Cuts(Image.new("RGB", (8, 8)), np.tile([0, 0, 8, 8], (self.batch_size, 1)))
            )

    def _forward(self, crops: np.ndarray | Tensor) -> np.ndarray:
        return self._encoder(torch.as_tensor(crops).to(self._device)).float().cpu().numpy()

    @torch.no_grad()
    def run(self, crops: np.ndarray | Tensor) -> np.ndarray:
        # cuDNN would otherwise convolve float32 with a 10-bit mantissa.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return self._forward(crops)


class DeviceEngine(TorchEngine):
    """Uploads each image once and crops it on the GPU."""

    streams = 2  # one batch is queued while the other runs

    def __init__(
        self, teacher: Teacher, device: torch.device, dtype: torch.dtype, lean: bool = False
    ) -> None:
        super().__init__(teacher, device, dtype, lean)
        self.batch_size = 1024 if lean else 512

    def split(self, cuts: Cuts) -> list[Cuts]:
        return [cuts]

    def cut(self, cuts: Cuts) -> Tensor:
        image = cuts.image if isinstance(cuts.image, Tensor) else self._upload(np.array(cuts.image))
        return cut_on_device(image, self._upload(cuts.windows.astype(np.float32)), self.side, self._dtype)

    def _upload(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        # From pageable memory, a copy would wait for all queued work.
        return (tensor.pin_memory() if self._device.type == "cuda" else tensor).to(
            self._device, non_blocking=True
        )

    def join(self, parts: list[Tensor]) -> Tensor:
        return torch.cat([torch.as_tensor(part, device=self._device) for part in parts])

    @torch.no_grad()
    def run(self, crops: np.ndarray | Tensor) -> np.ndarray:
        return self._forward(crops)


class CompiledEngine(DeviceEngine):
    """The lean ViT with its blocks compiled, for batches of one size."""

    fixed_batch = True

    def __init__(self, teacher: Teacher, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(teacher, device, dtype, lean=True)
        cast(LeanVit, self._encoder).compile_blocks()


class DecodingEngine(CompiledEngine):
    """Decodes upright colour JPEGs on the GPU as well. Pillow decides about every other file."""

    def __init__(self, teacher: Teacher, device: torch.device, dtype: torch.dtype) -> None:
        from torchcodec.decoders import decode_jpeg

        super().__init__(teacher, device, dtype)
        self._decode_jpeg = partial(decode_jpeg, device=device)

    def decode(self, data: bytes) -> Image.Image | Tensor:
        if size := plain_jpeg_size(data):
            with suppress(RuntimeError):  # a kind of JPEG that nvJPEG lacks
                image = self._decode_jpeg(torch.frombuffer(bytearray(data), dtype=torch.uint8))
                if image.shape[1:] == size:
                    return image.permute(1, 2, 0)
        return super().decode(data)


class RotatedEngine(TorchEngine):
    """A vision transformer of timm on a CPU, with its blocks in 8 bits."""

    fixed_batch = True

    def __init__(self, teacher: Teacher) -> None:
        from vild.models.engines.rotated_blocks import RotatedBlocks

        super().__init__(
            teacher, cpu := torch.device("cpu"), torch.bfloat16 if has_bfloat16(cpu) else torch.float32
        )
        self.batch_size, trunk = 8, cast(Any, self._encoder).tower.trunk
        trunk.blocks = RotatedBlocks(trunk.blocks, self.batch_size)
