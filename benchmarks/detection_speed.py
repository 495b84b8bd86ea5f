"""A student's time for one photo beside OWL-ViT's, commands from a cold start, and encoding names."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from unittest.mock import patch

import torch
from inputs import Inputs
from photos import LARGE, make_jobs
from PIL import Image
from rows import Row, faster, in_turn, seconds, vild
from stock import load_model
from teachers import stock_tokenizer

from vild import workflows
from vild.models import Detector
from vild.models.devices import default_device, has_bfloat16
from vild.models.pretrained import find_pretrained
from vild.models.pretrained_networks import load_network
from vild.models.teacher import find_teacher
from vild.models.vocabulary import class_vectors, release_text_encoder
from vild.schemas.names import read_categories, read_names
from vild.schemas.records import Category
from vild.schemas.templates import prompts


def owl_vit(name: str, classes: list[str], autocast: bool) -> Callable[[Path], object]:
    """As transformers' documentation calls it."""
    model, processor = load_network(find_pretrained(name))

    @torch.inference_mode()
    def detect(path: Path) -> object:
        image = Image.open(path).convert("RGB")
        given = processor(text=[classes], images=image, padding=True, return_tensors="pt").to(model.device)
        with torch.autocast(model.device.type, torch.bfloat16, enabled=autocast):
            found = model(**given)
        return processor.post_process_grounded_object_detection(found, target_sizes=[image.size[::-1]])

    return detect


def photos(inputs: Inputs, name: str, count: int, side: int | None = None) -> list[Path]:
    return [
        path for path, _ in make_jobs(inputs.source, inputs.work / name, 2 * inputs.count(count), 1, side)
    ]


def warm(inputs: Inputs) -> Iterator[Row]:
    few = list(read_names("voc"))
    peers = {"OWL-ViT in float32": (4, owl_vit(inputs.proposer, few, False))}
    if has_bfloat16(default_device()):
        peers["OWL-ViT under autocast"] = 2, owl_vit(inputs.proposer, few, True)
    detectors = {run.name: Detector.load(run) for run in inputs.students}
    works = [lambda path, own=own: own(path, few) for own in detectors.values()]
    for label, side, count in (("640-pixel", None, 11), ("12-megapixel", LARGE, 5)):
        times = in_turn([*works, *(own for _, own in peers.values())], photos(inputs, label, count, side))
        for name, own in zip(detectors, times, strict=False):
            for (peer, (target, _)), theirs in zip(peers.items(), times[len(works) :], strict=True):
                path = f"`Detector`, `{name}`, a {label} photo"
                yield Row(path, peer, theirs / own, target, detail=f"{own:.2f} and {theirs:.2f} s")

    second, many = Detector.load(inputs.students[0]), read_categories("lvis")[: inputs.count(1203)]
    little, much = in_turn([works[0], lambda path: second(path, many)], photos(inputs, "classes", 11))
    detail = f"{much:.2f} and {little:.2f} s"
    yield Row(f"`Detector` with {len(many):,} classes", "20 classes", much / little, 1.3, "x", True, detail)


def cold(inputs: Inputs) -> Iterator[Row]:
    (path, *_), store = photos(inputs, "cold", 1), inputs.work / "cold-store"
    workflows.import_dataset(path.parent, "photos", store=store)
    commands = {
        f"`vild detect`, `{run.name}`, cold": (5, "detect", path, "--classes", "voc", "--model", run)
        for run in inputs.students
    } | {"`vild status`, cold": (1, "status", "--store", store)}
    for label, (target, *arguments) in commands.items():
        _, *times = (vild(*arguments).seconds for _ in range(1 + inputs.count(3, 1)))
        yield Row(label, "", median(times), target, " s", True)


def names(inputs: Inputs) -> Iterator[Row]:
    """Evenly spread classes of LVIS. vild's time includes loading the encoder, and the peer's does not."""
    every = [Category(name=own.name) for own in read_categories("lvis")]
    classes, teacher = every[:: max(1, len(every) // inputs.count(300))], find_teacher(inputs.teacher)
    release_text_encoder()
    with patch.dict(os.environ, VILD_CACHE=str(inputs.work / "names-cache")):
        first, again = (seconds(class_vectors, teacher, classes) for _ in range(2))
    model, few = load_model(inputs.teacher), classes[:: -(-len(classes) // inputs.count(6))]
    tokenizer = stock_tokenizer(inputs.teacher)

    @torch.inference_mode()
    def encode(category: Category) -> None:
        model.encode_text(tokenizer(prompts(category)).to(default_device())).cpu()

    (each,), path = in_turn([encode], few), f"Encoding {len(classes):,} classes x 63 templates"
    yield faster(path, "open_clip's `encode_text`", len(classes) / first, 1 / each, 10, "classes/s")
    yield Row("The same again", "", again, None, " s")
