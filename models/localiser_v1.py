"""The localiser of vild 0.1 to 0.3, `localiser.version=1`, without which their runs would not open."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, normalize

from vild.models.boxes import bin_weights, box_means, clipped, scaled, shifted, sizes
from vild.models.devices import full_precision
from vild.models.maps import Maps
from vild.models.points import PointLayer, PointPredictions, channels_last, in_image


class DenseHead(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.stem = nn.Linear(channels, width)
        dilations = (1, 2, 4, 2, 1)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(len(dilations) + 1))
        self.convolutions = nn.ModuleList(
            nn.Conv2d(width, width, 3, padding=d, dilation=d) for d in dilations
        )
        self.output = PointLayer(width)

    def forward(self, features: Tensor, extents: Tensor) -> PointPredictions:
        x, mask = self.stem(features), in_image(features, extents)
        for norm, convolution in zip(self.norms, self.convolutions, strict=False):
            x = x + channels_last(convolution, gelu(norm(x)) * mask)
        return self.output.predict(gelu(self.norms[-1](x.float())), extents)


class Refiner(nn.Module):
    """Moves a box's sides and predicts its IoU, from how like the box's centre each token is."""

    MAPS = 4
    BINS = 16

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(channels, width)
        self.convolutions = nn.Sequential(
            nn.Conv2d(self.MAPS + 1, width // 4, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(width // 4, width // 2, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(width // 2, width // 2, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
        )
        self.shape = nn.Linear(2, 2 * width)
        self.hidden = nn.Linear(width // 2 * (self.BINS // 4) ** 2, 2 * width)
        self.output = nn.Sequential(nn.ReLU(), nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, 5))

    def project(self, features: Tensor) -> Tensor:
        """(B, H, W, width), a unit vector for each map."""
        return normalize(self.projection(features).float().unflatten(-1, (self.MAPS, -1)), dim=-1).flatten(-2)

    def forward(self, tokens: Tensor, boxes: Tensor, extents: Tensor) -> tuple[Tensor, Tensor]:
        """(B, R, 4) boxes to better ones, and (B, R) logits of the given boxes' IoU."""
        _, height, width, _ = tokens.shape
        centre = box_means(tokens, scaled(boxes, 0.5), extents).unflatten(-1, (self.MAPS, -1))
        maps = torch.einsum(
            "brmc,bhwmc->brmhw", normalize(centre, dim=-1), tokens.unflatten(-1, (self.MAPS, -1))
        )
        down, across = bin_weights(scaled(boxes, 2), self.BINS, height, width)
        down = down * (torch.arange(height, device=boxes.device) < extents[:, 1, None, None, None])
        across = across * (torch.arange(width, device=boxes.device) < extents[:, 0, None, None, None])
        maps = torch.einsum("brmhj,brih->brijm", torch.einsum("brmhw,brjw->brmhj", maps, across), down)
        inside = down.sum(dim=-1)[..., None] * across.sum(dim=-1)[..., None, :]
        x = torch.cat([2 * maps, inside[..., None]], dim=-1).flatten(0, 1).permute(0, 3, 1, 2)
        x = self.hidden(self.convolutions(x)).unflatten(0, boxes.shape[:2]) + self.shape(
            sizes(boxes).log() - 1
        )
        with full_precision(boxes.device):
            out = self.output(x.float())
        return shifted(boxes, 0.25 * out[..., :4]), out[..., 4]


class LocaliserV1(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.dense = DenseHead(channels, width)
        self.refiner = Refiner(channels, width)

    def propose(self, maps: Maps) -> tuple[Tensor, Tensor]:
        """One image's (R, 4) boxes and (R,) objectness, best first."""
        (features,), extents = maps.levels, maps.extents
        dense = self.dense(features, extents)
        boxes, kept = dense.best(extents)
        boxes, tokens = boxes[None], self.refiner.project(features)
        for _ in range(2):
            boxes, iou = self.refiner(tokens, boxes, extents)
            boxes = clipped(boxes, extents)
        scores, order = (dense.scores()[0, kept] * iou[0].sigmoid() ** 2).sort(descending=True, stable=True)
        return boxes[0, order], scores
