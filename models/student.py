"""The detector's network. Without its heads it is a proposal network."""

import torch
from safetensors.torch import load
from torch import Tensor, nn

from vild.models.boxes import clipped, distinct_first, rescaled
from vild.models.devices import default_device, mixed_precision
from vild.models.heads import Heads, region_features
from vild.models.localiser import Localiser
from vild.models.trunk import Trunk
from vild.schemas.columns import Regions
from vild.schemas.runs import RunInfo


class Student(nn.Module):
    def __init__(self, info: RunInfo) -> None:
        super().__init__()
        settings = info.settings
        self.trunk = Trunk(settings.trunk)
        self.localiser = Localiser(self.trunk.channels, settings.localiser.width)
        if source := info.distillation:
            width, classes = source.teacher.config["embed_dim"], len(info.split.base)
            self.heads = Heads(self.trunk.channels, settings.heads.width, width, classes, len(source.scenery))

    @classmethod
    def restore(cls, info: RunInfo, weights: bytes) -> "Student":
        with torch.device("meta"):  # skips drawing random weights
            student = cls(info)
        student.load_state_dict(load(weights), assign=True)
        return student.to(default_device()).eval()

    @property
    def device(self) -> torch.device:
        return self.localiser.dense.stem.weight.device

    def _batch_of_one(self, features: Tensor) -> tuple[Tensor, Tensor]:
        extents = torch.tensor(
            [[features.shape[1], features.shape[0]]], dtype=torch.float32, device=self.device
        )
        return features.to(self.device).float()[None], extents

    @torch.no_grad()
    def candidates(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(H, W, C) features to (R, 4) boxes in tokens and (R,) objectness, best first."""
        with mixed_precision(self.device):
            return self.localiser.propose(*self._batch_of_one(features))

    def propose(self, features: Tensor, size: tuple[int, int], most: int) -> Regions:
        """The best boxes in pixels of an image of `size`. Those that only make up the number score 0."""
        boxes, objectness = self.candidates(features)
        kept, distinct = distinct_first(boxes, objectness, 0.5, most)
        objectness[kept[distinct:]] = 0
        return Regions(to_pixels(boxes[kept], features, size).cpu().numpy(), objectness[kept].cpu().numpy())

    @torch.no_grad()
    def embed(self, features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """(R, D) unit vectors from the text head and from the image head."""
        batch, extents = self._batch_of_one(features)
        with mixed_precision(self.device):
            regions = region_features(batch, boxes[None], extents)[0]
            return self.heads.text(regions), self.heads.image(regions)


def to_pixels(boxes: Tensor, features: Tensor, size: tuple[int, int]) -> Tensor:
    return clipped(rescaled(boxes, features.shape[:2], size), boxes.new_tensor(size[::-1]), least=0)
