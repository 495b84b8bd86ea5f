"""The paper's recipes with a tiny backbone. benchmarks/paper_recipes.py runs them with their own."""

import json
import os
import signal
from pathlib import Path

import pytest
import tiny
import torch
from safetensors.torch import load_file

from vild import workflows
from vild.models import Detector
from vild.schemas.errors import TrainingStoppedError, VildError
from vild.schemas.recipe_files import BUILT_IN, load_settings
from vild.trainer import loop

on_a_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="only a CPU trains repeatably")
PAPER = {"novel": "plum", "recipe": "paper-r50"}
BOX_LOSSES = {"text", "image", "box", "rpn_score", "rpn_box"}


def weights(run):
    return Path(run, "weights.safetensors").read_bytes()


def losses(run):
    lines = Path(run, "metrics.jsonl").read_text().splitlines()
    return {name for line in lines for name in json.loads(line)} - {"part", "step"}


def with_masks(only=lambda annotation: True):
    workflows.import_dataset(tiny.add_masks(Path("data/train.json"), only), "toy")


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ("paper-r50", ("resnet50", 180_000, 0.5, 256, 1024, (2, 6), (0.1, 2))),
        ("paper-r152-coco", ("resnet152", 45_000, 2, 256, 1024, (2, 6), (0.1, 2))),
        ("paper-b7", ("efficientnet_b7", 180_000, 1, 512, 1024, (3, 3), (0.5, 2))),
        ("paper-b7-align", ("efficientnet_b7", 180_000, 1, 1024, 2048, (3, 3), (0.5, 2))),
    ],
)
def test_recipes_hold_the_papers_values(recipe, expected):
    settings = load_settings(recipe)
    rcnn, heads = settings.rcnn, settings.heads
    shape = (rcnn.pyramid_channels, heads.width, rcnn.roi_levels, rcnn.jitter)
    assert (rcnn.backbone, rcnn.steps, heads.distillation_weight, *shape) == expected
    assert (settings.proposals, rcnn.batch_size, rcnn.learning_rate, rcnn.image_size) == (
        300,
        256,
        0.32,
        1024,
    )


@pytest.mark.parametrize(
    ("recipe", "weights"),
    [("paper-r50", [0.5, 0.5, 1]), ("paper-r152", [2, 1, 1]), ("paper-b7-coco", [1, 1, 1])],
)
def test_each_method_has_the_papers_distillation_weight(recipe, weights):
    methods = ("vild-ensemble", "vild", "vild-image")
    assert [load_settings(recipe, {"method": own}).heads.distillation_weight for own in methods] == weights


@pytest.mark.parametrize("recipe", [name for name in BUILT_IN if not load_settings(name).lite])
def test_every_recipe_trains_and_detects(project, teacher, recipe):
    with_masks(lambda annotation: annotation["image_id"] % 2)
    offline = {"teacher": teacher, "rcnn.pretrained": False, "rcnn.frozen_norms": False, "rcnn.steps": 2}
    tiny.cli("train", "--data", "toy", "--recipe", recipe, "--out", "run", *tiny.words(tiny.RCNN | offline))
    assert losses("run") == BOX_LOSSES | {"mask"}
    found = Detector.load("run")("data/val/0501.jpg", threshold=0)
    assert found.masks.shape == (len(found), 150, 100)
    assert len(found) > 0


def test_images_without_masks_train_the_boxes_only(project):
    workflows.train("toy", "run", settings=tiny.RCNN, **PAPER)
    assert losses("run") == BOX_LOSSES
    assert Detector.load("run")("data/val/0501.jpg").masks is None


def test_run_mines_the_first_stage_and_the_teacher_scores_the_second(teacher, tmp_path):
    tiny.add_masks(tiny.make_coco(tmp_path / "data", 4))
    tiny.add_masks(tiny.make_coco(tmp_path / "data", 2, "val", first=500))
    outcome = workflows.run("data", settings=tiny.RCNN | {"teacher": teacher}, **PAPER)
    assert (outcome.embed.regions, outcome.eval.segm_images) == (4 * 8, 2)
    first = workflows.proposals("data-val", outcome.rpn.path)
    scored = workflows.eval(outcome.rpn.path, "data-val", method="clip-on-crops", k=8)
    second = workflows.proposals("data-val", outcome.rpn.path, second_stage=True)
    assert (scored.segm_images, second.computed) == (2, 0)
    assert tiny.shards(first.path)[0].read_bytes() != tiny.shards(second.path)[0].read_bytes()
    settings = tiny.RCNN | {"teacher": teacher}
    deeper = workflows.run("data", novel="plum", recipe="paper-r152", settings=settings, until="embed")
    assert (deeper.rpn.trained, deeper.embed.computed) == (False, 0)
    with pytest.raises(VildError, match=r"other rcnn\."):
        workflows.run("data", settings=settings | {"rcnn.steps": 9}, **PAPER)
    with pytest.raises(VildError, match=r"mask-rcnn, not lite.*--retrain-proposer"):
        workflows.run("data", novel="plum", settings=tiny.SETTINGS | {"teacher": teacher})


