"""Only regions that the store has no vector for reach the teacher."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import tiny

from vild.models import crops
from vild.schemas.errors import VildError
from vild.schemas.folder import Folder
from vild.workflows import embed, import_dataset, proposals, run, train


@pytest.fixture
def stages(teacher, finished):
    def run_stages(name="toy", m=8, store="store", **options):
        mined = proposals(name, finished / "store/proposers/toy-proposer", m=m, store=store)
        return embed(name, proposals=mined.table, store=store, **{"teacher": teacher} | options)

    return run_stages


@pytest.mark.parametrize("in_place", [False, True])
def test_going_from_8_to_16_proposals_computes_the_8_new_ones(stages, crops_seen, in_place, tmp_path):
    source = tiny.make_coco(tmp_path / "data", 12)
    import_dataset(source, "toy", in_place=in_place, shard_size=4)
    assert stages(m=8, precision="exact").computed == 12 * 8
    crops_seen.clear()
    estimate = stages(m=16, precision="exact", dry_run=True)
    assert (estimate.new_crops, crops_seen) == (2 * 12 * 8, [])
    grown = stages(m=16, precision="exact")
    assert (grown.regions, grown.computed, grown.reused, sum(crops_seen)) == (192, 96, 96, 2 * 96)
    assert 0.7 < sum(path.stat().st_size for path in tiny.shards(grown.path)) / estimate.disk_bytes <= 1
    import_dataset(source, "toy", store="fresh")
    tiny.assert_equal_tables(grown.path, stages(m=16, precision="exact", store="fresh").path)


@pytest.mark.parametrize("in_place", [False, True])
def test_run_pays_only_for_added_and_edited_images(teacher, crops_seen, in_place, tmp_path):
    def costs():
        crops_seen.clear()
        outcome = run(
            "data", settings=tiny.SETTINGS | {"teacher": teacher, "proposals": 4}, in_place=in_place
        )
        assert sum(crops_seen) == 2 * outcome.embed.computed
        return (
            outcome.imported.computed,
            outcome.proposals.computed,
            outcome.embed.computed / 4,
            outcome.train.path,
        )

    tiny.make_coco(tmp_path / "data", 100, first=5)
    assert costs() == (100, 100, 100, "runs/data")
    assert costs() == (0, 0, 0, "runs/data")
    tiny.make_coco(tmp_path / "data", 110)  # five before the others, and five behind
    assert costs() == (10, 10, 10, "runs/data-2")
    tiny.photo(1000)[0].save("data/train/0020.jpg")
    assert costs() == (1, 1, 1, "runs/data-3")


def test_a_renamed_and_moved_dataset_costs_nothing(project, stages, crops_seen):
    shutil.copytree("data/train", "elsewhere/deeper")
    import_dataset("elsewhere", "renamed", shard_size=5)
    assert (stages("renamed").reused, crops_seen) == (96, [])


def test_copies_of_an_image_are_encoded_once_in_one_job(stages, crops_seen):
    Path("photos").mkdir()
    for name, seed in {"a": 0, "b": 0, "c": 1, "d": 2, "e": 0, "f": 1}.items():
        tiny.photo(seed)[0].save(f"photos/{name}.jpg")
    import_dataset("photos", "toy", shard_size=2)
    assert stages(dry_run=True).new_regions == 24
    result = stages()
    assert (result.regions, result.computed, sum(crops_seen)) == (48, 24, 48)
    assert len(set(pq.read_table(result.path)["image_key"].to_pylist())) == 6


def test_a_second_proposer_pays_only_for_boxes_of_its_own(project, stages, teacher):
    first = pq.read_table(stages().path).to_pylist()[0]
    x1, y1, x2, y2 = first["box"]
    boxes = [[x1, y1, x2 - x1, y2 - y1], [3, 3, 7, 9]]
    Path("found.json").write_text(json.dumps([{"image_id": 0, "bbox": box, "score": 1} for box in boxes]))
    result = embed("toy", teacher=teacher, proposals=proposals("toy", "found.json").table)
    assert (result.computed, result.reused) == (1, 1)
    assert pq.read_table(result.path)["embedding"][0].as_py() == first["embedding"]


def test_new_labels_and_settings_reach_no_teacher(project, stages, crops_seen):
    tiny.edit_json(project / "data/train.json", lambda document: document["annotations"].pop())
    assert import_dataset("data/train.json", "toy").computed == 0
    assert train("toy", "other", settings=tiny.SETTINGS | {"heads.batch_size": 3}).trained
    assert (stages().computed, crops_seen) == (0, [])


def test_other_weights_under_the_same_name_reuse_nothing(project, stages, teacher):
    shutil.copytree(teacher, "mine")
    assert stages(teacher="mine").computed == 0
    tiny.make_teacher(project / "mine", seed=1)
    assert stages(teacher="mine").reused == 0


def test_another_crop_recipe_reuses_nothing(project, stages, monkeypatch):
    monkeypatch.setitem(crops.CROP_RECIPE, "resize", "bilinear")
    assert stages().reused == 0


def test_fast_takes_from_exact_but_never_the_reverse(project, stages):
    assert stages(precision="exact").reused == 0
    assert stages(m=10, precision="exact").computed == 24
    assert stages(m=10, precision="fast").computed == 0


def test_a_dry_run_writes_no_table(project, stages):
    before = set(Path("store/tables/embeddings").rglob("*"))
    estimate = stages(m=10, dry_run=True)
    assert (estimate.new_regions, estimate.engine is None) == (24, False)
    assert set(Path("store/tables/embeddings").rglob("*")) == before


def test_a_disk_that_is_too_small_is_refused_at_the_start(project, stages, crops_seen, monkeypatch):
    monkeypatch.setattr(Folder, "free_bytes", lambda _: 1000)
    with pytest.raises(VildError, match="kB is free"):
        stages(m=10)
    assert crops_seen == []
