"""AP of boxes and masks by the rules of COCO, LVIS or VOC, for each class and for groups of them."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from vild.schemas.evaluations import Curves, Evaluation, Figures, Grouped
from vild.schemas.found import Found
from vild.schemas.progress import Progress
from vild.schemas.records import FREQUENCIES
from vild.trainer.benchmark import Benchmark
from vild.trainer.rle import to_rle
from vild.trainer.voc_precision import voc_precision

Shape = Literal["bbox", "segm"]
Precisions = dict[int, np.ndarray]  # (IoU thresholds, recalls) by label, for classes with a true object

THRESHOLDS = {"AP": slice(None), "AP50": slice(0, 1), "AP75": slice(5, 6)}
CLASS_CURVE_STEPS = 20

DETECTION = np.dtype(
    [
        ("image", np.int32),
        ("label", np.int32),
        ("xywh", np.float64, 4),
        ("score", np.float64),
        ("excused", bool),  # no false positive if unmatched: its class is not exhaustively labelled here
        ("mask", object),
    ]
)


def score(benchmark: Benchmark, found: Mapping[str, Found]) -> Evaluation:
    """AP of boxes, and of masks where both sides have them. An image without an entry has no detections."""
    return score_with_precisions(benchmark, found)[0]


def score_with_precisions(benchmark: Benchmark, found: Mapping[str, Found]) -> tuple[Evaluation, Precisions]:
    """`score`, and the boxes' precisions that it is the mean of."""
    truth, detections = np.concatenate(list(benchmark.truth.values())), counted(benchmark, found)
    boxes = _precisions(benchmark, truth, detections, "bbox")
    masks = None
    if benchmark.masked and any(own.masks is not None for own in found.values()):
        masked = np.array([image.image_key in benchmark.masked for image in benchmark.images])
        truth, detections = truth[masked[truth["image"]]], detections[masked[detections["image"]]]
        masks = _grouped(benchmark, _precisions(benchmark, truth, detections, "segm"))
    evaluation = without_figures(benchmark).but(
        bbox=_grouped(benchmark, boxes),
        segm=masks,
        segm_images=len(benchmark.masked) if masks else 0,
        classes={benchmark.categories[label].name: _figures(boxes, [label]) for label in boxes},
    )
    return evaluation, boxes


def without_figures(benchmark: Benchmark) -> Evaluation:
    failed = len(benchmark.dataset.table.failures()) + len(benchmark.dataset.require_labels().failures())
    warnings = [f"{failed} images failed at import and are not scored."] if failed else []
    novel = benchmark.groups["novel"]
    if novel and not any(np.isin(own["label"], novel).any() for own in benchmark.truth.values()):
        warnings.append("No scored image has an object of a novel class, so there are no novel figures.")
    return Evaluation(
        images=len(benchmark.images),
        protocol=benchmark.protocol,
        bbox={},
        classes={},
        warnings=warnings,
    )


def group_curves(benchmark: Benchmark, precisions: Precisions) -> dict[str, Curves]:
    """Each group's mean precision at each recall. A curve's mean is the figure that it is named for."""
    return {
        name: {
            group: (100 * np.mean(rows, axis=(0, 1))).round(2).tolist()
            for group, labels in benchmark.groups.items()
            if (rows := [precisions[label][THRESHOLDS[name]] for label in labels if label in precisions])
        }
        for name in ("AP50", "AP75")
    }


