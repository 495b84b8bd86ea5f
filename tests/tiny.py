"""Tiny models and datasets, and ways to compare what was made from them."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image, ImageDraw

COLOURS = {"tomato": (220, 30, 30), "lime": (30, 200, 30), "plum": (60, 30, 200)}
SETTINGS = {
    "trunk.name": "test_vit",
    "trunk.pretrained": False,
    "trunk.blocks": "1",
    "trunk.int8": True,
    "trunk.long_side": 192,
    "localiser.width": 8,
    "localiser.epochs": 0.01,
    "localiser.min_steps": 4,
    "localiser.batch_size": 4,
    "heads.width": 8,
    "heads.epochs": 0.01,
    "heads.min_steps": 4,
    "heads.batch_size": 4,
    "masks.steps": 2,
}
RCNN = {
    "rcnn.backbone": "test_resnet",
    "rcnn.image_size": 96,
    "rcnn.pyramid_channels": 8,
    "rcnn.head_channels": 8,
    "rcnn.candidates": 20,
    "rcnn.sampled_regions": 16,
    "rcnn.steps": 3,
    "rcnn.batch_size": 4,
    "rcnn.micro_batch_size": 2,
    "rcnn.learning_rate": 0.01,
    "heads.width": 16,
    "proposals": 8,
}


def words(settings):
    return [f"{key}={value}" for key, value in settings.items()]


def make_teacher(folder, seed=0, **vision):
    import open_clip
    import torch
    from safetensors.torch import save_file

    config = {
        "embed_dim": 16,
        "quick_gelu": True,
        "vision_cfg": {"image_size": 32, "layers": 2, "width": 64, "head_width": 16, "patch_size": 8}
        | vision,
        "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1},
    }
    torch.manual_seed(seed)
    weights = open_clip.CLIP(**config).state_dict()
    folder.mkdir(parents=True, exist_ok=True)
    # Noise on every weight: fresh biases are 0 and gains 1, which would hide a mistake in either.
    save_file(
        {k: v + 0.05 * torch.randn_like(v) for k, v in weights.items()},
        folder / "open_clip_model.safetensors",
    )
    document = {"model_cfg": config, "preprocess_cfg": {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.25]}}
    (folder / "open_clip_config.json").write_text(json.dumps(document))
    return str(folder)


def make_proposer(folder, kind="owlvit"):
    import string

    import torch
    import transformers as hf

    torch.manual_seed(0)
    if kind == "detr":
        backbone = hf.ResNetConfig(
            embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"]
        )
        sizes = {
            "d_model": 32,
            "encoder_ffn_dim": 8,
            "decoder_ffn_dim": 8,
            "encoder_layers": 1,
            "decoder_layers": 1,
        }
        model = hf.DetrForObjectDetection(hf.DetrConfig(backbone_config=backbone, num_queries=12, **sizes))
        processor = hf.DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 96})
    else:
        tokens = [*string.ascii_lowercase, *(f"{own}</w>" for own in string.ascii_lowercase)]
        vocabulary = {own: n for n, own in enumerate(["!", *tokens, "<|startoftext|>", "<|endoftext|>"])}
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        text = sizes | {"vocab_size": 55, "bos_token_id": 53, "eos_token_id": 54}
        vision = sizes | {"image_size": 64, "patch_size": 16}
        model = hf.OwlViTForObjectDetection(
            hf.OwlViTConfig(text_config=text, vision_config=vision, projection_dim=16)
        )
        processor = hf.OwlViTProcessor(
            hf.OwlViTImageProcessor(size={"height": 64, "width": 64}),
            hf.CLIPTokenizer(vocabulary, [], pad_token="!"),
        )
        processor.image_processor.save_pretrained(folder)
    with torch.no_grad():
        for name, weights in model.named_parameters():
            if "norm" not in name:
                weights.normal_(std=0.2)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def photo(seed):
    """Noise with a coloured block of each class, never square. Returns the image and {name: xywh}."""
    random = np.random.default_rng(seed)
    height, width = ((96, 160), (150, 100))[seed % 2]
    image = Image.fromarray(random.integers(90, 170, (height, width, 3), np.uint8))
    boxes = {}
    for name, colour in COLOURS.items():
        w, h = random.integers(24, 44, 2).tolist()
        x, y = int(random.integers(width - w)), int(random.integers(height - h))
        ImageDraw.Draw(image).rectangle((x, y, x + w - 1, y + h - 1), fill=colour)
        boxes[name] = [x, y, w, h]
    return image, boxes


def make_coco(folder, count, split="train", first=0):
    (folder / split).mkdir(parents=True, exist_ok=True)
    images, annotations = [], []
    for seed in range(first, first + count):
        image, boxes = photo(seed)
        image.save(folder / split / f"{seed:04d}.jpg")
        images.append(
            {"id": seed, "file_name": f"{seed:04d}.jpg", "width": image.width, "height": image.height}
        )
        annotations += [
            {"image_id": seed, "category_id": k, "bbox": box} for k, box in enumerate(boxes.values(), 1)
        ]
    categories = [{"id": k, "name": name} for k, name in enumerate(COLOURS, 1)]
    path = folder / f"{split}.json"
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path


def add_masks(path, only=lambda annotation: True):
    """Each mask is the lower left half of its box, which no mirroring or transposing leaves as it is."""

    def add(document):
        for annotation in filter(only, document["annotations"]):
            x, y, w, h = annotation["bbox"]
            annotation["segmentation"] = [[x, y, x + w, y + h, x, y + h]]

    edit_json(path, add)
    return path


def cli(*arguments):
    """The command in this process; returns its JSON."""
    from click.testing import CliRunner

    from vild.cli.main import cli

    done = CliRunner().invoke(cli, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def student(run):
    from vild.models.student import Student
    from vild.schemas.runs import read_run, read_weights

    return Student.restore(info := read_run(run), read_weights(run, info))


def softmax(logits):
    exps = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exps / exps.sum(axis=1, keepdims=True)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def flip_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def upload(folder, url):
    """Copy a local folder's files, as a user would with the service's own tool."""
    from vild.schemas.folder import Folder

    source, target = Folder.at(folder), Folder.at(url)
    list(target.each(lambda name: target.write(name, source.read(name)), source.files()))
    return url


def shards(path):
    return sorted(Path(path).glob("*.parquet"))


def vectors(path):
    return np.array(pq.read_table(path)["embedding"].to_pylist(), np.float32)


def cosines(a, b):
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def assert_equal_tables(a, b):
    columns = ["image_key", "box"]
    assert pq.read_table(a, columns=columns).to_pylist() == pq.read_table(b, columns=columns).to_pylist()
    assert cosines(vectors(a), vectors(b)).min() >= 0.9999


def start(*arguments, before="", **options):
    """The command in a process of its own, after the Python code `before`."""
    code = f"{before}\nfrom vild.cli.main import main\nmain()"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code, *map(os.fspath, arguments)], **pipes | options)


def vild(*arguments, **options):
    process = start(*arguments, **options)
    stdout, stderr = process.communicate(timeout=300)
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def wait_for(condition, process):
    """Poll until `condition` holds. Fails where the process ends first."""
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.003)
