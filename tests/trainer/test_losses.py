"""The paper's losses and schedule, worked out in NumPy."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tiny import softmax, unit

from vild.models.heads import Heads
from vild.models.maps import Maps
from vild.models.ranks import ALONE
from vild.models.rpn import AnchorPredictions
from vild.schemas.recipe_files import load_settings
from vild.schemas.runs import read_run
from vild.trainer.head_losses import Objective, head_losses
from vild.trainer.loop import Phase, _step
from vild.trainer.means import Mean, own_shares
from vild.trainer.optimisers import learning_rate, make_optimiser
from vild.trainer.point_losses import point_targets
from vild.trainer.rcnn_losses import rpn_losses
from vild.trainer.sampling import labelled


@pytest.mark.parametrize(
    ("method", "loss", "names"),
    [
        ("vild-ensemble", "l1", {"text", "image"}),
        ("vild", "l1", {"text", "image"}),
        ("vild", "l2", {"text", "image"}),
        ("vild-text", "l1", {"text"}),
        ("vild-image", "l1", {"image"}),
        ("supervised", "l1", {"text"}),
    ],
)
def test_each_methods_losses(finished, method, loss, names):
    changes = {"method": method, "heads.distillation_loss": loss, "heads.distillation_weight": 0.7}
    info = read_run(finished / "runs/toy").but(
        settings=load_settings("lite", changes | {"scoring.temperature": 0.05})
    )
    info = info.but(distillation=None, classifier=True) if method == "supervised" else info
    torch.manual_seed(0)
    heads, random = Heads(info, 3), np.random.default_rng(0)
    classes, targets = unit(random.normal(size=(2, 16))), unit(random.normal(size=(2, 16)))
    if method != "supervised":
        heads.base_vectors.copy_(torch.tensor(classes))
    # Each box is one token of a row, so its pooled features are that token's, twice.
    tokens, boxes = torch.randn(5, 3), torch.tensor([[n, 0.0, n + 1, 1] for n in range(5)])
    sampled = labelled(boxes[:3], boxes[[2, 0]], torch.tensor([0, 1]))
    batch = SimpleNamespace(
        ranks=ALONE, stored_boxes=[boxes[3:]], stored_embeddings=[torch.tensor(targets).float()]
    )
    maps = Maps([tokens[None, None]], torch.tensor([[5.0, 1]]))
    found = own_shares(head_losses(heads, maps, [sampled], batch, Objective.of(info))[0], ALONE)
    assert set(found) == names

    text, image = (head(tokens.tile(2)).detach().numpy() for head in (heads.text, heads.image or heads.text))
    if "text" in names:
        background = unit(heads.background.detach().numpy())
        logits = text if method == "supervised" else unit(text) @ np.vstack([background, classes]).T / 0.05
        assert logits.shape[1] == 3  # no column for the novel class
        assert found["text"].item() == pytest.approx(
            -np.log(softmax(logits)[[0, 1, 2], [2, 0, 1]]).mean(), 1e-4
        )
    if "image" in names:
        distances = np.linalg.norm(unit(image[3:]) - targets, {"l1": 1, "l2": 2}[loss], axis=1)
        assert found["image"].item() == pytest.approx(0.7 * distances.mean(), 1e-4)


def test_the_rpn_ignores_anchors_between_its_thresholds():
    anchors = torch.tensor([[0.0, 0, 10, 20], [0, 0, 10, 9], [50, 50, 60, 70]])  # IoU 0.8, 0.36 and 0
    predicted = AnchorPredictions(anchors, [2, 1], torch.tensor([[1.0, 9, -2]]), torch.zeros(1, 3, 4))
    found = own_shares(rpn_losses(predicted, [(torch.tensor([[0.0, 0, 10, 25]]), False)]), ALONE)
    assert found["rpn_score"] == pytest.approx(np.log1p(np.exp([-1, -2])).mean())
    errors = np.array([2.5 / 20, np.log(25 / 20)])  # of y and height; both beyond Huber's delta
    assert found["rpn_box"] == pytest.approx(((errors - 1 / 18) / 9).sum() / 4)


def test_a_point_belongs_to_the_smallest_box_that_holds_it():
    points = torch.tensor([[4.0, 2], [1.5, 1], [9, 9], [6.25, 3.25]])
    boxes = torch.tensor([[0.0, 0, 8, 4], [1, 0, 3, 2], [6.3, 3.3, 6.4, 3.4]])
    targets = point_targets(points, torch.ones(4, dtype=torch.bool), boxes, torch.ones(3))
    assert targets.positions.tolist() == [0, 1, 3]
    assert torch.equal(targets.boxes, boxes)
    assert targets.centredness[:2].tolist() == pytest.approx([1, np.sqrt(0.5 / 1.5)])


def test_the_papers_schedule_warms_up_and_drops_three_times():
    schedule = load_settings("paper-r50").rcnn
    rates = {
        0: 0.0032,
        500: 0.1616,
        1000: 0.32,
        161_999: 0.32,
        162_000: 0.032,
        171_000: 0.0032,
        175_500: 3.2e-4,
    }
    assert {step: learning_rate(schedule, step, schedule.steps) for step in rates} == pytest.approx(rates)


def test_an_accumulated_step_is_sgd_on_the_whole_batch_and_decays_only_kernels():
    schedule, layer = load_settings("paper-r50", {"rcnn.weight_decay": 0.1}).rcnn, torch.nn.Linear(2, 1)
    weight, bias, rows = layer.weight.detach().clone(), layer.bias.detach().clone(), torch.randn(5, 2)
    phase = Phase(
        "rcnn", layer, schedule, None, lambda b: {"a": Mean.of((b.inputs * layer.weight).sum(1) + layer.bias)}
    )
    parts = [
        SimpleNamespace(inputs=part, share=len(part) / 5, ranks=ALONE, seeds=[0]) for part in rows.split(2)
    ]
    _step(phase, parts, make_optimiser(layer, schedule), 0.5, ALONE)
    torch.testing.assert_close(layer.weight, weight - 0.5 * (rows.mean(dim=0) + 0.1 * weight))
    torch.testing.assert_close(layer.bias, bias - 0.5)
