"""SIGKILL at seeded random moments. `make kills` runs ten for each stage."""

import json
import random
import shutil
import signal
import time
from pathlib import Path

import pytest
import tiny
import torch
from safetensors.torch import load_file

from vild import workflows

LONGER = {"localiser.min_steps": 45, "heads.min_steps": 75, "checkpoint_seconds": 0}
TABLES = {"import": "dataset", "proposals": "proposals", "embed": "embeddings"}


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--kills-per-stage")))


class Stage:
    """One command, the folder as it was before, and an uninterrupted run of it."""

    def __init__(self, name, arguments, folder):
        self.name, self.arguments = name, [name, *arguments, "--json"]
        self.before, self.after = (folder.with_name(f"{name}-{when}") for when in ("before", "after"))
        shutil.copytree(folder, self.before)
        process = self.start(folder)
        began = time.monotonic()
        tiny.wait_for(lambda: self.ended(folder), process)
        self.seconds = time.monotonic() - began
        self.result = json.loads(process.communicate()[0])
        shutil.copytree(folder, self.after)

    def start(self, folder):
        """Returns once the command has begun to write. A kill during its imports would test nothing."""
        process = tiny.start(*self.arguments, cwd=folder)
        sign = (
            f"store/tables/{TABLES[self.name]}/*/markers/*"
            if self.name in TABLES
            else f"{self.name}/run.json"
        )
        tiny.wait_for(lambda: any(folder.glob(sign)), process)
        return process

    def ended(self, folder):
        table = f"store/tables/{TABLES.get(self.name)}/*/markers/00023.json"
        return any(folder.glob(table if self.name in TABLES else f"{self.name}/weights.safetensors"))

    def kill(self, seed, folder):
        shutil.copytree(self.before, folder, dirs_exist_ok=True)
        process = self.start(folder)
        time.sleep(random.Random(f"{self.name} {seed}").uniform(0, 0.9) * self.seconds)
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL

    def rerun(self):
        done = tiny.vild(*self.arguments)
        assert done.returncode == 0, done.stderr
        assert workflows.verify().problems == []
        return done


@pytest.fixture(scope="module")
def stages(tmp_path_factory, teacher):
    folder = tmp_path_factory.mktemp("kills") / "work"
    source, settings = tiny.make_coco(folder.parent / "data", 96), tiny.words(tiny.SETTINGS | LONGER)
    folder.mkdir()
    commands = {
        "import": [source, "--name", "toy", "--shard-size", "4"],
        "rpn": ["--data", "toy", "--novel", "plum", "--out", "rpn", *settings],
        "proposals": ["--data", "toy", "--proposer", "rpn"],
        "embed": ["--data", "toy", "--teacher", teacher],
        "train": ["--data", "toy", "--novel", "plum", "--out", "train", *settings],
    }
    return {name: Stage(name, arguments, folder) for name, arguments in commands.items()}


@pytest.mark.parametrize("name", TABLES)
def test_a_killed_job_loses_at_most_one_shard_and_ends_the_same(stages, name, seed, tmp_path):
    stage = stages[name]
    stage.kill(seed, tmp_path)
    (table,) = Path("store/tables", TABLES[name]).iterdir()
    markers = [json.loads(path.read_text()) for path in table.glob("markers/*")]
    assert len(tiny.shards(table / "data")) <= len(markers) + 1
    result = json.loads(stage.rerun().stdout)
    assert result["computed"] == stage.result["computed"] - sum(marker["computed"] for marker in markers)
    ours, theirs = (
        {p.name: p.read_bytes() for p in (root / table / "data").iterdir()}
        for root in (tmp_path, stage.after)
    )
    assert ours == theirs


@pytest.mark.skipif(torch.cuda.is_available(), reason="only a CPU trains repeatably")
@pytest.mark.parametrize("name", ["rpn", "train"])
def test_killed_training_resumes_to_the_same_weights(stages, name, seed, tmp_path):
    stage = stages[name]
    stage.kill(seed, tmp_path)
    stage.rerun()
    ours, theirs = (load_file(root / name / "weights.safetensors") for root in (tmp_path, stage.after))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert Path(name, "metrics.jsonl").read_text() == (stage.after / name / "metrics.jsonl").read_text()
