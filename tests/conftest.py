import shutil

import pytest
import tiny
from hypothesis import settings

from vild import workflows

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--kills-per-stage", type=int, default=1)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VILD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """So the default store and runs are the test's own."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def teacher(tmp_path_factory):
    return tiny.make_teacher(tmp_path_factory.mktemp("teacher"))


@pytest.fixture(scope="session")
def finished(tmp_path_factory, teacher, own_cache):
    """A folder where every stage has run: data/, store/ with `toy` in three shards, and runs/."""
    folder = tmp_path_factory.mktemp("finished")
    store = folder / "store"
    workflows.import_dataset(tiny.make_coco(folder / "data", 12), "toy", shard_size=4, store=store)
    tiny.make_coco(folder / "data", 4, "val", first=500)
    settings = tiny.SETTINGS | {"teacher": teacher, "proposals": 8}
    workflows.run(
        folder / "data", name="toy", novel="plum", settings=settings, out=folder / "runs/toy", store=store
    )
    return folder


@pytest.fixture
def project(finished, tmp_path):
    """A copy of `finished` in the working directory."""
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.fixture
def crops_seen(monkeypatch):
    """The number of crops in each call by a job to the teacher, counted apart from the job's own report."""
    from vild.pipeline import encoding

    counts, real = [], encoding.ensemble
    monkeypatch.setattr(encoding, "ensemble", lambda raw: counts.append(len(raw)) or real(raw))
    return counts
