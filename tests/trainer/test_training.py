import json
import shutil
from pathlib import Path

import pytest
import tiny
import torch

from vild import workflows
from vild.models import Detector, towers
from vild.models.trunk import Trunk
from vild.schemas.errors import VildError
from vild.schemas.runs import read_run
from vild.workflows import embed, import_dataset, proposals, rpn, train

on_a_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="only a CPU trains repeatably")


def weights(run):
    return Path(run, "weights.safetensors").read_bytes()


def test_a_student_learns_to_find_base_classes(teacher, tmp_path):
    tiny.add_masks(tiny.make_coco(tmp_path / "data", 48), lambda own: own["image_id"] % 3)
    tiny.add_masks(tiny.make_coco(tmp_path / "data", 12, "val", first=500))
    longer = {
        "localiser.width": 32,
        "localiser.min_steps": 200,
        "heads.min_steps": 200,
        "masks.steps": 80,
        "scoring.temperature": 0.01,
    }
    outcome = workflows.run("data", novel="plum", settings=tiny.SETTINGS | longer | {"teacher": teacher})
    assert outcome.eval.bbox["base"]["AP50"] > 60
    assert outcome.eval.segm["base"]["AP50"] > 50
    metrics = map(json.loads, Path("runs/data/metrics.jsonl").read_text().splitlines())
    distances = [line["image"] for line in metrics if line["part"] == "heads"]
    assert distances[-1] < distances[0] / 2


@on_a_cpu
def test_novel_labels_change_no_weight(project, teacher):
    def scramble(document):
        for annotation in document["annotations"]:
            if annotation["category_id"] == 3:
                annotation["bbox"] = [1, 1, 50, 9]
        document["categories"][2]["name"] = "grape"

    tiny.edit_json(project / "data/train.json", scramble)
    import_dataset("data/train.json", "toy")
    rpn("toy", "proposer", novel="grape", settings=tiny.SETTINGS)
    train("toy", "student", novel="grape", settings=tiny.SETTINGS)
    assert weights("proposer") == weights("store/proposers/toy-proposer")
    assert weights("student") == weights("runs/toy")


def test_training_never_builds_the_teachers_image_encoder(project, monkeypatch):
    monkeypatch.setenv("VILD_CACHE", str(project / "empty"))
    monkeypatch.delattr(towers, "_build_vision_tower")
    monkeypatch.delattr("open_clip.model._build_vision_tower")
    assert train("toy", "student", settings=tiny.SETTINGS).trained


@on_a_cpu
def test_storing_trunk_features_changes_no_weight(project):
    shutil.rmtree("store/tables/features")
    rpn("toy", "proposer", novel="plum", settings=tiny.SETTINGS | {"feature_cache_gb": 0})
    assert not Path("store/tables/features").exists()
    assert weights("proposer") == weights("store/proposers/toy-proposer")


def test_stored_trunk_features_are_not_computed_again(project, monkeypatch):
    monkeypatch.delattr(Trunk, "forward")
    assert train("toy", "student", settings=tiny.SETTINGS).trained


def test_a_finished_run_is_kept_unless_overwritten(project):
    before, other = weights("runs/toy"), tiny.SETTINGS | {"seed": 1}
    assert not train("toy", "runs/toy", novel="plum", settings=tiny.SETTINGS).trained
    with pytest.raises(VildError, match="--overwrite"):
        train("toy", "runs/toy", novel="plum", settings=other)
    assert weights("runs/toy") == before
    train("toy", "runs/toy", novel="plum", settings=other, overwrite=True)
    assert weights("runs/toy") != before
    assert not Path("runs/toy/eval").exists()


def test_labels_that_differ_only_for_scoring_leave_a_run_finished(project):
    def renumber(document):
        for own, key in [(own, "id") for own in document["categories"]] + [
            (own, "category_id") for own in document["annotations"]
        ]:
            own[key] += 10

    tiny.edit_json(project / "data/train.json", renumber)
    import_dataset("data/train.json", "toy")
    assert not train("toy", "runs/toy", novel="plum", settings=tiny.SETTINGS).trained
    tiny.edit_json(project / "data/train.json", lambda document: document["annotations"].pop(0))
    import_dataset("data/train.json", "toy")
    with pytest.raises(VildError, match="other data"):
        train("toy", "runs/toy", novel="plum", settings=tiny.SETTINGS)


def test_a_method_that_needs_no_table_takes_none_that_saw_a_novel_class(project, teacher):
    workflows.eval("runs/toy", "toy-val", teacher_accuracy=True)
    train(
        "toy-val",
        "student",
        novel="plum",
        settings=tiny.SETTINGS | {"method": "vild-text", "teacher": teacher},
    )
    assert workflows.eval("student", "toy").novel_seen == []


@pytest.mark.parametrize(
    "mask", [[[]], [[1, 2, 30, 40]], [1, 2, 30, 2, 30, 40], {"size": [9, 9], "counts": [40, 41]}], ids=str
)
def test_a_faulty_mask_is_left_out_and_its_box_kept(project, caplog, mask):
    tiny.edit_json(
        project / "data/train.json", lambda document: document["annotations"][0].update(segmentation=mask)
    )
    assert import_dataset("data/train.json", "toy").annotations == 36
    assert "their image's size: 1. Their boxes are kept" in caplog.text
    train("toy", "student", settings=tiny.SETTINGS)
    assert not read_run("student").masks


def test_a_folder_of_other_files_is_never_trained_into(project):
    with pytest.raises(VildError, match="not empty"):
        train("toy", "data", settings=tiny.SETTINGS, overwrite=True)


@pytest.mark.parametrize(
    ("setting", "message"),
    [({"precision": "exact"}, "made with precision=fast"), ({"trunk.long_side": 64}, "--init")],
)
def test_a_setting_that_contradicts_the_tables_is_refused(project, setting, message):
    with pytest.raises(VildError, match=message):
        train("toy", "student", settings=tiny.SETTINGS | setting)


@pytest.mark.parametrize(
    ("proposer", "held_out", "seen"),
    [("labels", "plum", []), ("labels", None, ["plum"]), ("found.json", None, None)],
)
def test_evaluation_says_whether_a_novel_class_was_seen(project, teacher, proposer, held_out, seen):
    Path("found.json").write_text('[{"image_id": 0, "bbox": [1, 2, 30, 40], "score": 1}]')
    table = embed("toy", teacher=teacher, proposals=proposals("toy", proposer, novel=held_out).table).table
    train("toy", "student", novel="plum", embeddings=table, settings=tiny.SETTINGS)
    result = workflows.eval("student", "toy-val")
    assert result.novel_seen == seen
    assert bool(result.warnings) == (seen != [])


def test_a_proposal_network_is_no_detector(finished):
    with pytest.raises(VildError, match="proposal network"):
        Detector.load(finished / "store/proposers/toy-proposer")
