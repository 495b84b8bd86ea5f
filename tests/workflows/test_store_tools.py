import io
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tiny
import webdataset
from PIL import Image

from vild.models.teacher import find_teacher
from vild.models.vocabulary import class_vectors
from vild.schemas.errors import VildError
from vild.schemas.records import Category
from vild.workflows import embed, export_webdataset, gc, import_dataset, proposals, show, status, verify


def test_status_shows_lineage_and_sizes(project):
    tables = {table.kind: table for table in status("toy").tables}
    embeddings = tables["embeddings"]
    assert (embeddings.parent, embeddings.seen.classes) == (tables["proposals"].id, ("tomato", "lime"))
    assert (embeddings.images, embeddings.rows, embeddings.finished_shards) == (12, 96, 3)
    assert embeddings.bytes == sum(path.stat().st_size for path in tiny.shards(f"{embeddings.path}/data"))
    assert embeddings.engines


def test_show_names_each_box_by_its_nearest_class(project, teacher):
    names = ["teapot", "mug", "spoon"]
    shown = show("toy", "0001.jpg", classes=names)
    stored = tiny.vectors(embed("toy", teacher=teacher).path)[8:16]
    best = (
        stored @ class_vectors(find_teacher(teacher), [Category(name=n) for n in names]).numpy().T
    ).argmax(axis=1)
    assert [box["name"] for box in shown.boxes] == [names[index] for index in best]
    assert Image.open(shown.picture).size == (100, 150)
    assert [box["name"] for box in show("toy-val").boxes] == list(tiny.COLOURS)


def test_exported_tars_hold_all_that_a_trainer_needs(project, teacher):
    assert export_webdataset("toy", "tars", novel="plum").images == 12
    tars = sorted(map(str, Path("tars").glob("*.tar")))
    sample = list(webdataset.WebDataset(tars, shardshuffle=False).decode())[5]
    rows = pq.read_table(embed("toy", teacher=teacher).path).slice(40, 8).to_pydict()
    assert sample["json"]["image_key"] == rows["image_key"][0]
    assert Image.open(io.BytesIO(sample["jpg"])).size == (100, 150)
    np.testing.assert_array_equal(sample["boxes.npy"], rows["box"])
    np.testing.assert_array_equal(sample["embeddings.npy"], rows["embedding"])
    assert [label["category"] for label in sample["json"]["labels"]] == ["tomato", "lime"]
    with pytest.raises(VildError, match="not empty"):
        export_webdataset("toy", "tars")


def test_gc_keeps_paid_vectors_until_a_newer_table_has_them(project, teacher):
    assert gc().items == []
    old = embed("toy", teacher=teacher)
    import_dataset(tiny.make_coco(project / "data", 14), "toy")
    assert {item.kind for item in gc(yes=True).items} == {"dataset", "labels"}
    proposals("toy", "store/proposers/toy-proposer", m=8)
    assert embed("toy", teacher=teacher).reused == 96

    assert {(item.kind, item.state) for item in gc().items} == {
        ("proposals", "listed"),
        ("embeddings", "listed"),
    }
    assert Path(old.path).exists()
    assert {item.state for item in gc(yes=True).items} == {"removed"}
    assert not Path(old.path).exists()
    assert verify().problems == []
    assert embed("toy", teacher=teacher).computed == 0


def test_gc_removes_features_only_when_asked(project):
    assert {item.kind for item in gc(yes=True, features=True).items} == {"features"}
    assert "features" not in {table.kind for table in status().tables}


def test_gc_keeps_vectors_of_boxes_that_no_newer_table_has(project, teacher):
    embed("toy", teacher=teacher, proposals=proposals("toy", "labels").table)
    import_dataset(tiny.make_coco(project / "data", 13), "toy")
    embed("toy", teacher=teacher, proposals=proposals("toy", "labels", novel="plum").table)
    gc(yes=True)
    assert embed("toy", teacher=teacher, proposals=proposals("toy", "labels").table).computed == 1


def test_an_interrupted_export_can_be_repeated(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr("vild.workflows.exports.DESCRIPTION")
        with pytest.raises(NameError):
            export_webdataset("toy", "tars")
    assert export_webdataset("toy", "tars").images == 12
    assert len(list(Path("tars").iterdir())) == 4
