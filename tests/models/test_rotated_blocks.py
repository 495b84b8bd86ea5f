from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from timm.layers import GELUTanh, QuickGELU, RmsNorm, SwiGLU
from timm.models.vision_transformer import Block

rotated_blocks = pytest.importorskip("vild.models.engines.rotated_blocks")


def make_blocks(**options):
    torch.manual_seed(0)
    blocks = torch.nn.Sequential(*(Block(96, 3, qkv_bias=True, **options) for _ in range(2)))
    for weight in blocks.requires_grad_(False).parameters():  # fresh biases and gains would hide a mistake
        weight += (0.3 if weight.ndim == 1 else 0.03) * torch.randn_like(weight)
    return blocks.eval()


def error(ours, blocks, x):
    """The worst token's, as a share of what the blocks add to it."""
    expected = blocks(x)
    return ((ours - expected).norm(dim=-1) / (expected - x).norm(dim=-1)).max()


@pytest.mark.parametrize("vnni", [True, False])
@pytest.mark.parametrize("options", [{"init_values": 0.5}, {"act_layer": GELUTanh, "mlp_ratio": 2.5}])
def test_any_number_of_tokens_agrees_with_timm(options, vnni, monkeypatch):
    monkeypatch.setattr(rotated_blocks, "_has_vnni", lambda: vnni)
    blocks = make_blocks(**options)
    ours = rotated_blocks.RotatedBlocks(blocks, batch_size=2)
    for tokens in (37, 1, 70):
        x = torch.randn(2, tokens, 96) + 0.5
        assert error(ours(x), blocks, x) < 0.07


def test_a_very_large_channel_is_not_clipped():
    blocks, x = make_blocks(), torch.randn(1, 40, 96)
    x[..., 5] = 10  # seven standard deviations after a layer norm
    assert error(rotated_blocks.RotatedBlocks(blocks)(x), blocks, x) < 0.07


def test_a_result_does_not_depend_on_other_calls_or_threads():
    ours = rotated_blocks.RotatedBlocks(make_blocks())
    inputs = [torch.randn(1, tokens, 96) for tokens in (9, 50, 21)]
    expected = [ours(x) for x in inputs]
    with ThreadPoolExecutor(3) as pool:
        assert all(map(torch.equal, pool.map(ours, inputs[::-1] * 5), expected[::-1] * 5))


@pytest.mark.parametrize(
    "options", [{"qk_norm": True}, {"act_layer": QuickGELU}, {"norm_layer": RmsNorm}, {"mlp_layer": SwiGLU}]
)
def test_other_blocks_are_refused(options):
    with pytest.raises(TypeError, match="plain"):
        rotated_blocks.RotatedBlocks(make_blocks(**options))
