"""Small random teachers of each architecture, against open_clip and transformers."""

import json
import os
import shutil
import time
from hashlib import sha256
from pathlib import Path

import numpy as np
import open_clip
import pytest
import tiny
import torch
import transformers
from open_clip.push_to_hf_hub import save_for_hf
from safetensors.torch import load_file, save_file
from stock import load_model, stock_crop, stock_loop

from vild.models import cache
from vild.models.crops import Cuts, crop_windows, cut, ensemble
from vild.models.engines.catalogue import build_engine, candidates, family
from vild.models.teacher import find_same_teacher, find_teacher
from vild.models.vocabulary import class_vectors
from vild.schemas.errors import VildError
from vild.schemas.records import Category

IMAGE = tiny.photo(0)[0]
BOXES = np.float32([[3, 5, 70, 40], [80, 10, 150, 90], [20, 50, 60, 95]])
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "my", "old", "owl", "cat"]
TEMPLATES = ["{}", "my old {}"]
WEIGHTS = "open_clip_model.safetensors"

VIT = {"image_size": 32, "layers": 1, "width": 32, "head_width": 16, "patch_size": 8}
TEXT = {"context_length": 12, "width": 16, "heads": 2, "layers": 1}
BERT = {"vocab_size": 9, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
BERT |= {"intermediate_size": 16, "max_position_embeddings": 12}
ARCHITECTURES = {
    "resnet": {"vision_cfg": {"image_size": 64, "layers": [1, 2, 1, 1], "width": 4, "patch_size": 8}},
    "siglip": {
        "embed_dim": 64,
        "custom_text": True,
        "init_logit_bias": -10,
        "vision_cfg": {"image_size": 48, "timm_model_name": "test_vit", "timm_pool": "map"}
        | {"timm_proj": "none"},
        "text_cfg": TEXT
        | {"vocab_size": 9, "hf_tokenizer_name": "lab/bert", "tokenizer_kwargs": {"clean": "canonicalize"}}
        | {"no_causal_mask": True, "pool_type": "last", "proj_bias": True},
    },
    "coca": {
        "custom_text": True,
        "vision_cfg": VIT | {"attentional_pool": True, "attn_pooler_heads": 2, "output_tokens": True},
        "text_cfg": TEXT | {"embed_cls": True, "output_tokens": True},
        "multimodal_cfg": TEXT,
    },
    "convnext-bert": {
        "vision_cfg": {"image_size": [64, 64], "timm_model_name": "test_convnext", "timm_pool": ""}
        | {"timm_model_pretrained": True},
        "text_cfg": {"context_length": 12, "hf_model_name": "lab/bert", "hf_tokenizer_name": "lab/bert"},
    },
}


pytestmark = pytest.mark.usefixtures("hub")


def bert_tokenizer():
    return transformers.BertTokenizer(vocab={word: number for number, word in enumerate(WORDS)})


def shake(model):
    """Fresh biases, gains and running means would hide a tensor that was not loaded."""
    torch.manual_seed(0)
    for value in model.state_dict().values():
        if value.is_floating_point():
            value += 0.1 * torch.randn_like(value)
    return model.eval()


def make_open_clip(architecture):
    """Writes lab/model as the docs convert a .bin file, and returns open_clip's model and tokenizer."""
    config = {"embed_dim": 16, "text_cfg": TEXT} | ARCHITECTURES[architecture]
    for folder in ("lab/bert", "lab/model"):
        bert_tokenizer().save_pretrained(folder)
    transformers.BertConfig(**BERT).save_pretrained("lab/bert")
    document = {"model_cfg": config, "preprocess_cfg": {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.25]}}
    Path("lab/model/open_clip_config.json").write_text(json.dumps(document))
    model = shake(open_clip.create_model("local-dir:lab/model", pretrained_text=False))
    for layer in model.modules() if architecture == "resnet" else ():
        if isinstance(layer, torch.nn.Conv2d):  # or the pixels fade away before the last layer
            torch.nn.init.kaiming_normal_(layer.weight)
    tokenizer = open_clip.get_tokenizer("local-dir:lab/model")
    save_for_hf(model, tokenizer, config, "lab/model", True)
    return model, tokenizer


