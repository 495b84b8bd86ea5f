"""From an image to regions with vectors, which any names can then be tried on."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import nms

from vild.models.boxes import Size
from vild.models.crops import Cuts, crop_windows, ensemble
from vild.models.engines.ready import ready_engine
from vild.models.maps import Maps
from vild.models.pretrained import Pretrained
from vild.models.pretrained_proposer import PretrainedProposer
from vild.models.scoring import RegionTensors
from vild.models.student import Student, from_pixels, to_pixels
from vild.models.teacher import Teacher
from vild.schemas.columns import Regions
from vild.schemas.settings import PRETRAINED_PROPOSALS

# How many regions an image keeps, after NMS at which IoU. An RPN ranks its boxes less well.
KEPT = {"lite": (100, 0.7), "mask-rcnn": (300, 0.7)}

Segment = Callable[[np.ndarray], np.ndarray]  # from rows of the regions to their uint8 masks
# From regions that have no embeddings yet to the rows that are worth the teacher's time.
Promising = Callable[[Regions], np.ndarray]
Finder = Callable[[Image.Image, Promising | None], tuple[Regions, Segment | None]]


def region_tensors(student: Student, maps: Maps, size: Size) -> RegionTensors:
    """As a regions table holds them, so that a file and a stored image give the same detections."""
    most, iou = KEPT[student.settings.architecture]
    boxes, objectness = student.candidates(maps)
    kept = nms(boxes, objectness, iou)[:most]
    embedded = student.embed(maps, boxes[kept])
    return RegionTensors(
        to_pixels(embedded.boxes, maps, size),
        objectness[kept],
        embedded.nearest_teacher.half(),
        None if embedded.text is None or embedded.image is None else embedded.text.half(),
    )


def mask_tensors(student: Student, maps: Maps, size: Size, boxes: Tensor) -> Tensor:
    """(R, 28, 28) uint8, for boxes in pixels."""
    return (student.segment(maps, from_pixels(boxes, maps, size)) * 255).round().byte()


def student_regions(student: Student, maps: Maps, size: tuple[int, int], masks: bool = False) -> Regions:
    found = region_tensors(student, maps, size)
    regions = Regions(
        found.boxes.cpu().numpy(),
        found.objectness.cpu().numpy(),
        found.embeddings.cpu().numpy(),
        None if found.text is None else found.text.cpu().numpy(),
    )
    return replace(regions, masks=_masks(student, maps, size, regions.boxes)) if masks else regions


def _masks(student: Student, maps: Maps, size: tuple[int, int], boxes: np.ndarray) -> np.ndarray:
    return mask_tensors(student, maps, size, torch.from_numpy(boxes)).cpu().numpy()


def student_finder(student: Student, masks: bool) -> Finder:
    def find(image: Image.Image, _: Promising | None) -> tuple[Regions, Segment | None]:
        maps, size = student.look(student.trunk(student.trunk.pixels(image))), (image.height, image.width)
        regions = student_regions(student, maps, size)
        return regions, (lambda rows: _masks(student, maps, size, regions.boxes[rows])) if masks else None

    return find


def teacher_finder(source: Pretrained, teacher: Teacher) -> Finder:
    propose, engine = PretrainedProposer(source), ready_engine(teacher)

    def find(image: Image.Image, promising: Promising | None) -> tuple[Regions, None]:
        regions = propose(image, PRETRAINED_PROPOSALS)
        if promising:
            rows = promising(regions)
            text = None if regions.text is None else regions.text[rows]
            regions = Regions(regions.boxes[rows], regions.objectness[rows], text=text)
        windows = crop_windows(regions.boxes, image.height, image.width).reshape(-1, 4)
        vectors = ensemble(engine.encode([windows], lambda own: Cuts(image, own)))
        return replace(regions, embeddings=vectors.astype(np.float16)), None

    return find