def class_curves(benchmark: Benchmark, precisions: Precisions) -> Curves:
    """At IoU 0.5, and coarse: LVIS has 1,203 of them."""
    return {
        benchmark.categories[label].name: (100 * own[0, :: own.shape[1] // CLASS_CURVE_STEPS or 1])
        .round()
        .tolist()
        for label, own in precisions.items()
    }


def counted(benchmark: Benchmark, found: Mapping[str, Found]) -> np.ndarray:
    """The DETECTION records that the protocol looks at, image by image and best first."""
    notes, labels = benchmark.dataset.label_notes(), benchmark.labels

    def among(names: Iterable[str]) -> np.ndarray:
        flags = np.zeros(len(labels), bool)
        flags[[labels[name] for name in names if name in labels]] = True
        return flags

    parts = [np.zeros(0, DETECTION)]
    for image, (key, truth) in enumerate(benchmark.truth.items()):
        if (own := found.get(key)) is None or not len(own.scores):
            continue
        rows, xywh = np.argsort(-own.scores, kind="stable"), own.xywh
        if benchmark.protocol == "lvis":  # the limit is on an image; COCO's is on a class in an image
            rows = rows[: benchmark.most_detections]
            checked = among(notes.negative.get(key, ()))
            checked[truth["label"]] = True
            rows = rows[checked[own.classes[rows]] & (xywh[rows, 2] * xywh[rows, 3] > 0)]
        part = np.zeros(len(rows), DETECTION)
        part["image"], part["label"] = image, own.classes[rows]
        part["xywh"], part["score"] = xywh[rows], own.scores[rows]
        part["excused"] = among(notes.not_exhaustive.get(key, ()))[part["label"]]
        if own.masks is not None:
            part["mask"] = np.fromiter((own.masks[row] for row in rows), object)
        parts.append(part)
    return np.concatenate(parts)


def _precisions(benchmark: Benchmark, truth: np.ndarray, detections: np.ndarray, shape: Shape) -> Precisions:
    """A class at a time: the library visits every pair of image and class, and LVIS val has 24 million."""
    # Between images, equal scores go by the label file's ids, as in the reference evaluators.
    ids = benchmark.image_ids()
    ranks = np.argsort(sorted(range(len(ids)), key=lambda image: (isinstance(ids[image], str), ids[image])))
    labels = np.unique(truth["label"][~truth["crowd"] & ~truth["difficult"]])
    true_rows, found_rows = (_rows_by_label(own, len(benchmark.categories)) for own in (truth, detections))
    precisions = {}
    with Progress(f"{shape} AP", len(labels), "classes", brief=True) as progress:
        for label in labels.tolist():
            own = truth[true_rows[label]], detections[found_rows[label]]
            if benchmark.protocol == "voc":
                precisions[label] = voc_precision(*own, ranks)
            else:
                precisions[label] = _coco_precision(benchmark, *own, ranks.tolist(), shape)
            progress.advance()
    return precisions


def _rows_by_label(records: np.ndarray, classes: int) -> list[np.ndarray]:
    ends = np.bincount(records["label"], minlength=classes).cumsum()
    return np.split(np.argsort(records["label"], kind="stable"), ends[:-1])


def _coco_precision(
    benchmark: Benchmark, truth: np.ndarray, detections: np.ndarray, ranks: list[int], shape: Shape
) -> np.ndarray:
    """One class's precision at each IoU threshold and recall, by COCO's rules with LVIS's excuses."""
    excused = set(detections["image"][detections["excused"]].tolist())
    images = [
        {
            "id": ranks[image],
            "height": benchmark.images[image].height,
            "width": benchmark.images[image].width,
            "neg_category_ids": [1],  # `counted` has left out what LVIS does not check
            "not_exhaustive_category_ids": [1] if image in excused else [],
        }
        for image in np.union1d(truth["image"], detections["image"]).tolist()
    ]

    def as_coco(records: np.ndarray, whose: str, field: str, values: list[Any]) -> COCO:
        annotations = [
            {"id": number, "image_id": ranks[image], "category_id": 1, "bbox": box, "area": box[2] * box[3]}
            | {field: value}
            | ({"segmentation": to_rle(mask, benchmark.images[image], whose)} if shape == "segm" else {})
            for number, (image, box, mask, value) in enumerate(
                zip(*(records[name].tolist() for name in ("image", "xywh", "mask")), values, strict=True), 1
            )
        ]
        return COCO(
            {"images": images, "annotations": annotations, "categories": [{"id": 1, "frequency": "f"}]}
        )

    evaluation = COCOeval_faster(
        as_coco(truth, "true", "iscrowd", truth["crowd"].astype(int).tolist()),
        as_coco(detections, "detected", "score", detections["score"].tolist()),
        shape,
        lvis_style=True,
        rle_iou_max_workers=1,
    )
    evaluation.params.maxDets = [benchmark.most_detections]
    evaluation.params.areaRng = evaluation.params.areaRng[:1]  # objects of any size
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation.eval["precision"][:, :, 0, 0, 0]


def _grouped(benchmark: Benchmark, precisions: Precisions) -> Grouped:
    grouped = {group: _figures(precisions, labels) for group, labels in benchmark.groups.items()}
    for frequency in FREQUENCIES if benchmark.protocol == "lvis" else ():
        labels = [label for label, own in enumerate(benchmark.categories) if own.frequency == frequency]
        grouped["all"][f"AP{frequency}"] = _figures(precisions, labels)["AP"]
    return grouped


def _figures(precisions: Precisions, labels: Iterable[int]) -> Figures:
    rows = np.array([precisions[label] for label in labels if label in precisions])
    return {name: 100 * float(rows[:, own].mean()) if len(rows) else None for name, own in THRESHOLDS.items()}
