import math

import numpy as np
import pytest
import torch
from timm.layers import Attention

from vild.models.devices import only_float32
from vild.models.trunk import Trunk
from vild.models.window_attention import WindowAttention, pattern
from vild.schemas.settings import TrunkSettings


def plain_mask(rows, columns, prefix, block):
    """The log of what each key counts for with each query, a pair at a time."""
    cells = [(y, x) for y in range(rows) for x in range(columns)]
    mask = np.zeros((prefix + len(cells),) * 2, np.float32)
    for i, (y, x) in enumerate(cells):
        for j, (v, u) in enumerate(cells):
            if not (-1 <= v - y // 12 * 12 <= 12 and -1 <= u - x // 12 * 12 <= 12):
                on_lattice = (v % 3, u % 3) == (block % 3, block // 3 % 3)
                mask[prefix + i, prefix + j] = math.log(9) if on_lattice else -math.inf
    return torch.from_numpy(mask)


@pytest.mark.parametrize(
    ("rows", "columns", "prefix", "block"), [(14, 26, 1, 5), (25, 2, 5, 7), (1, 1, 0, 2)]
)
@torch.no_grad()
def test_window_attention_is_timms_under_a_mask(rows, columns, prefix, block):
    torch.manual_seed(0)
    full, x = Attention(8, num_heads=2, qkv_bias=True), 3 * torch.randn(1, prefix + rows * columns, 8)
    ours = WindowAttention(full)(x, pattern(rows, columns, prefix, block, x.device))
    torch.testing.assert_close(ours, full(x, attn_mask=plain_mask(rows, columns, prefix, block)))


@pytest.mark.parametrize("attention", ["full", "windows"])
@only_float32()
def test_an_image_of_one_window_gets_timms_features_and_its_colours(attention):
    trunks = [
        Trunk(TrunkSettings(name="test_vit", blocks=(1, 3), attention=own)) for own in (attention, "full")
    ]
    trunks[0].load_state_dict(trunks[1].state_dict())
    pixels, vit = np.random.default_rng(0).integers(256, size=(48, 80, 3), dtype=np.uint8), trunks[1].vit
    mean, std = (torch.tensor(vit.pretrained_cfg[key]) for key in ("mean", "std"))
    image = (torch.from_numpy(pixels) / 255 - mean) / std
    maps = vit.forward_intermediates(image.permute(2, 0, 1)[None], [0, 2], norm=True, intermediates_only=True)
    features, colours = trunks[0](pixels).cpu().float().tensor_split([-48], dim=-1)
    torch.testing.assert_close(features, torch.cat(maps, dim=1)[0].permute(1, 2, 0), atol=3e-3, rtol=0)
    # Patches have 16 pixels: the last sixteenth of the top row of the token in row 1 and column 4.
    torch.testing.assert_close(colours[1, 4, 9:12], image[16:20, 76:80].mean(dim=(0, 1)), atol=1e-3, rtol=0)
