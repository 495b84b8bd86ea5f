"""A plain ViT of open_clip with fewer passes over a GPU's memory."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear, scaled_dot_product_attention, silu

from vild.models.teacher import Teacher

QUICK_GELU = 1.702  # x * sigmoid(1.702 x) is silu(1.702 x) / 1.702


class LeanVit(nn.Module):
    """Bytes go in, patches are one matrix product, and the last block's MLP sees only the class token."""

    tower: Any
    kernel: Tensor
    shift: Tensor

    @torch.no_grad()
    def __init__(self, teacher: Teacher, dtype: torch.dtype) -> None:
        super().__init__()
        self.tower = cast(Any, teacher.image_tower())
        self._quick = teacher.identity.config.get("quick_gelu", False)
        mean, std = map(torch.tensor, (teacher.identity.mean, teacher.identity.std))
        # Rounded before the shift is worked out, so that the two cancel exactly on a mean pixel.
        kernel = (self.tower.conv1.weight.permute(0, 2, 3, 1) / std).to(dtype).float()
        self.register_buffer("kernel", kernel.flatten(1).T)
        self.register_buffer("shift", -(kernel * mean).sum(dim=(1, 2, 3)))
        for block in self.tower.transformer.resblocks if self._quick else ():
            block.mlp.c_fc.weight *= QUICK_GELU
            block.mlp.c_fc.bias *= QUICK_GELU
            block.mlp.c_proj.weight /= QUICK_GELU
        self._block: Callable[..., Tensor] = _block
        self.to(dtype)

    def forward(self, crops: Tensor) -> Tensor:
        """(N, side, side, 3) uint8 to (N, D)."""
        tower, count = self.tower, len(crops)
        patch, grid = tower.patch_size[0], tower.grid_size[0]
        tiles = crops.view(count, grid, patch, grid, 3 * patch).transpose(2, 3)
        tiles = tiles.to(self.kernel.dtype, memory_format=torch.contiguous_format).view(count * grid**2, -1)
        x = torch.addmm(self.shift, tiles, self.kernel, alpha=1 / 255).view(count, grid**2, -1)
        x = torch.cat([tower.class_embedding.expand(count, 1, -1), x], dim=1)
        x = tower.ln_pre(x.add_(tower.positional_embedding))
        *blocks, last = tower.transformer.resblocks
        for block in blocks:
            x = self._block(block, x, self._quick, False)
        return tower.ln_post(_block(last, x, self._quick, True)[:, 0]) @ tower.proj

    def compile_blocks(self) -> None:
        """One graph serves all but the last, so that this takes seconds."""
        self._block = torch.compile(_block, dynamic=False, fullgraph=True)


def _block(block: Any, x: Tensor, quick: bool, only_class_token: bool) -> Tensor:
    attention = block.attn
    joined = linear(block.ln_1(x), attention.in_proj_weight, attention.in_proj_bias)
    queries, keys, values = joined.unflatten(-1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    if only_class_token:
        x, queries = x[:, :1], queries[:, :, :1]
    mixed = scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
    x = attention.out_proj(mixed).add_(x)
    hidden = block.mlp.c_fc(block.ln_2(x))
    return block.mlp.c_proj(silu(hidden, inplace=True) if quick else gelu(hidden)).add_(x)
