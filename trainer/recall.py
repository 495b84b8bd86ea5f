"""How many true objects the proposals cover, whatever their class."""

from collections.abc import Iterable, Mapping

import numpy as np
from faster_coco_eval import mask

from vild.schemas.columns import to_xywh
from vild.schemas.evaluations import Curves, Figures, Grouped
from vild.trainer.benchmark import IOU_THRESHOLDS, Benchmark

BUDGETS = (100, 300, 1000)
NEVER = max(BUDGETS)
CURVE_BUDGETS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200, 300, 500, 700, 1000)
THRESHOLDS = {"AR": slice(None), "AR50": slice(0, 1)}


def recall_with_curves(
    benchmark: Benchmark, proposals: Mapping[str, np.ndarray]
) -> tuple[Grouped, dict[str, Curves]]:
    """AR@k, the mean over IoU 0.5:0.95, and AR50@k of each group's single objects; and both at CURVE_BUDGETS.

    Args:
        proposals: (P, 4) corners in pixels, best first, by image key. An image without an entry has none.
    """
    members = {group: np.isin(benchmark.groups["all"], own) for group, own in benchmark.groups.items()}
    ranks = {group: [np.zeros((len(IOU_THRESHOLDS), 0), int)] for group in members}
    for key in benchmark.truth:
        objects, boxes = benchmark.single_objects(key), proposals.get(key, np.zeros((0, 4)))[:NEVER]
        ious = overlaps(to_xywh(boxes), objects)
        for group, member in members.items():
            ranks[group].append(first_matches(ious[:, member[objects["label"]]]))
    joined = {group: np.concatenate(own, axis=1) for group, own in ranks.items()}
    curves = {
        name: {
            group: [_covered(own[part], budget) for budget in CURVE_BUDGETS]
            for group, own in joined.items()
            if own.size
        }
        for name, part in THRESHOLDS.items()
    }
    return {group: _figures(own) for group, own in joined.items()}, curves


def overlaps(xywh: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """(P, G) IoUs with TRUE_OBJECT records. With a crowd region, it is the share of the box inside."""
    ious = mask.iou(xywh.copy(), objects["xywh"].copy(), objects["crowd"].astype(int).tolist())
    return np.reshape(ious, (len(xywh), len(objects)))  # a list where either side is empty


def first_matches(ious: np.ndarray, thresholds: Iterable[float] = IOU_THRESHOLDS) -> np.ndarray:
    """From (P, G) IoUs, the (thresholds, G) rank of the proposal that takes each object, or NEVER.

    As in COCO's evaluator, each proposal in turn takes the free object that it overlaps most.
    """
    rows, columns = np.nonzero(ious >= IOU_THRESHOLDS[0])
    order = np.lexsort((-columns, -ious[rows, columns], rows))
    rows, columns = rows[order], columns[order]
    closeness, ranks = ious[rows, columns], []
    for threshold in thresholds:
        near, own, last = closeness >= threshold, [NEVER] * ious.shape[1], -1
        for row, column in zip(rows[near].tolist(), columns[near].tolist(), strict=True):
            if row != last and own[column] == NEVER:
                own[column] = last = row
        ranks.append(own)
    return np.array(ranks, int)


def _figures(ranks: np.ndarray) -> Figures:
    return {
        f"{name}@{budget}": _covered(ranks[part], budget) if ranks.size else None
        for name, part in THRESHOLDS.items()
        for budget in BUDGETS
    }


def _covered(ranks: np.ndarray, budget: int) -> float:
    return 100 * float((ranks < budget).mean())