def make_align(**processing):
    vision = {"in_channels": [32, 8], "out_channels": [8, 16], "kernel_sizes": [3, 3], "strides": [1, 2]}
    vision |= {"num_block_repeats": [1, 1], "expand_ratios": [1, 2], "hidden_dim": 64}
    vision |= {"width_coefficient": 1.0, "depth_coefficient": 1.0}
    config = transformers.AlignConfig(text_config=BERT, vision_config=vision, projection_dim=16)
    model = transformers.AlignModel(config)
    for module in model.vision_model.modules():  # or the pixels fade away before the last layer
        if isinstance(module, torch.nn.Conv2d | torch.nn.BatchNorm2d):
            module.reset_parameters()
    images = transformers.EfficientNetImageProcessor(size={"height": 40, "width": 40}, **processing)
    processor = transformers.AlignProcessor(images, bert_tokenizer())
    for part in (shake(model), processor):
        part.save_pretrained("lab/align-tiny")
    return model, processor


def region_vectors(teacher, name=None):
    cuts = Cuts(IMAGE, crop_windows(BOXES, IMAGE.height, IMAGE.width).reshape(-1, 4))

    def calibration():
        from vild.models.engines.openvino_engines import calibrate

        return calibrate(teacher, cut(cuts, teacher.side))

    engine = build_engine(name or candidates(teacher)[0], teacher, calibration)
    return ensemble(engine.encode([cuts], lambda own: own))


def assert_same_class(teacher, prompt_vectors):
    expected = torch.nn.functional.normalize(prompt_vectors, dim=1).mean(dim=0)
    ours = class_vectors(teacher, [Category(name="owl"), Category(name="cat")], TEMPLATES)
    owl, cat = ours @ expected / expected.norm()
    assert owl >= 0.9999 > cat


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_an_architecture_agrees_with_open_clip(architecture):
    model, tokenizer = make_open_clip(architecture)
    teacher = find_teacher("lab/model")
    IMAGE.save("image.png")
    model.encode_image = lambda pixels, encode=model.encode_image: encode(pixels, normalize=False)
    np.testing.assert_allclose(region_vectors(teacher), stock_loop(model, [("image.png", BOXES)]), atol=1e-5)
    assert_same_class(teacher, model.encode_text(tokenizer(["owl", "my old owl"])))
    assert teacher.temperature == pytest.approx(1 / model.logit_scale.exp().item(), rel=1e-4)
    assert family(teacher) == {"resnet": "resnet", "siglip": "timm-vit"}.get(architecture, "other")
    assert architecture == "resnet" or "openvino-float32" not in candidates(teacher)
    class_vectors(teacher, [Category(name="owl " * 10)], ["{}"])  # with its two marks, exactly 12 tokens
    with pytest.raises(VildError, match="too long"):
        class_vectors(teacher, [Category(name="owl " * 11)], ["{}"])


def test_a_teacher_of_the_hub_is_downloaded_once(hub, monkeypatch):
    model, tokenizer = make_open_clip("convnext-bert")
    identity = find_teacher("lab/model").identity
    Path("lab/model/open_clip_pytorch_model.bin").touch()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")  # or lab/bert would be taken for a folder
    find_teacher("hf-hub:lab/model").text_encoder()
    assert WEIGHTS in hub
    assert not any(name.endswith(".bin") for name in hub)
    hub.clear()
    teacher = find_same_teacher("hf-hub:lab/model", identity)
    assert_same_class(teacher, model.encode_text(tokenizer(["owl", "my old owl"])))
    assert hub == []


@pytest.mark.parametrize("name", ["./lab/model", "hf-hub:lab/model"])
def test_pickled_weights_are_refused(name, teacher):
    shutil.copytree(teacher, "lab/model")
    Path("lab/model", WEIGHTS).rename("lab/model/open_clip_pytorch_model.bin")
    with pytest.raises(VildError, match="pickle"):
        find_teacher(name)


