import math

import numpy as np
import pytest
import torch
from torch.nn.functional import pad

from vild.models.localiser import Localiser
from vild.models.localiser_v1 import LocaliserV1
from vild.models.maps import Maps
from vild.models.refiner import BINS, Refined
from vild.trainer.class_balance import class_weights
from vild.trainer.examples import Example

EXTENTS, BOXES = torch.tensor([[7.0, 5]]), torch.tensor([[[4.0, 1, 7, 4], [0, 0, 7, 5]]])


@pytest.fixture
def features():
    torch.manual_seed(0)
    alone = torch.randn(1, 5, 7, 54)
    return alone, pad(alone, (0, 0, 0, 2, 0, 3))


def test_padding_changes_no_prediction(features):
    localiser = Localiser(54, 8, colours=True)
    (alone, own), (padded, others) = (localiser.dense(each, EXTENTS) for each in features)
    torch.testing.assert_close(padded.boxes[padded.inside], alone.boxes[0])
    torch.testing.assert_close(*(vars(localiser.refiner(views, BOXES)) for views in (own, others)))


def test_padding_changes_no_prediction_of_version_1(features):
    localiser = LocaliserV1(54, 8)
    alone, padded = (localiser.dense(each, EXTENTS) for each in features)
    torch.testing.assert_close(padded.boxes[padded.inside], alone.boxes[0])
    torch.testing.assert_close(
        *(localiser.refiner(localiser.refiner.project(each), BOXES, EXTENTS) for each in features)
    )


def test_a_side_lies_at_the_mean_of_its_bins():
    # Bins are 2 wide and 1 high.
    window, chances = torch.tensor([[[10.0, 20, 42, 36]]]), torch.zeros(1, 1, 4, BINS)
    chances[..., 0, 3] = chances[..., 1, 0] = chances[..., 3, 15] = 1
    chances[..., 2, 9:11] = 0.5
    refined = Refined(window, chances.log(), torch.zeros(1, 1), torch.zeros(1, 1))
    assert refined.boxes[0, 0].tolist() == [17, 20.5, 30, 35.5]
    assert refined.places(refined.boxes)[0, 0].tolist() == [3, 0, 9.5, 15]


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 9), (14, 3)])
@torch.no_grad()
def test_any_grid_gives_boxes_in_the_image_best_first(rows, columns):
    extents = torch.tensor([[columns, rows]], dtype=torch.float32)
    maps = Maps([torch.randn(1, rows, columns, 6)], extents)
    boxes, scores = Localiser(6, 8, colours=False).propose(maps)
    assert len(boxes) == 4 * rows * columns
    assert (boxes >= 0).all() and (boxes[:, 2:] <= extents).all() and (boxes[:, 2:] > boxes[:, :2]).all()
    assert (scores.diff() <= 0).all() and 0 < scores[0] < 1


def test_a_rare_class_counts_for_more_and_the_mean_box_for_one():
    examples = [Example(None, None, np.array(own)) for own in ([0] * 15 + [2], [0])]
    common, _, rare = class_weights(examples, 0.5)
    assert math.isclose(rare / common, 4, rel_tol=1e-6)
    assert math.isclose(16 * common + rare, 17, rel_tol=1e-6)
    assert class_weights(examples, 0).tolist() == [1, 1, 1]
