"""COCO's box AP, for all classes and for groups of them."""

from collections.abc import Mapping, Sequence

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from vild.schemas.dataset import Labels

Found = tuple[np.ndarray, np.ndarray, np.ndarray]  # boxes, scores and positions among the classes
Figures = dict[str, float | None]


def _xywh(box: list[float]) -> list[float]:
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def class_precisions(
    truth: Sequence[Labels], found: Sequence[Found], classes: Sequence[str]
) -> dict[str, np.ndarray]:
    """For each class that has a true object, AP at the ten IoU thresholds from 0.5 to 0.95."""
    ids = {name: number for number, name in enumerate(classes)}
    annotations = [
        {"image_id": image, "category_id": ids[name], "bbox": _xywh(box), "iscrowd": int(crowd), "area": area}
        for image, own in enumerate(truth)
        for box, name, crowd, area in zip(
            own.boxes.tolist(), own.names, own.crowd, own.areas.tolist(), strict=True
        )
        if name in ids
    ]
    results = [
        {"image_id": image, "category_id": number, "bbox": _xywh(box), "score": score}
        for image, own in enumerate(found)
        for box, score, number in zip(*(values.tolist() for values in own), strict=True)
    ]
    reference = COCO(
        {
            "images": [{"id": image} for image in range(len(truth))],
            "categories": [{"id": number, "name": name} for name, number in ids.items()],
            "annotations": [annotation | {"id": number} for number, annotation in enumerate(annotations, 1)],
        }
    )
    evaluation = COCOeval_faster(reference, reference.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"][
        :, :, :, 0, -1
    ]  # thresholds, recalls, classes; any area, 100 boxes
    return {name: precision[:, :, k].mean(axis=1) for name, k in ids.items() if precision[0, 0, k] >= 0}


def figures(precisions: Mapping[str, np.ndarray], classes: Sequence[str]) -> Figures:
    """Percentages over those of `classes` that have a true object; None where none has."""
    rows = np.array([precisions[name] for name in classes if name in precisions])
    parts = {"AP": slice(None), "AP50": slice(0, 1), "AP75": slice(5, 6)}
    return {
        name: round(100 * float(rows[:, part].mean()), 2) if len(rows) else None
        for name, part in parts.items()
    }
