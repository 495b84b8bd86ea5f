from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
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
    trunk = Trunk(TrunkSettings(name="test_vit", blocks=(2,), colours=False, int8=False))
    pixels, before = np.random.default_rng(0).integers(256, size=(32, 48, 3), dtype=np.uint8), trunk.recipe
    ours = trunk(pixels)
    trunk.__dict__["_halved"] = trunk.vit
    assert torch.equal(ours, trunk(pixels))
    del trunk.recipe
    assert trunk.recipe == before


def test_the_default_trunk_in_bytes_agrees_with_float32_on_a_photo_and_on_a_blank_page():
    """With its real weights, whose large channels are what makes 8 bits hard."""
    trunk = Trunk(TrunkSettings(colours=False)).eval()
    trunk.load_pretrained()
    photo, page = Image.open(PHOTO).crop((0, 0, 384, 250)), Image.new("RGB", (900, 600), "white")
    page.paste(photo.reduce(2), (300, 200))
    # Blank tokens amplify any rounding: bfloat16 alone takes them to 0.99.
    for image, least in ((photo, 0.995), (page, 0.98)):
        ours = trunk(pixels := trunk.pixels(image)).float()
        with only_float32():
            expected = trunk(pixels).float()
        for own, theirs in zip(ours.chunk(2, dim=-1), expected.chunk(2, dim=-1), strict=True):
            assert torch.cosine_similarity(own, theirs, dim=-1).mean() > least
    assert ("_in_bytes" in vars(trunk)) == allows_bytes(torch.device("cpu"))


def test_a_used_trunk_can_be_copied_and_saves_only_its_own_weights():
    trunk = Trunk(TrunkSettings(name="test_vit", blocks=(1, 3)))
    pixels = np.random.default_rng(0).integers(256, size=(32, 48, 3), dtype=np.uint8)
    before, features = set(trunk.state_dict()), trunk(pixels)
    assert torch.equal(deepcopy(trunk)(pixels), features)
    assert set(trunk.state_dict()) == before


@pytest.mark.parametrize(
    ("recipe", "given", "expected"),
    [
        ("lite", {}, True),
        ("lite", {"trunk.name": TrunkSettings().name, "trunk.long_side": 224}, True),
        ("lite", {"trunk.name": "test_vit"}, False),
        ("lite-small", {}, False),
        ("lite-small", {"trunk.int8": True}, True),
    ],
)
def test_only_the_default_trunk_is_in_bytes_unasked(recipe, given, expected):
    trunk = load_settings(recipe, given).trunk
    assert trunk.int8 is expected
    assert ("int8" in trunk.identity()) == expected
