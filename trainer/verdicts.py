"""Which boxes are right, wrong or missed, and the images on which a run does best and worst."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from vild.schemas.columns import to_xywh
from vild.schemas.evaluations import JudgedBox, JudgedImage, Tally, Verdicts
from vild.schemas.found import Found
from vild.trainer.accuracy import commonest
from vild.trainer.average_precision import DETECTION, counted
from vild.trainer.benchmark import IOU_THRESHOLDS, Benchmark
from vild.trainer.recall import BUDGETS, NEVER, first_matches, overlaps

IOU = IOU_THRESHOLDS[0]
PROPOSALS = BUDGETS[0]  # of an image are judged
EXAMPLES = 6  # of the best images, and of the worst
MOST_BOXES = 100  # of an example's objects, and of its detections


@dataclass(frozen=True)
class _Matches:
    """One image's. A detection that is neither right nor wrong is excused by the protocol."""

    key: str
    objects: np.ndarray  # (G,) TRUE_OBJECT
    takers: np.ndarray  # (G,) the detection that found each, or NEVER
    detections: np.ndarray  # (N,) DETECTION, best first
    wrong: np.ndarray  # (N,) bool

    @property
    def found(self) -> np.ndarray:
        return self.takers < len(self.detections)

    @property
    def right(self) -> np.ndarray:
        return np.bincount(self.takers[self.found], minlength=len(self.detections)) > 0

    @property
    def tally(self) -> Tally:
        return Tally(objects=len(self.objects), found=int(self.found.sum()), wrong=int(self.wrong.sum()))

    def above(self, threshold: float) -> Self:
        """Better detections match first, so dropping the worse ones changes no other verdict."""
        kept = np.count_nonzero(self.detections["score"] >= threshold)
        return replace(self, detections=self.detections[:kept], wrong=self.wrong[:kept])

    def mistakes(self) -> Iterator[tuple[int, int]]:
        """Each missed object's label, with that of the best wrong detection of another class on it."""
        missed, wrong = self.objects[~self.found], self.detections[self.wrong]
        near = (overlaps(wrong["xywh"], missed) >= IOU) & ~_same_class(wrong, missed)
        for column in np.flatnonzero(near.any(axis=0)):
            yield int(missed["label"][column]), int(wrong["label"][near[:, column].argmax()])


def judge_detections(benchmark: Benchmark, found: Mapping[str, Found]) -> Verdicts:
    """Of the detections above the one score that gives the best F1 over all images."""
    detections = counted(benchmark, found)
    edges = detections["image"].searchsorted(np.arange(len(benchmark.images) + 1))
    images = [
        _match_detections(benchmark, key, detections[start:end][:NEVER])
        for key, (start, end) in zip(benchmark.truth, pairwise(edges), strict=True)
    ]
    threshold = _best_threshold(images)
    return _verdicts(
        benchmark, images if threshold is None else [own.above(threshold) for own in images], threshold
    )


def judge_proposals(benchmark: Benchmark, proposals: Mapping[str, np.ndarray]) -> Verdicts:
    """Of each image's best PROPOSALS, given as in `recall_with_curves`. A proposal is never wrong."""
    images = []
    for key in benchmark.truth:
        objects, boxes = benchmark.single_objects(key), proposals.get(key, np.zeros((0, 4)))[:PROPOSALS]
        records = np.zeros(len(boxes), DETECTION)
        records["xywh"], records["label"] = to_xywh(boxes), -1
        (takers,) = first_matches(overlaps(records["xywh"], objects), [IOU])
        images.append(_Matches(key, objects, takers, records, np.zeros(len(records), bool)))
    return _verdicts(benchmark, images, None)


def _same_class(detections: np.ndarray, objects: np.ndarray) -> np.ndarray:
    return detections["label"][:, None] == objects["label"]


def _match_detections(benchmark: Benchmark, key: str, detections: np.ndarray) -> _Matches:
    def fits(objects: np.ndarray) -> np.ndarray:
        return overlaps(detections["xywh"], objects) * _same_class(detections, objects)

    truth, objects = benchmark.truth[key], benchmark.single_objects(key)
    (takers,) = first_matches(fits(objects), [IOU])
    wrong = ~detections["excused"] & (fits(truth[truth["crowd"] | truth["difficult"]]) < IOU).all(axis=1)
    wrong[takers[takers < NEVER]] = False
    return _Matches(key, objects, takers, detections, wrong)


def _best_threshold(images: list[_Matches]) -> float | None:
    scores = np.concatenate([own.detections["score"] for own in images])
    if not len(scores):
        return None
    lowered, places = np.unique(-scores, return_inverse=True)  # equal scores pass a threshold together
    right, wrong = (
        np.bincount(places, np.concatenate(flags)).cumsum()
        for flags in ([own.right for own in images], [own.wrong for own in images])
    )
    objects = max(1, sum(len(own.objects) for own in images))
    return -float(lowered[np.argmax(right / (objects + right + wrong))])


def _verdicts(benchmark: Benchmark, images: list[_Matches], threshold: float | None) -> Verdicts:
    objects, found, wrong = (
        np.bincount(np.concatenate(labels), minlength=len(benchmark.categories))
        for labels in (
            [own.objects["label"] for own in images],
            [own.objects["label"][own.found] for own in images],
            [own.detections["label"][own.wrong] for own in images],
        )
    )
    ranked = sorted((own for own in images if len(own.objects) or own.wrong.any()), key=_merit)
    half = len(ranked) // 2
    return Verdicts(
        threshold=threshold,
        tally=Tally(objects=objects.sum(), found=found.sum(), wrong=wrong.sum()),
        classes={
            category.name: Tally(objects=objects[label], found=found[label], wrong=wrong[label])
            for label, category in enumerate(benchmark.categories)
            if objects[label]
        },
        confusions=commonest(benchmark, (pair for own in images for pair in own.mistakes())),
        best=[_example(benchmark, own) for own in ranked[half:][::-1][:EXAMPLES]],
        worst=[_example(benchmark, own) for own in ranked[:half][:EXAMPLES]],
    )


def _merit(image: _Matches) -> tuple[float, int]:
    """F1, and of equals, found objects less mistakes."""
    tally = image.tally
    mistakes = tally.objects - tally.found + tally.wrong
    return 2 * tally.found / (2 * tally.found + mistakes), tally.found - mistakes


def _example(benchmark: Benchmark, image: _Matches) -> JudgedImage:
    objects = [
        JudgedBox(
            verdict="found" if found else "missed",
            xywh=to_xywh(own["box"][None])[0].round(1).tolist(),
            name=benchmark.categories[own["label"]].name,
        )
        for own, found in zip(image.objects[:MOST_BOXES], image.found, strict=False)
    ]
    detections = []
    for row in np.flatnonzero(image.right | image.wrong)[:MOST_BOXES]:
        own = image.detections[row]
        box = JudgedBox(verdict="wrong" if image.wrong[row] else "right", xywh=own["xywh"].round(1).tolist())
        if own["label"] >= 0:
            box = box.but(name=benchmark.categories[own["label"]].name, score=float(own["score"]))
        detections.append(box)
    return JudgedImage(key=image.key, tally=image.tally, boxes=objects + detections)
