"""Damaged shards and unreadable images."""

import tarfile
from pathlib import Path

import pytest
import tiny

from vild.schemas.errors import VildError
from vild.schemas.store import Store
from vild.workflows import embed, import_dataset, proposals, status, train, verify


def cut_at_a_member(path):
    with tarfile.open(path) as tar:
        offset = tar.getmembers()[4].offset
    path.write_bytes(path.read_bytes()[:offset])


@pytest.mark.parametrize("harm", [tiny.flip_byte, Path.unlink])
def test_a_harmed_shard_is_named_refused_and_alone_repaired(project, teacher, harm):
    path = embed("toy", teacher=teacher).path
    before, shard = tiny.vectors(path), tiny.shards(path)[1]
    harm(shard)
    (problem,) = verify().problems
    assert shard.name in problem.problem
    with pytest.raises(VildError, match=rf"{shard.name}.*vild embed"):
        train("toy", "new", settings=tiny.SETTINGS)
    assert not Path("new").exists()
    assert embed("toy", teacher=teacher).computed == 32
    assert verify().problems == []
    assert tiny.cosines(tiny.vectors(path), before).min() >= 0.9999


def test_a_tar_cut_at_a_member_boundary_is_named_refused_and_repaired(project):
    tar = sorted(Path(str(Store().dataset("toy").table.folder), "images").iterdir())[1]
    whole = tar.read_bytes()
    cut_at_a_member(tar)
    (problem,) = verify().problems
    assert tar.name in problem.problem
    for budget in (0, 20):  # whether or not training would have read the tar
        with pytest.raises(VildError, match=rf"{tar.name}.*vild import"):
            train("toy", "new", settings=tiny.SETTINGS | {"feature_cache_gb": budget})
    import_dataset("data/train.json", "toy")
    assert tar.read_bytes() == whole
    assert verify().problems == []


def test_a_damaged_shard_lends_no_vector(project, teacher):
    tiny.flip_byte(tiny.shards(embed("toy", teacher=teacher).path)[0])
    more = proposals("toy", "store/proposers/toy-proposer", m=9)
    assert embed("toy", teacher=teacher, proposals=more.table).reused == 64


@pytest.mark.parametrize("name", ["table.json", "manifest.json", "markers/00001.json"])
def test_a_damaged_document_is_mended_without_the_teacher(project, teacher, name):
    path = Path(embed("toy", teacher=teacher).path).parent / name
    path.write_text(path.read_text().replace('"rows": 8', '"rows": 9', 1).replace("lime", "lima"))
    assert name in verify().problems[0].problem
    assert embed("toy", teacher=teacher).computed == 0
    assert verify().problems == []


def test_an_incomplete_table_is_refused_by_name(project, teacher):
    result = embed("toy", teacher=teacher)
    for name in ("manifest.json", "markers/00002.json"):
        (Path(result.path).parent / name).unlink()
    with pytest.raises(VildError, match=f"{result.table} is incomplete: it has 2 of 3"):
        train("toy", "new", settings=tiny.SETTINGS)


def test_a_truncated_image_is_listed_and_alone_processed_once_repaired(teacher, tmp_path, finished):
    def stages():
        imported = import_dataset(source, "toy")
        return (
            imported,
            proposals("toy", finished / "store/proposers/toy-proposer", m=3),
            embed("toy", teacher=teacher),
        )

    source, path = tiny.make_coco(tmp_path / "data", 6), Path("data/train/0002.jpg")
    whole = path.read_bytes()
    path.write_bytes(whole[:2000])
    imported, _, embedded = stages()
    assert (imported.images, imported.failed_images, embedded.regions, embedded.failed_images) == (
        5,
        1,
        15,
        0,
    )
    (failure,) = status().tables[0].failures
    assert failure.key == "0002.jpg"
    assert "truncated" in failure.reason
    path.write_bytes(whole)
    assert [stage.computed for stage in stages()] == [1, 1, 3]


def test_an_image_that_changed_in_place_fails_and_is_retried_on_request(teacher, tmp_path):
    import_dataset(tiny.make_coco(tmp_path / "data", 6), "toy", in_place=True)
    proposals("toy", "labels")
    path = Path("data/train/0002.jpg")
    whole = path.read_bytes()
    tiny.photo(100)[0].save(path)
    result = embed("toy", teacher=teacher)
    assert result.regions == 15
    assert "has changed" in result.failures[0].reason
    path.write_bytes(whole)
    assert embed("toy", teacher=teacher).failed_images == 1
    retried = embed("toy", teacher=teacher, retry_failed=True)
    assert (retried.regions, retried.computed, retried.failed_images) == (18, 3, 0)
    assert len(tiny.shards(retried.path)) == 1
