"""The localiser's second stage: where a box's sides should be, and how good it is."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, gelu, max_pool2d, normalize, pad, relu

from vild.models.boxes import bin_weights, box_means, scaled, sizes
from vild.models.dense_head import DETAIL, KEYS, Views
from vild.models.devices import full_precision
from vild.models.points import POINTS_PER_TOKEN, channels_last

BINS = 16  # along each axis of a window, which is twice its box
_BOX = slice(BINS // 4, -(BINS // 4))  # the bins that the box covers


@dataclass(frozen=True)
class Refined:
    windows: Tensor  # (B, R, 4)
    sides: Tensor  # (B, R, 4, BINS) log probabilities of each side's place
    iou: Tensor  # (B, R) logits of the given boxes' IoU with their objects
    hit: Tensor  # (B, R) logits that the new boxes fit them

    @property
    def boxes(self) -> Tensor:
        centres = (torch.arange(BINS, device=self.sides.device) + 0.5) / BINS
        shares = (self.sides.exp() * centres).sum(dim=-1)
        return self.windows[..., :2].tile(2) + shares * sizes(self.windows).tile(2)

    def places(self, boxes: Tensor) -> Tensor:
        """(B, R, 4), the reverse of `boxes`: sides in bins, where bin 0 has its centre at 0."""
        return (boxes - self.windows[..., :2].tile(2)) / sizes(self.windows).tile(2) * BINS - 0.5


class Refiner(nn.Module):
    """Slides along a window's rows and columns, and scores each as a side of the object.

    That learns from far fewer boxes than regressing offsets does. What it mostly sees is how like the
    box each token is, so what it learns from base classes carries over to novel ones.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        narrow, wide = width // 3, 2 * width
        self.first = nn.Conv2d(2 * KEYS + 1 + DETAIL, narrow, 3, padding=1)
        self.position = nn.Parameter(torch.zeros(BINS, BINS, narrow))
        self.convolutions = nn.Sequential(
            nn.Conv2d(narrow, 2 * narrow, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(2 * narrow, 2 * narrow, 3, stride=2, padding=1),
            nn.ReLU(),
        )
        self.whole = nn.Linear(2 * narrow * (BINS // 4) ** 2, wide)
        self.shape = nn.Linear(2, wide + narrow)
        self.norm = nn.LayerNorm(wide)
        self.mix = nn.Linear(wide, wide)
        self.lines = nn.Linear(2 * narrow, narrow)
        self.context = nn.Linear(wide, 2 * BINS * (narrow // 2))
        self.slide = nn.Linear(3 * narrow + narrow // 2, 2 * narrow)
        self.sides = nn.Linear(2 * narrow, 2)
        given = torch.tensor([_BOX.start, BINS + _BOX.stop]) - 0.5
        self.prior = nn.Parameter(-(torch.arange(BINS)[:, None] - given).abs() / 2)
        self.judge = nn.Linear(wide + 4 * BINS, width)
        self.output = nn.Linear(width, 2)

    def forward(self, views: Views, boxes: Tensor) -> Refined:
        """For (B, R, 4) boxes."""
        windows = scaled(boxes, 2)
        x = channels_last(self.first, _look(views, boxes, windows))
        x = relu(x + self.position.to(x.dtype))
        shape = self.shape(sizes(boxes).log().flatten(0, 1) - 1)
        whole = self.whole(channels_last(self.convolutions, x).flatten(1))
        whole = self.norm(whole + shape[:, x.shape[-1] :])
        whole = gelu(whole + self.mix(gelu(whole)))

        planes = x.permute(0, 3, 1, 2)  # max_pool2d's backward pass takes a fraction of amax's time
        columns, rows = (
            torch.cat([avg_pool2d(own, kernel), max_pool2d(own, kernel)], dim=1).flatten(2).mT
            for own, kernel in ((planes[:, :, _BOX], (BINS // 2, 1)), (planes[..., _BOX], (1, BINS // 2)))
        )
        lines = self.lines(torch.stack([columns, rows], dim=1)) + shape[:, None, None, : x.shape[-1]]
        lines, context = pad(lines, (0, 0, 1, 1)), self.context(whole).unflatten(1, (2, BINS, -1))
        lines = gelu(
            self.slide(torch.cat([lines[:, :, :-2], lines[:, :, 1:-1], lines[:, :, 2:], context], -1))
        )
        with full_precision(boxes.device):
            # (N, x or y, BINS, near or far) to the order of a box's sides.
            sides = (self.sides(lines.float()) + self.prior).permute(0, 3, 1, 2).flatten(1, 2).log_softmax(-1)
            # A side that it is unsure of is the best sign of a poor box.
            judged = self.judge(torch.cat([whole.float(), 4 * sides.detach().exp().flatten(1)], dim=1))
            logits = self.output(gelu(judged)).unflatten(0, boxes.shape[:2])
        return Refined(windows, sides.unflatten(0, boxes.shape[:2]), *logits.unbind(-1))


def _look(views: Views, boxes: Tensor, windows: Tensor) -> Tensor:
    """(B * R, BINS, BINS, channels) in the windows.

    The channels are each token's likeness to the box's centre, and to what sets the box apart from its
    surroundings; whether a bin lies in the image; and the detail.
    """
    keys, detail = views.keys, views.detail
    (count, height, width, *_), regions = keys.shape, boxes.shape[1]
    means = box_means(keys.flatten(-2), torch.cat([scaled(boxes, 0.5), boxes, windows], dim=1), views.extents)
    centre, box, window = means.unflatten(-1, (KEYS, -1)).unflatten(1, (3, regions)).unbind(1)
    # With a little of the centre, for a box that fills the image and so equals its window.
    probes = 3 * normalize(torch.stack([centre, box - window + 0.05 * centre], dim=2), dim=-1)
    likeness = torch.einsum("brqkc,bhwkc->brhqkw", probes.to(keys.dtype), keys)

    def weights(density: int) -> list[Tensor]:
        both = bin_weights(windows * density, BINS, height * density, width * density)
        ends = density * views.extents[:, None, None]
        return [
            (own * (torch.arange(own.shape[-1], device=own.device) < ends[..., axis, None])).to(keys.dtype)
            for own, axis in zip(both, (1, 0), strict=True)
        ]

    def sampled(rows: Tensor, across: Tensor) -> Tensor:
        return (rows.reshape(count, regions, -1, across.shape[-1]) @ across.mT).unflatten(2, (BINS, -1))

    (down, across), (fine_down, fine_across) = weights(1), weights(POINTS_PER_TOKEN)
    parts = [
        sampled(down @ likeness.flatten(3), across),
        (down.sum(dim=-1)[..., None, None] * across.sum(dim=-1)[..., None, None, :]).to(keys.dtype),
        sampled(fine_down.flatten(1, 2) @ detail.flatten(2), fine_across),
    ]
    return torch.cat(parts, dim=3).flatten(0, 1).transpose(2, 3).contiguous()
