import math

import numpy as np
import pytest
import torch

from vild.schemas.dataset import Labels
from vild.trainer.average_precision import class_precisions, figures
from vild.trainer.head_losses import distillation_loss, text_loss
from vild.trainer.localiser_losses import point_targets


def test_distillation_sums_over_the_width_and_averages_over_regions():
    student, teacher = torch.tensor([[1.0, 0], [0.6, 0.8]]), torch.tensor([[0.0, 1], [0.6, 0.8]])
    assert distillation_loss(student, teacher) == pytest.approx((2 + 0) / 2)


def test_the_text_loss_divides_cosines_by_the_temperature():
    loss = text_loss(torch.tensor([[0.6, 0.8]]), torch.eye(2), torch.tensor([0]), 0.1)
    assert loss == pytest.approx(math.log(1 + math.exp(2)))


def test_a_point_belongs_to_the_smallest_box_that_holds_it():
    points = torch.tensor([[4.0, 2], [1.5, 1], [9, 9], [6.25, 3.25]])
    boxes = torch.tensor([[0.0, 0, 8, 4], [1, 0, 3, 2], [6.3, 3.3, 6.4, 3.4]])
    targets = point_targets(points, torch.ones(4, dtype=torch.bool), boxes)
    assert targets.positions.tolist() == [0, 1, 3]
    assert torch.equal(targets.boxes, boxes)
    assert targets.centredness[:2].tolist() == pytest.approx([1, math.sqrt(0.5 / 1.5)])


def test_average_precision_worked_out_on_paper():
    boxes = np.float32([[0, 0, 10, 20], [50, 0, 60, 20], [0, 50, 90, 90]])
    truth = Labels(boxes, np.array(["cat"] * 3), np.array([False, False, True]), np.float32([200, 200, 3600]))
    # A hit, one inside the crowd region, a miss, and a hit at IoU 0.62.
    found = np.float32([[0, 0, 10, 20], [5, 55, 15, 65], [20, 0, 30, 20], [50, 0, 60, 12.4]])
    precisions = class_precisions(
        [truth], [(found, np.float32([0.9, 0.8, 0.7, 0.6]), np.ones(4, int))], ["dog", "cat"]
    )
    both, one = 100 * (51 + 50 * 2 / 3) / 101, 100 * 51 / 101
    expected = {"AP": 0.3 * both + 0.7 * one, "AP50": both, "AP75": one}
    assert figures(precisions, ["cat", "dog"]) == pytest.approx(expected, abs=0.01)
    assert figures(precisions, ["dog"])["AP50"] is None
