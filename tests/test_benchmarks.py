"""The benchmarks' own plumbing, so that a change in the package does not leave them broken."""

import math
from types import SimpleNamespace

import accuracy
import detect
import detection_speed
import embed
import large_store
import paper_recipes
import pytest
import scored
import speed
import teacher_speed
import tiny
import trunk
from inputs import Inputs
from rows import Row

from vild import workflows
from vild.models import Detector
from vild.schemas.records import Category


def test_the_teacher_benchmark_gives_vild_the_peers_boxes(tmp_path, teacher):
    source = tiny.make_coco(tmp_path / "data", 2)
    jobs = embed.make_jobs(source, tmp_path / "photos", 24, 4)
    embed.prepare_store(tmp_path / "store", jobs)
    path = workflows.embed("photos", teacher=teacher, precision="exact").path
    cosines = embed.cosines(path, jobs, embed.stock_loop(embed.load_model(teacher), jobs), [])
    assert len(cosines) == 12
    assert cosines.min() > 0.9999


def test_the_recipe_benchmark_counts_the_steps_that_it_times(tmp_path):
    source = tiny.add_masks(tiny.make_coco(tmp_path / "data", 5), lambda own: own["image_id"])
    paper_recipes.write_sample(source, 4, tmp_path / "sample.json")
    assert workflows.import_dataset("sample.json", "sample", images="data/train").annotations == 12
    row = paper_recipes.time_steps("paper-r50", tiny.RCNN | {"method": "supervised"}, tmp_path)
    assert row.startswith("| paper-r50 | 96 | 4 | 3 |")


def test_the_large_store_is_sound_and_is_planned_from_its_markers(tmp_path, monkeypatch):
    monkeypatch.setattr(large_store, "read_categories", lambda _: [Category(name="cat")])
    large_store.write_inputs(tmp_path, 70)
    options = {"teacher": str(tmp_path / "teacher")}
    with monkeypatch.context() as patch:
        patch.setattr("vild.pipeline.embedding.EXACT_PLAN_REGIONS", 100)
        patch.delattr("vild.pipeline.embedding.wanted_in")
        assert workflows.embed("large", dry_run=True, **options).new_regions == 70 * 300
    large_store.write_embeddings(tmp_path)
    assert workflows.embed("large", **options).reused == 70 * 300
    assert workflows.verify().problems == []


def test_the_detection_benchmark_scores_what_detect_writes(project, owl, capsys):
    figures = detect.quality("toy-val", "runs/toy", "store", novel="plum")
    assert set(figures[0]) == {"novel", "base", "all"}
    detect.proposers("toy-val", [owl], "store", 2)
    assert "% of 6, " in capsys.readouterr().out


def test_the_accuracy_benchmark_charges_a_row_for_every_stage_once(tmp_path, teacher):
    bench = accuracy.Bench(tmp_path / "work", "plum", tiny.SETTINGS | {"teacher": teacher})
    bench.imported(tiny.make_coco(tmp_path / "data", 3), "coco")
    bench.imported(tiny.make_coco(tmp_path / "data", 2, "val", first=500), "coco-val")
    row = bench.row("lite", transfer=False)
    stages = ("features test_vit 192", "localiser lite", "proposals", "embed", "train lite")
    assert row["core-minutes"] == pytest.approx(sum(bench.kept()[own] for own in stages))
    assert bench.row("lite", transfer=False) == row
    seeds = {name: row | {"bbox novel AP50": 10 * n} for n, name in enumerate(accuracy.SEEDS)}
    assert "| 10.0 ± 10.0 |" in accuracy.table(seeds)
    accuracy.plot(seeds, tmp_path / "plot.png")
    assert tiny.Image.open(tmp_path / "plot.png").width > 0


@pytest.mark.parametrize("group", ["embed", "shapes", "proposals", "detector", "names", "lvis"])
def test_a_group_of_the_speed_table_measures_its_rows(group, project, teacher, owl, monkeypatch):
    monkeypatch.setattr(teacher_speed, "LARGE", 300)
    monkeypatch.setattr(detection_speed, "LARGE", 300)
    scored.make_labels(labels := project / "lvis" / "lvis.json", lvis=True, images=3)
    for path in list(labels.parent.glob("*/*.jpg")):
        path.rename(labels.with_name(path.name))
    lvis, runs = (labels, labels.parent), [project / "runs/toy"]
    inputs = Inputs(project / "data", project / "work", 0.01, runs, lvis, teacher, owl)
    rows = [row for row in speed.GROUPS[group](inputs) if "GPU" not in row.path]
    assert rows
    assert all(math.isfinite(row.figure) for row in rows)


def test_the_trunk_benchmark_scores_a_run_in_both_precisions(project):
    cells = trunk.compare(project / "runs/toy", project / "data/val.json").strip("| ").split(" | ")
    assert cells[0] == "`toy`"
    assert float(cells[5].split(", ")[0]) > 0.99
    found = Detector.load("runs/toy")("data/val/0500.jpg", threshold=0)
    assert trunk.matched(found, found) == len(found) > 0
    assert trunk.matched(found, SimpleNamespace(boxes=found.boxes, names=["x"] * len(found))) == 0


def test_a_row_says_when_it_misses_its_target():
    assert str(Row("a", "b", 1.994, 2)) == "| a | b | 1.99x | 2x, **missed** |  |"
    assert str(Row("a", "", 4, 5, "%", lower_is_better=True)) == "| a |  | 4.0% | ≤ 5% |  |"
