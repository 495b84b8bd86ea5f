from pathlib import Path

import numpy as np
import torch
from PIL import Image

from vild.models.devices import allows_bytes, only_float32
from vild.models.trunk import Trunk
from vild.schemas.recipe_files import load_settings
from vild.schemas.settings import TrunkSettings

PHOTO = Path(__file__).parents[2] / "docs/astronaut.jpg"


@only_float32()
def test_features_are_timms_and_end_with_the_colours():
    trunk = Trunk(TrunkSettings(name="test_vit", blocks=(1, 3)))
    pixels, vit = np.random.default_rng(0).integers(256, size=(48, 80, 3), dtype=np.uint8), trunk.vit
    mean, std = (torch.tensor(vit.pretrained_cfg[key]) for key in ("mean", "std"))
    image = (torch.from_numpy(pixels) / 255 - mean) / std
    maps = vit.forward_intermediates(image.permute(2, 0, 1)[None], [0, 2], norm=True, intermediates_only=True)
    features, colours = trunk(pixels).cpu().float().tensor_split([-48], dim=-1)
    torch.testing.assert_close(features, torch.cat(maps, dim=1)[0].permute(1, 2, 0), atol=3e-3, rtol=0)
    # Patches have 16 pixels: the last sixteenth of the top row of the token in row 1 and column 4.
    torch.testing.assert_close(colours[1, 4, 9:12], image[16:20, 76:80].mean(dim=(0, 1)), atol=1e-3, rtol=0)


def test_halved_weights_give_what_autocast_does_and_are_not_saved():
    trunk = Trunk(TrunkSettings(name="test_vit", blocks=(2,), colours=False))
    pixels, before = np.random.default_rng(0).integers(256, size=(32, 48, 3), dtype=np.uint8), trunk.recipe
    ours = trunk(pixels)
    trunk.__dict__["_halved"] = trunk.vit
    assert torch.equal(ours, trunk(pixels))
    del trunk.recipe
    assert trunk.recipe == before


def test_a_recipes_trunk_in_bytes_agrees_with_float32_and_is_not_saved():
    """With its real weights, whose large channels are what makes 8 bits hard."""
    trunk = Trunk(load_settings("lite-small").trunk.but(long_side=224)).eval()
    trunk.load_pretrained()
    pixels, before = trunk.pixels(Image.open(PHOTO).crop((0, 0, 384, 250))), set(trunk.state_dict())
    ours = trunk(pixels).float()
    with only_float32():
        expected = trunk(pixels).float()
    for own, theirs in zip(ours.chunk(2, dim=-1), expected.chunk(2, dim=-1), strict=True):
        assert torch.cosine_similarity(own, theirs, dim=-1).mean() > 0.995
    assert ("_in_bytes" in vars(trunk)) == allows_bytes(torch.device("cpu"))
    assert set(trunk.state_dict()) == before
