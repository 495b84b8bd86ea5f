"""The detector's network, of either architecture. Without class vectors it is a proposal network."""

from dataclasses import dataclass

import torch
from safetensors.torch import load
from torch import Tensor, nn
from torch.nn.functional import normalize

from vild.models.boxes import Size, clipped, distinct_first, extent_of, rescaled
from vild.models.devices import default_device, mixed_precision
from vild.models.heads import BOX_CODER, Heads
from vild.models.localiser import Localiser
from vild.models.localiser_v1 import LocaliserV1
from vild.models.maps import Maps
from vild.models.mask_heads import PyramidMaskHead, TokenMaskHead
from vild.models.pyramid import Pixels, Pyramid
from vild.models.rpn import Rpn
from vild.models.trunk import Trunk
from vild.schemas.columns import Regions
from vild.schemas.runs import RunInfo


@dataclass(frozen=True)
class HeadOutputs:
    """Regions after the heads. A vector is None where the method does not score with it."""

    boxes: Tensor  # (R, 4), moved where the head moves them
    text: Tensor | None  # (R, D), for a softmax with background
    image: Tensor | None  # (R, D), for one without

    @property
    def nearest_teacher(self) -> Tensor:
        vectors = self.text if self.image is None else self.image
        assert vectors is not None
        return vectors


class Student(nn.Module):
    """The frozen `trunk` turns an image into (H, W, C) inputs, in whose cells all boxes are."""

    trunk: Trunk | Pixels
    localiser: Localiser | LocaliserV1 | Rpn

    def __init__(self, info: RunInfo) -> None:
        super().__init__()
        self.settings = settings = info.settings
        if settings.lite:
            self.trunk = Trunk(settings.trunk)
            channels = self.trunk.channels
            self.localiser = (
                LocaliserV1(channels, settings.localiser.width)
                if settings.localiser.version == 1
                else Localiser(channels, settings.localiser.width, settings.trunk.colours)
            )
        else:
            self.trunk, self.pyramid = Pixels(settings.rcnn), Pyramid(settings.rcnn)
            channels = settings.rcnn.pyramid_channels
            self.localiser = Rpn(settings.rcnn)
        if info.is_detector or not settings.lite:
            self.heads = Heads(info, channels)
        if info.masks:
            self.masks = (
                TokenMaskHead(channels, settings.masks.width)
                if settings.lite
                else PyramidMaskHead(settings.rcnn)
            )

    @classmethod
    def restore(cls, info: RunInfo, weights: bytes) -> "Student":
        # "meta" skips drawing random weights, but anchors and some backbones' buffers are not among them.
        with torch.device("meta" if info.settings.lite else "cpu"):
            student = cls(info)
        student.load_state_dict(load(weights), assign=True)
        return student.to(default_device()).eval()

    def load_pretrained(self) -> None:
        if isinstance(self.trunk, Trunk):
            if self.settings.trunk.pretrained:
                self.trunk.load_pretrained()
        elif self.settings.rcnn.pretrained:
            self.pyramid.load_pretrained()

    @property
    def device(self) -> torch.device:
        return next(self.localiser.parameters()).device

    def forward(self, inputs: Tensor, extents: Tensor) -> Maps:
        """(B, H, W, C) inputs, padded with zeros."""
        return Maps([inputs] if self.settings.lite else self.pyramid(inputs), extents)

    @torch.no_grad()
    def look(self, inputs: Tensor) -> Maps:
        """One image's maps, which the methods below take."""
        extents = torch.tensor([inputs.shape[1::-1]], dtype=torch.float32, device=self.device)
        with mixed_precision(self.device):
            return self(inputs.to(self.device).float()[None], extents)

    @torch.no_grad()
    def candidates(self, maps: Maps) -> tuple[Tensor, Tensor]:
        """(R, 4) boxes and (R,) objectness, best first."""
        with mixed_precision(self.device):
            return self.localiser.propose(maps)

    @torch.no_grad()
    def embed(self, maps: Maps, boxes: Tensor) -> HeadOutputs:
        with mixed_precision(self.device):
            regions = self.heads.pool(maps, [boxes])
            vectors, deltas = self.heads(regions)
            image = normalize(self.heads.image(regions), dim=1) if self.heads.image else None
        if deltas.shape[1]:
            boxes = clipped(BOX_CODER.decode_single(deltas, boxes), maps.extents[0])
        only_distilled = self.settings.method == "vild-image" and not self.heads.learned
        return HeadOutputs(boxes, None, vectors) if only_distilled else HeadOutputs(boxes, vectors, image)

    @torch.no_grad()
    def segment(self, maps: Maps, boxes: Tensor) -> Tensor:
        """(R, 28, 28) probabilities."""
        with mixed_precision(self.device):
            return self.masks(maps, [boxes]).sigmoid()

    def propose(self, maps: Maps, size: tuple[int, int], most: int, second_stage: bool = False) -> Regions:
        """The best boxes in pixels of an image of `size`.

        `lite` always gives its second stage's, and makes up the number with near copies that score 0.
        """
        boxes, objectness = self.candidates(maps)
        if second_stage and not self.settings.lite:
            embedded = self.embed(maps, boxes)
            boxes = embedded.boxes
            if embedded.text is not None:
                objectness = 1 - self.heads.logits(embedded.text).detach().softmax(dim=1)[:, 0]
        return self.as_regions(maps, size, boxes, objectness, most)

    def as_regions(
        self, maps: Maps, size: tuple[int, int], boxes: Tensor, objectness: Tensor, most: int
    ) -> Regions:
        kept, distinct = distinct_first(boxes, objectness, 0.5 if self.settings.lite else 0.9, most)
        kept = kept if self.settings.lite else kept[:distinct]
        objectness = objectness[kept]
        objectness[distinct:] = 0
        return Regions(to_pixels(boxes[kept], maps, size).cpu().numpy(), objectness.cpu().numpy())


def to_pixels(boxes: Tensor, maps: Maps, size: Size) -> Tensor:
    return clipped(rescaled(boxes, maps.extents[0].flip(0), size), extent_of(size, boxes), least=0)


def from_pixels(boxes: Tensor, maps: Maps, size: Size) -> Tensor:
    return rescaled(boxes.to(maps.extents.device), size, maps.extents[0].flip(0))
