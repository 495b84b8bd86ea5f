import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from vild.schemas.errors import VildError
from vild.schemas.store import Store
from vild.workflows import embed, import_dataset, proposals


def rows(result, key):
    return [row for row in pq.read_table(result.path).to_pylist() if row["image_key"] == key]


def test_the_top_m_are_a_prefix_of_the_top_2m(project):
    few, many = (rows(proposals("toy", "store/proposers/toy-proposer", m=m), "0003.jpg") for m in (5, 10))
    assert few == many[:5]
    assert [row["objectness"] for row in many] == sorted((row["objectness"] for row in many), reverse=True)


def test_stored_trunk_features_change_no_proposal(project):
    before = pq.read_table(proposals("toy", "store/proposers/toy-proposer", m=8).path)
    shutil.rmtree("store/tables/features")
    shutil.rmtree("store/tables/proposals")
    assert pq.read_table(proposals("toy", "store/proposers/toy-proposer", m=8).path) == before


def test_labels_as_proposals_record_what_they_saw(project):
    result = proposals("toy", "labels", novel="plum")
    assert result.regions == 24
    assert Store().table("proposals", result.table).header.seen.classes == ("tomato", "lime")


@pytest.mark.parametrize("source", ["data/train.json", "data/train"])
def test_a_results_file_is_sorted_clipped_and_cut(project, source):
    results = [([1, 2, 3, 4], 0.2), ([90, 140, 50, 50], 0.9), ([90, 140, 50, 50], 0.8), ([5, 5, 5, 5], 0.1)]
    Path("found.json").write_text(json.dumps([{"image_id": 3, "bbox": b, "score": s} for b, s in results]))
    import_dataset(source, "again")
    result = proposals("again", "found.json", m=2)
    assert [row["box"] for row in rows(result, "0003.jpg")] == [[90, 140, 100, 150], [1, 2, 4, 6]]
    assert Store().table("proposals", result.table).header.seen.unknown


def test_results_for_other_images_are_refused(project):
    Path("found.json").write_text('[{"image_id": 999, "bbox": [1, 2, 3, 4], "score": 1}]')
    with pytest.raises(VildError, match="no box on an image of toy"):
        proposals("toy", "found.json")


def test_several_tables_are_listed_to_choose_from(project, teacher):
    labels = proposals("toy", "labels")
    with pytest.raises(VildError, match=rf"(?s)--proposals ID.*{labels.table}  all from labels"):
        embed("toy", teacher=teacher)
    assert embed("toy", teacher=teacher, proposals=labels.table[:6]).regions == 36