@on_a_cpu
@pytest.mark.parametrize(
    ("recipe", "settings"), [("lite", tiny.SETTINGS), ("paper-r50", tiny.RCNN)], ids=["lite", "paper"]
)
def test_deleting_the_novel_annotations_changes_no_weight(teacher, tmp_path, recipe, settings):
    def only_novel_in_one_image(document):
        document["annotations"] = [
            a for a in document["annotations"] if a["image_id"] or a["category_id"] == 3
        ]

    def delete(document):
        document["annotations"] = [a for a in document["annotations"] if a["category_id"] != 3]

    path, runs = tiny.add_masks(tiny.make_coco(tmp_path / "data", 6)), []
    settings = settings | {"teacher": teacher, "repeat_threshold": 1}
    for change in (only_novel_in_one_image, delete):
        tiny.edit_json(path, change)
        own = workflows.run("data", novel="plum", recipe=recipe, settings=settings, store=change.__name__)
        runs.append((own.train.path, weights(own.rpn.path), weights(own.train.path)))
    assert runs[0][0] != runs[1][0]
    assert runs[0][1:] == runs[1][1:]


@on_a_cpu
def test_a_stopped_run_resumes_to_the_same_weights(project, monkeypatch):
    workflows.train("toy", "whole", settings=tiny.RCNN, **PAPER)
    step = loop._step
    with monkeypatch.context() as patch, pytest.raises(TrainingStoppedError):
        patch.setattr(loop, "_step", lambda *own: os.kill(os.getpid(), signal.SIGTERM) or step(*own))
        workflows.train("toy", "resumed", settings=tiny.RCNN, **PAPER)
    workflows.train("toy", "resumed", settings=tiny.RCNN, **PAPER)
    assert weights("resumed") == weights("whole")


def test_init_takes_all_but_the_heads(project):
    workflows.rpn("toy", "first", settings=tiny.RCNN, **PAPER)
    still = tiny.RCNN | {"rcnn.learning_rate": 1e-12, "seed": 1}
    workflows.train("toy", "second", init="first", settings=still, **PAPER)
    first, second = (load_file(f"{run}/weights.safetensors") for run in ("first", "second"))
    torch.testing.assert_close(first["localiser.output.weight"], second["localiser.output.weight"])
    with pytest.raises(VildError, match="another backbone or other widths"):
        workflows.train("toy", "third", init="first", settings=still | {"rcnn.head_channels": 4}, **PAPER)


@pytest.mark.parametrize(
    ("recipe", "changes", "message"),
    [
        ("paper-r50", {"heads.epochs": 2}, "no effect on the mask-rcnn"),
        ("lite", {"rcnn.steps": 2}, "no effect on the lite"),
        ("paper-r5", {}, "Did you mean paper-r50"),
        ("paper-r50", {"rcnn.jitter": "2,1"}, "lower end first"),
        ("lite", {"words": "glove.txt"}, "method=vild-text"),
        ("lite", {"heads.distillation_loss": "l3"}, "l1, l2 or package"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(recipe, changes, message):
    with pytest.raises(VildError, match=message):
        load_settings(recipe, changes)


def test_a_recipe_extends_another_and_epochs_replace_its_steps():
    Path("mine").mkdir()
    Path("mine/base.toml").write_text('extends = "paper-r152"\nrcnn.epochs = 3')
    Path("mine/top.toml").write_text('extends = "base.toml"\nseed = 4')
    settings = load_settings("mine/top.toml")
    assert (settings.rcnn.backbone, settings.rcnn.total_steps(100), settings.seed) == ("resnet152", 300, 4)
    Path("mine/base.toml").write_text('extends = "top.toml"')
    with pytest.raises(VildError, match="extends itself"):
        load_settings("mine/top.toml")
