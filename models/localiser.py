"""The class-agnostic proposal network: a box at every point, then a closer look at the best ones."""

import torch
from torch import Tensor, nn

from vild.models.boxes import clipped, distinct_first
from vild.models.dense_head import DenseHead
from vild.models.maps import Maps
from vild.models.refiner import Refiner

REFINED_TWICE = 100  # boxes


class Localiser(nn.Module):
    def __init__(self, channels: int, width: int, colours: bool) -> None:
        super().__init__()
        self.dense = DenseHead(channels, width, colours)
        self.refiner = Refiner(width)

    def propose(self, maps: Maps) -> tuple[Tensor, Tensor]:
        """One image's (R, 4) boxes and (R,) objectness, best first."""
        (features,), extents = maps.levels, maps.extents
        dense, views = self.dense(features, extents)
        boxes, points = dense.best(extents)
        prior = dense.foreground[0, points].sigmoid() ** 0.1 * dense.iou[0, points].sigmoid() ** 0.75
        refined = self.refiner(views, boxes[None])
        boxes, scores = clipped(refined.boxes[0], extents), prior * refined.hit[0].sigmoid() ** 2
        rows, _ = distinct_first(boxes, scores, 0.75, REFINED_TWICE)
        # Always that many, as an exported graph assumes. A tiny image has fewer boxes.
        rows = torch.cat([rows, rows[:1].expand(REFINED_TWICE)])[:REFINED_TWICE]
        refined = self.refiner(views, boxes[None, rows])
        # The rest rank lower, so that a box does not lose to the near copy that was not refined again.
        scores = (scores / 2).index_put(
            (rows,), prior[rows] * (refined.iou.sigmoid() * refined.hit.sigmoid())[0]
        )
        boxes = boxes.index_put((rows,), clipped(refined.boxes[0], extents))
        scores, order = torch.sort(scores, descending=True, stable=True)
        return boxes[order], scores
