import json
from pathlib import Path

import numpy as np
import pytest
import tiny
from faster_coco_eval.core import mask as rle

from vild.schemas.errors import VildError
from vild.schemas.runs import read_run
from vild.schemas.store import Store
from vild.workflows import detect, import_dataset, run, train
from vild.workflows import eval as evaluate
from vild.workflows.scenes import BASE, NOVEL, write_scenes


@pytest.fixture
def settings(teacher):
    return tiny.SETTINGS | {"teacher": teacher, "proposals": 8}


def test_a_second_run_writes_nothing(project, settings):
    def files():
        return {path: path.stat().st_mtime_ns for path in project.rglob("*") if path.is_file()}

    before = files()
    assert run("data", name="toy", novel="plum", settings=settings).eval.images == 4
    assert files() == before


def test_a_proposer_that_saw_a_novel_class_is_refused_until_retrained(project, settings):
    with pytest.raises(VildError, match=r"trained on lime.*--retrain-proposer"):
        run("data", name="toy", novel="lime", settings=settings)
    outcome = run("data", name="toy", novel="lime", settings=settings, retrain_proposer=True)
    assert (outcome.rpn.trained, outcome.train.path, outcome.eval.novel_seen) == (True, "runs/toy-2", [])


def test_held_out_images_stay_held_out_as_the_dataset_grows(tmp_path):
    def sides(count):
        run(tiny.make_coco(tmp_path / "data", count), name="toy", holdout=0.3, until="import")
        return [{image.image_key for image in Store().dataset(name).images()} for name in ("toy", "toy-val")]

    (train, val), (later_train, later_val) = sides(20), sides(40)
    assert (len(train | val), train & val) == (20, set())
    assert train < later_train
    assert val < later_val


def test_detect_goes_past_a_bad_file_and_replaces_no_photo(project):
    Path("data/val/bad.jpg").write_text("no image")
    before = Path("data/val/0500.jpg").read_bytes()
    result = detect("data/val", "runs/toy", classes="tomato", threshold=0, out="data/val")
    assert [failure.key for failure in result.failures] == ["data/val/bad.jpg"]
    assert result.images[0].picture == "data/val/0500-2.jpg"
    assert Path("data/val/0500.jpg").read_bytes() == before


def test_the_demos_scenes_have_exact_masks_overlap_and_a_range_of_sizes():
    assert len(BASE | NOVEL) >= 20
    assert len(NOVEL) >= 5
    write_scenes(Path("scenes"), "train", 6, seed=0)
    annotations = json.loads(Path("scenes/train.json").read_text())["annotations"]
    for annotation in annotations:
        rows, columns = np.nonzero(rle.decode(annotation["segmentation"]))
        assert annotation["bbox"] == [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]
    areas = [annotation["area"] for annotation in annotations]
    assert max(areas) > 10 * min(areas)
    scenes = [[a for a in annotations if a["image_id"] == number] for number in range(6)]
    assert all(sum(rle.decode(a["segmentation"]) for a in own).max() == 1 for own in scenes)
    boxes = [np.array([a["bbox"] for a in own]) for own in scenes]
    assert any(np.triu(rle.iou(own, own, [0] * len(own)), 1).any() for own in boxes)


def test_the_proposer_is_kept_whatever_the_output_folder_or_name(project, settings, crops_seen):
    assert not run("data", name="renamed", novel="plum", settings=settings, until="embed").rpn.trained
    assert crops_seen == []
    tiny.make_coco(project / "data", 13)
    assert run("data", name="toy", novel="plum", settings=settings, out="elsewhere/run").embed.computed == 8


def test_a_proposer_with_another_trunk_is_refused_before_the_teacher_is_paid(project, settings):
    with pytest.raises(VildError, match=r"other trunk.*--retrain-proposer"):
        run("data", name="toy", novel="plum", settings=settings | {"trunk.long_side": 96}, until="rpn")


def test_a_default_name_is_not_taken_from_other_images(tmp_path):
    run(tiny.make_coco(tmp_path / "birds/data", 3), until="import")
    with pytest.raises(VildError, match="its own --name"):
        run(tiny.make_coco(tmp_path / "cars/data", 3, first=50), until="import")
    assert Store().dataset("data").images()[0].image_key == "0000.jpg"


def test_scoring_on_images_that_the_proposer_saw_is_reported(project, settings):
    outcome = run("data", name="toy", novel="plum", settings=settings, holdout=0.4)
    assert f"trained on {outcome.eval.images} of these images" in outcome.eval.warnings[0]


def test_a_name_that_the_teacher_cannot_read_is_refused_before_any_training(tmp_path, settings):
    source = tiny.make_coco(tmp_path / "data", 2)
    tiny.edit_json(source, lambda coco: coco["categories"][0].update(name="very " * 80 + "long"))
    with pytest.raises(VildError, match="too long"):
        run(source, settings=settings)
    assert not Path("store/proposers").exists()


def test_lite_by_name_is_not_answered_with_a_proposer_on_another_trunk(project, settings):
    unsaid = {key: value for key, value in settings.items() if key != "trunk.long_side"}
    assert not run("data", name="toy", novel="plum", settings=unsaid).train.trained
    with pytest.raises(VildError, match=r"other trunk.long_side.*--retrain-proposer"):
        run("data", name="toy", novel="plum", recipe="lite", settings=unsaid)


def test_a_first_run_does_not_take_the_name_of_an_unrelated_validation_set(tmp_path):
    import_dataset(tiny.make_coco(tmp_path / "mine", 2, first=90), "data-val")
    tiny.make_coco(tmp_path / "data", 2)
    for _ in range(2):
        with pytest.raises(VildError, match="data-val"):
            run("data", val=tiny.make_coco(tmp_path / "other", 2, first=50), until="import")
    assert Store().dataset("data-val").images()[0].image_key == "0090.jpg"


def test_a_run_is_not_trained_over_the_one_that_it_starts_from(project):
    with pytest.raises(VildError, match="another folder than --init"):
        train("toy", "runs/toy", init="runs/../runs/toy", overwrite=True)
    assert Path("runs/toy/weights.safetensors").exists()


def test_scoring_in_a_store_without_the_training_images_says_so(project):
    import_dataset("data/train.json", "again", limit=2, store="other")
    assert any("is unknown" in own for own in evaluate("runs/toy", "again", store="other").warnings)


def test_an_interrupted_results_file_does_not_appear(project, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("vild.trainer.results_files._results", interrupt)
    with pytest.raises(KeyboardInterrupt):
        evaluate("runs/toy", "toy-val", out="found.json")
    assert not Path("found.json").exists()


def test_a_holdout_that_picks_nothing_names_its_cause_and_imports_nothing(tmp_path):
    with pytest.raises(VildError, match="too few images for --holdout"):
        run(tiny.make_coco(tmp_path / "data", 2), holdout=0.001, until="import")
    assert not Store().names()


def test_classes_without_boxes_are_scored_as_novel_or_reported_as_unscored(tmp_path, settings):
    def without(category):
        return lambda d: d.update(annotations=[a for a in d["annotations"] if a["category_id"] != category])

    tiny.edit_json(tiny.make_coco(tmp_path / "data", 2), without(2))
    tiny.edit_json(tiny.make_coco(tmp_path / "data", 2, "val", first=50), without(3))
    outcome = run("data", novel="plum", settings=settings)
    assert read_run(outcome.train.path).scarce == ("lime",)
    assert any("no novel figures" in own for own in outcome.eval.warnings)
