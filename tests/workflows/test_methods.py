"""Each method of the paper from the command line, with its scores worked out again in NumPy."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tiny
import torch
from pycocotools import mask
from safetensors.numpy import load_file
from tiny import softmax, unit
from torchvision.ops import nms

from vild import workflows
from vild.cli import reports
from vild.models import Detector
from vild.models.student import from_pixels
from vild.models.teacher import find_teacher
from vild.models.vocabulary import class_vectors
from vild.schemas.errors import VildError
from vild.schemas.names import COLOURS
from vild.schemas.records import Category
from vild.schemas.templates import ONE

IMAGE = "data/val/0501.jpg"


def train(out, **changes):
    settings = tiny.SETTINGS | {"scoring.scenery": False, "scoring.parts_yield": False} | changes
    return tiny.cli("train", "--data", "toy", "--novel", "plum", "--out", out, *tiny.words(settings))


def vectors_of(teacher, names, *templates):
    return class_vectors(find_teacher(teacher), [Category(name=n) for n in names], *templates).numpy()


def looked_at(run):
    student = tiny.student(run)
    return student, student.look(student.trunk(student.trunk.pixels(tiny.Image.open(IMAGE))))


def best_result(*arguments):
    tiny.cli("eval", *arguments, "--data", "toy-val", "--out", "found.json")
    results = json.loads(Path("found.json").read_text())
    best = max((own for own in results if own["image_id"] == 501), key=lambda own: own["score"])
    return best["score"], best["category_id"] - 1, {own["category_id"] for own in results}


@pytest.mark.parametrize("method", ["vild-text", "vild", "vild-image", "supervised", "supervised-all"])
def test_a_trained_method_scores_by_its_equation(project, teacher, method):
    train("run", method=method)
    student, maps = looked_at("run")
    boxes, objectness = student.candidates(maps)
    with torch.no_grad():
        outputs = student.heads.text(student.heads.pool(maps, [boxes])).cpu().numpy()
    classes, tau = vectors_of(teacher, tiny.COLOURS), find_teacher(teacher).temperature
    if method.startswith("supervised"):
        chances = softmax(outputs)[:, 1:]
    elif method == "vild-image":
        chances = softmax(unit(outputs) @ classes.T / tau)
    else:
        background = unit(load_file("run/weights.safetensors")["heads.background"])
        chances = softmax(unit(outputs) @ np.vstack([background, classes]).T / tau)[:, 1:]
    scores = np.sqrt(chances * objectness.cpu().numpy()[:, None])
    score, label, reported = best_result("run")
    assert score == pytest.approx(scores.max(), rel=0.02)
    assert scores[:, label].max() == pytest.approx(scores.max(), rel=0.02)
    assert method != "supervised" or reported <= {1, 2}
    assert not any(key.startswith("heads.image") for key in load_file("run/weights.safetensors"))
    assert workflows.eval("run", "toy-val").novel_seen == (["plum"] if method == "supervised-all" else [])


def test_a_learned_classifier_refuses_new_names(project):
    train("run", method="supervised")
    with pytest.raises(VildError, match="does not know plum"):
        workflows.detect(IMAGE, "run", classes="lime, plum")


@pytest.mark.parametrize(
    ("method", "flag"),
    [
        ("clip-on-crops", "--objectness"),
        ("clip-on-crops", "--no-objectness"),
        ("vild-text+clip", "--objectness"),
    ],
)
def test_the_teacher_at_test_time_is_paid_once(project, teacher, crops_seen, method, flag):
    train("run", method="vild-text", **{"scoring.background_helps_novel": False})
    score, label, _ = best_result("run", "--method", method, "-k", 5, flag)
    assert 0 < sum(crops_seen) <= 4 * 5 * 2

    paid, embedded = sum(crops_seen), workflows.embed("toy-val", teacher=teacher)
    rows = pq.read_table(embedded.path, filters=[("image_key", "=", "0501.jpg")]).to_pydict()
    classes, tau = vectors_of(teacher, tiny.COLOURS), find_teacher(teacher).temperature
    scores = softmax(np.array(rows["embedding"], np.float32) @ classes.T / tau)
    if method == "vild-text+clip":
        student, maps = looked_at("run")
        text = (
            student.embed(maps, from_pixels(torch.tensor(rows["box"]), maps, (150, 100))).text.cpu().numpy()
        )
        background = unit(load_file("run/weights.safetensors")["heads.background"])
        p_text, share = (
            softmax(text @ np.vstack([background, classes]).T / tau)[:, 1:],
            np.array([2, 2, 1]) / 3,
        )
        scores = p_text**share * scores ** (1 - share)
    if flag == "--objectness":
        scores = np.sqrt(scores * np.array(rows["objectness"])[:, None])
    assert (score, label) == (pytest.approx(scores.max(), rel=1e-3), scores.max(axis=0).argmax())
    workflows.eval("store/proposers/toy-proposer", "toy-val", method="clip-on-crops", k=5, teacher=teacher)
    assert sum(crops_seen) == paid


def test_the_teachers_accuracy_is_that_of_its_vectors_for_the_true_boxes(project, teacher):
    found = tiny.cli("eval", "runs/toy", "--data", "toy-val", "--teacher-accuracy")["accuracy"]
    vectors = tiny.vectors(workflows.embed("toy-val", teacher=teacher).path)
    right = (vectors @ vectors_of(teacher, tiny.COLOURS).T).argmax(axis=1) == np.tile([0, 1, 2], 4)
    assert found["teacher"]["all"]["top1"] == pytest.approx(100 * right.mean())
    assert found["student"]["boxes"] == 12


def test_word_vectors_stand_in_for_the_teacher(project):
    Path("glove.txt").write_text("tomato 3 4 0\nlime 0 0 2\nplum 1 1 1\nkite 1 0 0\n")
    train("run", method="vild-text", words="glove.txt")
    np.testing.assert_allclose(
        load_file("run/weights.safetensors")["heads.base_vectors"], [[0.6, 0.8, 0], [0, 0, 1]]
    )
    Path("glove.txt").rename("moved.txt")
    with pytest.raises(VildError, match="--teacher"):
        workflows.detect(IMAGE, "run", classes="kite")
    (found,) = workflows.detect(IMAGE, "run", classes="kite", threshold=0, teacher="moved.txt").images
    assert {own["name"] for own in found.detections} == {"kite"}


def test_a_run_keeps_its_templates_for_new_names(project, teacher):
    train("run", templates="one")
    query = Detector.load("run").namer.query([Category(name="lime"), Category(name="kite")])
    np.testing.assert_allclose(query.classes.cpu(), vectors_of(teacher, ["lime", "kite"], ONE), atol=1e-6)


def test_attributes_multiply_into_the_classes_scores(project, teacher):
    arguments = ("detect", IMAGE, "--model", "runs/toy", "--threshold", 0, "--classes", "lime")
    (found,) = tiny.cli(*arguments, "--attributes", "colours")["images"]
    detector, (student, maps) = Detector.load("runs/toy"), looked_at("runs/toy")
    boxes, objectness = student.candidates(maps)
    kept = nms(boxes, objectness, 0.7)[:100]
    regions, objectness = student.embed(maps, boxes[kept]), objectness[kept]
    query = detector.namer.query([Category(name="lime")], rivals=True)
    p_class = detector.namer.class_scores(regions.text, regions.image, query).cpu().numpy()
    cosines = regions.image.cpu().numpy() @ vectors_of(teacher, COLOURS).T
    joint = np.sqrt(
        p_class * softmax(cosines / find_teacher(teacher).temperature) * objectness.cpu().numpy()[:, None]
    )
    assert len(COLOURS) == 11
    assert found["detections"][0]["score"] == pytest.approx(joint.max(), abs=1e-3)  # vectors are float16
    assert found["detections"][0]["name"] == f"{COLOURS[joint.max(axis=0).argmax()]} lime"
    best_alone = float(detector(IMAGE, "lime", threshold=0).scores[0])
    assert len(detector(IMAGE, "lime", best_alone * 0.999, attributes="colours")) > 0


def test_detect_reports_masks_as_coco_does(project):
    with pytest.raises(VildError, match="no mask head"):
        workflows.detect(IMAGE, "runs/toy", masks=True)
    workflows.import_dataset(tiny.add_masks(Path("data/train.json")), "toy")
    train("run", **{"masks.steps": 10})
    (found,) = tiny.cli("detect", IMAGE, "--model", "run", "--masks", "--threshold", 0, "--out", "drawn")[
        "images"
    ]
    masks = Detector.load("run")(IMAGE, threshold=0).masks
    assert masks.any()
    assert (mask.decode([own["mask"] for own in found["detections"]]).transpose(2, 0, 1) == masks).all()
    assert Detector.load("run")(IMAGE, threshold=1).masks.shape == (0, 150, 100)


def test_the_documented_loss_of_ones_own_trains(project, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/training.md").read_text()
    Path("my_losses.py").write_text(re.search(r"```python\n(# my_losses.py.*?)```", page, re.S)[1])
    monkeypatch.delitem(sys.modules, "my_losses", raising=False)
    own = {"heads.distillation_loss": "my_losses:cosine"}
    train("run", **own)
    metrics = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[0])
    assert 0 < metrics["image"] <= 0.5 * 2  # where L1 starts above 2
    Path("my_losses.py").write_text("def cosine(student, teacher):\n    return 1.0\n")
    del sys.modules["my_losses"]
    with pytest.raises(VildError, match="other data or settings"):
        train("run", **own)
    with pytest.raises(VildError, match="must return one number"):
        train("other", **own)
    del sys.modules["my_losses"]
    Path("my_losses.py").write_text("raise SystemExit")
    assert workflows.detect(IMAGE, "run", threshold=0).images[0].detections


def test_one_command_gives_the_ablation_from_one_table(project, teacher, crops_seen):
    other = tiny.make_coco(project / "other", 2, first=900)
    options = {"novel": "plum", "name": "toy", "k": 3, "transfer": [other]}
    settings = tiny.SETTINGS | {"teacher": teacher, "proposals": 8}
    result = workflows.ablate("data", settings=settings, **options)
    assert sum(crops_seen) <= 2 * (4 * 3 + 4 * 3 + 2 * 3)  # test-time boxes and true boxes alone
    seen = {name: own.novel_seen for name, own in result.methods.items()}
    assert [name for name in seen if seen[name]] == [name for name in seen if "base + novel" in name]
    assert [own.novel_seen for own in result.proposers.values()] == [[], ["plum"]]
    distilled = [
        json.loads(path.read_text())["distillation"] for path in Path(result.path).glob("vild*/run.json")
    ]
    assert sorted(own["embeddings"] or "" for own in distilled) == ["", *[result.embeddings] * 3]
    ensemble = result.methods["ViLD-ensemble"].bbox
    assert f"| ViLD-ensemble | {ensemble['novel']['AP50']:.1f} |" in "\n".join(reports.lines(result))

    paid = sum(crops_seen)
    again = tiny.cli(
        "ablate", "data", "--novel=plum", "--name=toy", "-k3", "--transfer", other, *tiny.words(settings)
    )
    assert again == json.loads(reports.as_json(result))
    assert sum(crops_seen) == paid


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"words": "none.txt"}, "Cannot read"),
        ({"transfer": ["data/val"]}, "has no labels"),
        ({"settings": {"heads.distillation_loss": "none:f"}}, "Cannot load"),
    ],
)
def test_an_ablation_refuses_bad_input_before_it_trains(tmp_path, teacher, options, message):
    tiny.make_coco(tmp_path / "data", 2)
    tiny.make_coco(tmp_path / "data", 2, "val", first=500)
    settings = tiny.SETTINGS | {"teacher": teacher} | options.get("settings", {})
    with pytest.raises(VildError, match=message):
        workflows.ablate("data", novel="plum", **options | {"settings": settings})
    assert not Path("store/proposers").exists()


def test_parts_yield_lowers_some_scores_of_the_same_detections(project):
    found = []
    for wanted in (False, True):
        train(f"run-{wanted}", **{"scoring.parts_yield": wanted})
        workflows.eval(f"run-{wanted}", "toy-val", out=f"{wanted}.json", report=False)
        results = json.loads(Path(f"{wanted}.json").read_text())
        found.append({(own["image_id"], own["category_id"], *own["bbox"]): own["score"] for own in results})
    assert found[0].keys() == found[1].keys()
    ratios = [found[1][key] / score for key, score in found[0].items()]
    assert min(ratios) < 0.9
    assert max(ratios) == pytest.approx(1)
