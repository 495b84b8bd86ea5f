"""A training step of `paper-r50` beside torchvision's Mask R-CNN with the same heads and sizes."""

import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import torch
from inputs import Inputs
from paper_recipes import write_sample
from photos import labels_in
from rows import Row, in_turn
from torch import nn
from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2
from torchvision.models import resnet50
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import _resnet_fpn_extractor
from torchvision.models.detection.faster_rcnn import FastRCNNConvFCHead
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads
from torchvision.transforms import v2

from vild import workflows
from vild.models.devices import default_device
from vild.schemas.recipe_files import load_settings
from vild.schemas.settings import Settings
from vild.trainer import loop

IMAGES, STEPS = 2, 3


def peer_seconds(labels: Path, images: Path, settings: Settings) -> float:
    """A step as torchvision's reference script takes it with `--data-augmentation lsj`, its data ready."""
    rcnn, norm, device = settings.rcnn, nn.BatchNorm2d, default_device()
    side, widths = rcnn.image_size, [rcnn.head_channels] * 4
    model = MaskRCNN(
        _resnet_fpn_extractor(resnet50(), 5, norm_layer=norm),
        num_classes=91,
        box_head=FastRCNNConvFCHead((256, 7, 7), widths, [settings.heads.width] * 2, norm_layer=norm),
        mask_head=MaskRCNNHeads(256, widths, 1, norm_layer=norm),
        rpn_pre_nms_top_n_train=2 * rcnn.candidates,
        rpn_post_nms_top_n_train=rcnn.candidates,
        box_batch_size_per_image=rcnn.sampled_regions,
        _skip_resize=True,
    ).to(device)
    jitter = [
        v2.ToImage(),
        v2.ScaleJitter((side, side), rcnn.jitter),
        v2.RandomCrop(side, pad_if_needed=True),
    ]
    transforms = v2.Compose([*jitter, v2.SanitizeBoundingBoxes(), v2.ToDtype(torch.float32, scale=True)])
    with redirect_stdout(sys.stderr):  # pycocotools reports as it loads
        coco = CocoDetection(images, labels, transforms=transforms)
    data = wrap_dataset_for_transforms_v2(coco, ["boxes", "labels", "masks"])
    optimiser = torch.optim.SGD(model.parameters(), rcnn.learning_rate, 0.9, weight_decay=rcnn.weight_decay)

    def step(batch: list) -> None:
        targets = [{key: value.to(device) for key, value in own.items()} for _, own in batch]
        loss = sum(model([image.to(device) for image, _ in batch], targets).values())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        loss.item()

    torch.manual_seed(0)
    return in_turn([step], [[data[n] for n in range(IMAGES)] for _ in range(STEPS)])[0]


def own_seconds(inputs: Inputs, labels: Path, images: Path, settings: dict) -> tuple[float, float]:
    """Of a step, and of its wait for data. Each image has the recipe's number of stored boxes."""
    store, steps, waits = inputs.work / "rcnn-store", [], []
    options = {"images": images, "name": "sample", "recipe": "paper-r50", "store": store}
    workflows.run(labels, settings=settings, until="embed", **options)
    step, batches = loop._step, loop.Loader.batches

    def timed_step(*arguments: object) -> dict:
        started, losses = time.perf_counter(), step(*arguments)
        steps.append(time.perf_counter() - started)
        return losses

    def timed_batches(*arguments: object) -> Iterator:
        started = time.perf_counter()
        for batch in batches(*arguments):
            waits.append(time.perf_counter() - started)
            yield batch
            started = time.perf_counter()

    with patch.object(loop, "_step", timed_step), patch.object(loop.Loader, "batches", timed_batches):
        workflows.train("sample", inputs.work / "rcnn", recipe="paper-r50", settings=settings, store=store)
    return sum(steps[1:]) / len(steps[1:]), sum(waits[1:]) / len(steps[1:])


def step(inputs: Inputs) -> Iterator[Row]:
    side = 1024 if torch.cuda.is_available() else 32 * inputs.count(16, 3)
    settings = {"rcnn.image_size": side, "rcnn.steps": STEPS, "rcnn.batch_size": IMAGES}
    settings |= {"rcnn.learning_rate": 1e-4, "teacher": inputs.teacher}
    source = labels_in(inputs.source)
    write_sample(source, IMAGES, labels := inputs.work / "rcnn.json")
    own, waiting = own_seconds(inputs, labels, source.with_suffix(""), settings)
    theirs = peer_seconds(labels, source.with_suffix(""), load_settings("paper-r50", settings))
    path, detail = f"A step of `paper-r50`, {IMAGES} images of {side} pixels", f"{own:.1f} and {theirs:.1f} s"
    yield Row(path, "torchvision's Mask R-CNN", theirs / own, 1, detail=detail)
    yield Row("Its wait for data", "", 100 * waiting / own, 5, "%", True)
