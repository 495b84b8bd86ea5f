"""Box geometry on a grid of tokens.

Shape letters in this package: B images, H and W rows and columns of tokens, C trunk channels,
P points, R regions, G true boxes, K classes, D the teacher's width. Boxes are x1, y1, x2, y2.
"""

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_iou, nms

Size = tuple[int, int] | Tensor  # height and width


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sizes(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def around(centre: Tensor, size: Tensor) -> Tensor:
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)


def scaled(boxes: Tensor, factor: float) -> Tensor:
    return around(centres(boxes), sizes(boxes) * factor)


def shifted(boxes: Tensor, deltas: Tensor) -> Tensor:
    """Move each side by a fraction of the box's size."""
    return boxes + deltas * sizes(boxes).tile(2)


def clipped(boxes: Tensor, extent: Tensor, least: float = 0.1) -> Tensor:
    """Inside (0, 0) to `extent`, which is (width, height), and at least `least` a side."""
    low = torch.minimum(boxes[..., :2].clamp(min=0), extent - least)
    return torch.cat([low, torch.minimum(torch.maximum(boxes[..., 2:], low + least), extent)], dim=-1)


def rescaled(boxes: Tensor, source: Size, target: Size) -> Tensor:
    """From one (height, width) to another: pixels to tokens, or back."""
    return boxes * (extent_of(target, boxes) / extent_of(source, boxes)).tile(2)


def extent_of(size: Size, like: Tensor) -> Tensor:
    """Width and height."""
    return torch.as_tensor(size).to(like).flip(0)


def shared_area(a: Tensor, b: Tensor) -> Tensor:
    """Of boxes that broadcast against each other."""
    overlap = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    return overlap.clamp(min=0).prod(dim=-1)


def paired_iou(a: Tensor, b: Tensor) -> Tensor:
    """As they broadcast."""
    shared = shared_area(a, b)
    return shared / (sizes(a).prod(dim=-1) + sizes(b).prod(dim=-1) - shared).clamp(min=1e-9)


def shares_inside(boxes: Tensor, others: Tensor) -> Tensor:
    """(R, G), the share of each box's area that lies in each of the others."""
    return shared_area(boxes[:, None], others) / sizes(boxes).prod(dim=-1, keepdim=True).clamp(min=1e-9)


def distinct_first(boxes: Tensor, scores: Tensor, iou: float, count: int) -> tuple[Tensor, int]:
    """Positions of `count` boxes, and how many of them survive NMS at `iou`.

    Survivors come first, best first. Where they are too few, as in a close-up of one object, the
    boxes that overlap them least follow. A smaller `count` gives a prefix.
    """
    short_cuts = not torch.compiler.is_exporting()  # a graph has none
    if short_cuts and len(boxes) > 6 * count:
        # No box affects a better one, so the best few usually settle it.
        best = scores.argsort(descending=True, stable=True)[: 3 * count]
        if len(kept := nms(boxes[best], scores[best], iou)) >= count:
            return best[kept[:count]], count
    kept = nms(boxes, scores, iou)[:count]
    if short_cuts and len(kept) == count:
        return kept, count
    overlap = box_iou(boxes, boxes[kept]).amax(dim=1).index_fill(0, kept, torch.inf)
    return torch.cat([kept, overlap.argsort(stable=True)])[: boxes.shape[0]][:count], kept.shape[0]


def grouped_nms(boxes: Tensor, scores: Tensor, groups: Tensor, iou: float) -> Tensor:
    """Rows, best first, after NMS within each group."""
    if torch.compiler.is_exporting():  # torchvision chooses its way by the number of boxes
        return nms(boxes + groups[:, None] * (boxes.max() + 1), scores, iou)
    return batched_nms(boxes, scores, groups, iou)


def bin_weights(boxes: Tensor, bins: int, height: int, width: int) -> tuple[Tensor, Tensor]:
    """Weights that average a map over each of `bins` x `bins` cells of a box, one axis at a time.

    As matrix products this is RoIAlign at a fraction of its cost on a CPU, backward pass included.
    A cell counts as at least one token wide, which interpolates linearly between tokens.

    Returns:
        (..., bins, height) and (..., bins, width). Weight that falls outside the map is dropped.
    """
    steps = (torch.arange(bins, device=boxes.device) + 0.5) / bins
    weights = []
    for axis, length in ((1, height), (0, width)):
        size = sizes(boxes)[..., axis, None, None]
        centre = boxes[..., axis, None, None] + size * steps[:, None]
        cell = (size / bins).clamp(min=1)
        edges = torch.arange(length, device=boxes.device)
        overlap = torch.minimum(centre + cell / 2, edges + 1) - torch.maximum(centre - cell / 2, edges)
        weights.append(overlap.clamp(min=0) / cell)
    return weights[0], weights[1]


def box_means(features: Tensor, boxes: Tensor, extents: Tensor) -> Tensor:
    """The mean feature in each box.

    Args:
        features: (B, H, W, C), padded with zeros.
        boxes: (B, R, 4).
        extents: (B, 2), each image's width and height without padding.
    Returns:
        (B, R, C).
    """
    boxes = clipped(around(centres(boxes), sizes(boxes).clamp(min=1)), extents[:, None], least=1)
    down, across = bin_weights(boxes, 1, *features.shape[1:3])
    return (down.transpose(2, 3) * across).flatten(2).to(features.dtype) @ features.flatten(1, 2)
