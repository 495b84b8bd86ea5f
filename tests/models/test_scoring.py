"""The paper's equations for inference, worked out in NumPy."""

import numpy as np
import pytest
import torch
from tiny import softmax, unit
from torchvision.ops import nms

from vild.models.scoring import Query, class_scores, select, with_parts_lowered
from vild.schemas.recipe_files import load_settings

RANDOM = np.random.default_rng(0)
TEXT, IMAGE, CLASSES, BACKGROUND, SCENERY = (
    unit(RANDOM.standard_normal((n, 8), np.float32)) for n in (6, 6, 4, 1, 2)
)
NOVEL, TAU = np.array([False, True, False, True]), 0.2
PAPER, LITE = (load_settings(recipe).scoring for recipe in ("paper-r50", "lite"))

P_TEXT = softmax(TEXT @ np.vstack([BACKGROUND, CLASSES]).T / TAU)
P_IMAGE = softmax(IMAGE @ CLASSES.T / TAU)


def scores(text, image, settings, scenery=SCENERY[:0], asked=range(4)):
    tensors = (CLASSES, np.array(asked), NOVEL[list(asked)], BACKGROUND, scenery)
    text, image = (None if own is None else torch.tensor(own) for own in (text, image))
    return class_scores(text, image, Query(*map(torch.tensor, tensors), TAU), settings)


def test_a_text_head_drops_the_background_column():
    np.testing.assert_allclose(scores(TEXT, None, PAPER), P_TEXT[:, 1:], rtol=1e-5)


def test_an_image_head_has_no_background():
    np.testing.assert_allclose(scores(None, IMAGE, PAPER), P_IMAGE, rtol=1e-5)


def test_the_ensemble_trusts_text_for_base_classes_and_the_image_for_novel_ones():
    base = P_TEXT[:, 1:] ** (2 / 3) * P_IMAGE ** (1 / 3)
    novel = P_TEXT[:, 1:] ** (1 / 3) * P_IMAGE ** (2 / 3)
    np.testing.assert_allclose(scores(TEXT, IMAGE, PAPER), np.where(NOVEL, novel, base), rtol=1e-5)


def test_lite_adds_scenery_and_counts_background_for_novel_classes():
    p_image = softmax(IMAGE @ np.vstack([CLASSES, SCENERY]).T / TAU)
    base = P_TEXT[:, 3] ** (2 / 3) * p_image[:, 2] ** (1 / 3)
    novel = (P_TEXT[:, 2] + P_TEXT[:, 0]) ** (1 / 3) * p_image[:, 1] ** (2 / 3)
    found = scores(TEXT, IMAGE, LITE, SCENERY, asked=[2, 1])
    np.testing.assert_allclose(found, np.stack([base, novel], axis=1), rtol=1e-5)


@pytest.mark.parametrize(
    ("one_label", "expected"), [(False, [(0, 0), (1, 1), (2, 1)]), (True, [(0, 0), (2, 1)])]
)
def test_selection_suppresses_copies(one_label, expected):
    boxes = torch.tensor([[0.0, 0, 10, 20], [0, 0, 10, 21], [30, 0, 40, 20]])
    values = torch.tensor([[0.9, 0.5], [0.6, 0.8], [0.1, 0.7]])
    rows, classes = select(boxes, values * (values > 0.2), most=9, one_label=one_label)
    assert list(zip(rows.tolist(), classes.tolist(), strict=True)) == expected


def test_selection_equals_nms_in_every_class_then_the_best():
    torch.manual_seed(0)
    boxes = torch.tensor([0.0, 0, 30, 50]) + 12 * torch.rand(400, 4)  # so that few survive
    values = torch.rand(400, 5)
    survivors = [(float(values[r, k]), int(r), k) for k in range(5) for r in nms(boxes, values[:, k], 0.5)]
    rows, classes = select(boxes, values, most=14)
    expected = [pair[1:] for pair in sorted(survivors, reverse=True)[:14]]
    assert list(zip(rows.tolist(), classes.tolist(), strict=True)) == expected


def test_a_part_yields_to_the_whole_of_its_own_class_only():
    boxes = torch.tensor([[0.0, 0, 10, 20], [1, 1, 4, 6], [1, 1, 4, 6], [8, 0, 12, 5]])
    scores, classes = torch.tensor([0.8, 0.4, 0.4, 0.4]), torch.tensor([0, 0, 1, 0])
    lowered = with_parts_lowered(boxes, scores, classes)
    assert lowered.tolist() == pytest.approx([0.8, 0.4 / 3**0.5, 0.4, 0.4])
    assert not len(with_parts_lowered(boxes[:0], scores[:0], classes[:0]))
