"""Pillow's crop and bicubic resize as two matrix products, for a GPU."""

import torch
from torch import Tensor

# Elements that one chunk's intermediate result may have.
CHUNK_ELEMENTS = 2**28


def resampling_matrices(starts: Tensor, ends: Tensor, length: int, side: int) -> Tensor:
    """(N, side, length) weights that stretch each span of a line of pixels to `side`, antialiased."""
    starts, ends = starts[:, None, None], ends[:, None, None]
    scale = (ends - starts) / side
    centres = starts + (torch.arange(side, device=starts.device)[:, None] + 0.5) * scale
    pixels = torch.arange(length, device=starts.device) + 0.5
    x = ((pixels - centres) / scale.clamp(min=1)).abs().clamp(max=2)
    # Keys' cubic with a = -0.5, as in Pillow.
    weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2)
    weights = weights * ((pixels > starts) & (pixels < ends))
    return weights / weights.sum(dim=-1, keepdim=True)


def cut_on_device(image: Tensor, windows: Tensor, side: int, dtype: torch.dtype) -> Tensor:
    """Cut windows as `crops.cut` does, to within two grey levels.

    Edges that overshoot black or white can differ more: they are clipped between the two passes, and
    Pillow 13 takes the vertical pass first for tall windows.

    Args:
        image: (H, W, 3) uint8.
        windows: (N, 4) float32 whole pixels, on the image's device.
    Returns:
        (N, side, side, 3) uint8.
    """
    height, width, _ = image.shape
    # Centred, because float16 is twice as fine below 128.
    lines = (image.permute(0, 2, 1).to(dtype, memory_format=torch.contiguous_format) - 128).view(-1, width)
    crops = []
    for chunk in windows.split(max(1, CHUNK_ELEMENTS // (side * max(3 * height, width)))):
        across = resampling_matrices(chunk[:, 0], chunk[:, 2], width, side).to(dtype)
        down = resampling_matrices(chunk[:, 1], chunk[:, 3], height, side).to(dtype)
        # Pillow rounds to bytes between its two passes.
        narrow = (across.view(-1, width) @ lines.T).round_().clamp_(-128, 127).view(-1, side, height, 3)
        square = down @ narrow.transpose(1, 2).reshape(-1, height, side * 3)
        crops.append((square.round_().clamp_(-128, 127) + 128).to(torch.uint8).view(-1, side, side, 3))
    return torch.cat(crops)
