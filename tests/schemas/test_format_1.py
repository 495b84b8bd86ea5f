"""The store and the run in fixtures/format-1 must open in every release. Never write them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from vild import workflows
from vild.models import Detector
from vild.models.images import decode
from vild.schemas.columns import Regions
from vild.schemas.recipe_files import load_settings
from vild.schemas.runs import read_run
from vild.schemas.store import Store

FIXTURE = Path(__file__).parents[1] / "fixtures/format-1"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())


@pytest.fixture(autouse=True)
def copy(tmp_path):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)


def test_the_store_opens_whole():
    assert workflows.verify().problems == []
    assert {table.kind: table.rows for table in workflows.status().tables} == EXPECTED["rows"]
    store = Store()
    dataset = store.dataset("toy")
    assert dataset.labels()["0001.jpg"].boxes.tolist() == EXPECTED["label_boxes"]
    table = store.choose("embeddings", dataset)
    regions = Regions.from_arrow(table.read_by_key(table.marker_at(0))["0001.jpg"])
    assert regions.embeddings[0].tolist() == EXPECTED["embedding"]
    assert workflows.export_webdataset("toy", "tars").images == 3


def test_its_proposals_are_not_mined_again():
    assert workflows.proposals("toy", "proposer", m=2).computed == 0


def test_the_run_detects_what_it_did():
    dataset = Store().dataset("toy")
    found = Detector.load("run")(decode(dataset.read(dataset.images()[1])), ["tomato", "lime"], threshold=0)
    assert found.names[0] == EXPECTED["detection"]["name"]
    np.testing.assert_allclose(found.scores[0], EXPECTED["detection"]["score"], atol=0.03)
    np.testing.assert_allclose(found.boxes[0], EXPECTED["detection"]["box"], atol=4)


def test_its_proposer_has_the_settings_of_the_recipe_that_resumes_it():
    stored, recipe = read_run("proposer").settings, load_settings("lite-0.3")
    for section, names in (("trunk", {"colours"}), ("localiser", {"version", "balance"})):
        assert getattr(stored, section).model_dump(include=names) == getattr(recipe, section).model_dump(
            include=names
        )


def test_its_runs_stay_in_float_and_are_the_same_training_as_with_either_number_format():
    stored = read_run("proposer")
    assert not stored.settings.trunk.int8
    off, on = (
        stored.but(settings=stored.settings.but(trunk=stored.settings.trunk.but(int8=own)))
        for own in (False, True)
    )
    assert stored.same_training(on)
    assert stored.same_training(off)
    assert not on.same_training(off)


def test_its_run_trains_on_with_its_own_localiser():
    short = {"method": "supervised", "localiser.steps": 2, "heads.steps": 2}
    workflows.train("toy", "further", init="run", settings=short)
    before, after = (load_file(f"{run}/weights.safetensors") for run in ("run", "further"))
    key = "localiser.refiner.projection.weight"
    assert 0 < abs(after[key] - before[key]).max() < 0.001