def test_weights_in_bfloat16_run_on_torch(teacher):
    shutil.copytree(teacher, "half")
    weights = {key: value.bfloat16() for key, value in load_file(f"half/{WEIGHTS}").items()}
    save_file(weights, f"half/{WEIGHTS}")
    found = find_teacher("half")
    IMAGE.save("image.png")
    expected = stock_loop(load_model("half"), [("image.png", BOXES)])
    np.testing.assert_allclose(region_vectors(found), expected, atol=1e-4)
    assert found.temperature == pytest.approx(np.exp(-weights["logit_scale"].item()), rel=1e-4)
    assert "openvino-float32" not in candidates(found)


@pytest.mark.parametrize(
    ("processing", "side"),
    [
        ({"image_mean": [0.5, 0.4, 0.3], "image_std": [0.6, 0.5, 0.7]}, 40),
        (
            {"do_center_crop": True, "crop_size": {"height": 32, "width": 32}, "include_top": False}
            | {"do_normalize": False, "rescale_factor": 1 / 127.5, "rescale_offset": True},
            32,
        ),
    ],
)
def test_align_agrees_with_transformers(processing, side):
    model, processor = make_align(**processing)
    teacher = find_teacher("hf-hub:lab/align-tiny")
    crops = [stock_crop(IMAGE, box, scale, side) for box in BOXES for scale in (1, 1.5)]
    pixels = processor.image_processor(crops, do_resize=False, return_tensors="pt")
    with torch.no_grad():
        images = model.get_image_features(**pixels).pooler_output
    expected = torch.nn.functional.normalize(images[0::2] + images[1::2], dim=1).numpy()
    assert np.abs(expected[0] - expected[1]).max() > 1e-3
    np.testing.assert_allclose(region_vectors(teacher), expected, atol=1e-5)
    tokens = processor(text=["owl", "my old owl"], max_length=12, return_tensors="pt")
    assert_same_class(teacher, model.get_text_features(**tokens).pooler_output)
    assert (teacher.width, teacher.side) == (16, side)
    assert teacher.temperature == pytest.approx(model.temperature.item(), rel=1e-4)
    with pytest.raises(VildError, match="too long"):
        class_vectors(teacher, [Category(name="owl " * 11)], ["{}"])


def test_each_of_aligns_towers_needs_only_its_own_weights():
    make_align()
    weights = load_file(path := "lab/align-tiny/model.safetensors")
    save_file({key: value.clone() for key, value in weights.items() if key.startswith("text")}, "text")
    Path("text").replace(path)
    teacher = find_teacher("lab/align-tiny")
    assert teacher.text_encoder()(["owl"]).shape == (1, 16)
    with pytest.raises(VildError, match="lack vision_model"):
        teacher.image_tower()


@pytest.mark.parametrize(
    ("architecture", "name", "least"),
    [
        ("resnet", "openvino-float32", 0.99999),
        ("resnet", "openvino-int8", 0.999),
        ("siglip", "openvino-rotated-int8", 0.999),
    ],
)
def test_an_architectures_own_engine_agrees_with_open_clip(architecture, name, least):
    model, _ = make_open_clip(architecture)
    if name not in candidates(teacher := find_teacher("lab/model")):
        pytest.skip("OpenVINO is not used on this machine")
    IMAGE.save("image.png")
    expected, ours = stock_loop(model, [("image.png", BOXES)]), region_vectors(teacher, name)
    assert tiny.cosines(ours, expected).min() >= least
    # A random network gives all crops nearly one vector, so what tells them apart must agree as well.
    assert tiny.cosines(ours - ours.mean(axis=0), expected - expected.mean(axis=0)).min() >= 0.9


def test_a_models_checksum_is_remembered_until_its_file_changes(monkeypatch):
    monkeypatch.setattr(cache, "SETTLED_SECONDS", 0.05)
    (path := Path("weights")).write_bytes(b"one")
    time.sleep(0.1)
    assert cache.weights_checksum(path) == sha256(b"one").hexdigest()
    with monkeypatch.context() as patch:
        patch.delattr(cache, "file_checksum")
        assert cache.weights_checksum(path) == sha256(b"one").hexdigest()
    before = path.stat()
    path.write_bytes(b"two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` and rsync do
    time.sleep(0.1)
    assert cache.weights_checksum(path) == sha256(b"two").hexdigest()
