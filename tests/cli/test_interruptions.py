"""Signals, faults in a worker, and commands that run side by side."""

import json
import shutil
import signal
from pathlib import Path

import pytest
import tiny
import torch

from vild import workflows
from vild.pipeline import encoding
from vild.schemas.errors import VildError

# Makes `embed` wait before its second shard for as long as the file "hold" exists.
PAUSE = """
import pathlib, time
from vild.pipeline import encoding
real, calls = encoding.publish_regions, []
def paused(*arguments, **facts):
    calls.append(1)
    while len(calls) == 2 and pathlib.Path("hold").exists():
        pathlib.Path("waiting").touch()
        time.sleep(0.01)
    real(*arguments, **facts)
encoding.publish_regions = paused
"""


@pytest.fixture
def paused_embed(project, teacher):
    Path("hold").touch()
    arguments = ["embed", "--data", "toy", "--teacher", teacher, "--precision", "exact", "--json"]
    process = tiny.start(*arguments, before=PAUSE)
    tiny.wait_for(Path("waiting").exists, process)
    yield process
    process.kill()
    process.communicate()


def embed_again(teacher):
    return workflows.embed("toy", teacher=teacher, precision="exact")


def test_ctrl_c_stops_a_job_with_one_line(paused_embed, teacher):
    paused_embed.send_signal(signal.SIGINT)
    _, stderr = paused_embed.communicate(timeout=5)
    assert paused_embed.returncode == 130
    assert stderr.splitlines()[-1] == "Stopped. Finished work is kept; repeat the command to go on."
    assert "Traceback" not in stderr
    assert embed_again(teacher).computed == 64


def test_two_embeds_of_one_table_leave_it_correct(paused_embed, teacher):
    second = embed_again(teacher)
    Path("hold").unlink()
    first = json.loads(paused_embed.communicate(timeout=60)[0])
    assert (first["path"], first["regions"], first["computed"] + second.computed) == (second.path, 96, 96)
    assert workflows.verify().problems == []
    shutil.move(second.path, "together")
    shutil.rmtree("store/tables/embeddings")
    tiny.assert_equal_tables("together", embed_again(teacher).path)


def test_gc_spares_what_a_running_job_uses(paused_embed, project):
    workflows.import_dataset(tiny.make_coco(project / "other", 2, first=900), "toy")  # supersedes its tables
    states = {item.kind: item.state for item in workflows.gc(yes=True).items}
    assert states == dict.fromkeys(["dataset", "labels", "proposals", "embeddings"], "in use") | {
        "features": "removed"
    }
    Path("hold").unlink()
    stdout, stderr = paused_embed.communicate(timeout=60)
    assert paused_embed.returncode == 0, stderr
    assert len(tiny.vectors(json.loads(stdout)["path"])) == 96
    assert {item.state for item in workflows.gc(yes=True).items} == {"removed"}


def test_a_worker_that_dies_ends_the_job_with_a_message(project, teacher):
    dying = (
        "import os\nfrom vild.pipeline import encoding\nencoding.ensemble = lambda _: os.kill(os.getpid(), 9)"
    )
    done = tiny.vild("embed", "--data", "toy", "--teacher", teacher, "--precision", "exact", before=dying)
    assert done.returncode == -signal.SIGKILL
    assert "memory" in done.stderr.splitlines()[-1]


def test_a_full_disk_ends_the_job_with_a_message(project, teacher, monkeypatch):
    import pyarrow.parquet as pq

    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    real = pq.ParquetWriter
    with monkeypatch.context() as patch, Path("/dev/full").open("wb", buffering=0) as full:
        patch.setattr(pq, "ParquetWriter", lambda _, *rest, **options: real(full, *rest, **options))
        with pytest.raises(VildError, match=r"the disk is full.*to go on\.$"):
            embed_again(teacher)
    assert embed_again(teacher).regions == 96


@pytest.mark.parametrize(
    ("fault", "raised", "message"),
    [
        (ValueError("odd"), VildError, r"Shard \d of the embeddings table .* ValueError: odd"),
        (KeyboardInterrupt(), KeyboardInterrupt, None),
    ],
)
def test_an_exception_in_a_worker_reaches_the_caller(project, teacher, monkeypatch, fault, raised, message):
    def fail(_):
        raise fault

    monkeypatch.setattr(encoding, "ensemble", fail)
    with pytest.raises(raised, match=message):
        embed_again(teacher)


@pytest.mark.skipif(torch.cuda.is_available(), reason="only a CPU trains repeatably")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_checkpoints_training_in_mid_epoch(project, number, caplog):
    at_fifth_step = f"""
import os
from vild.trainer import loop
real, calls = loop._step, []
def step(*arguments):
    calls.append(1)
    if len(calls) == 5:
        os.kill(os.getpid(), {number.value})
    return real(*arguments)
loop._step = step
"""
    settings = tiny.SETTINGS | {"heads.min_steps": 9}
    done = tiny.vild(
        "train", "--data", "toy", "--out", "stopped", *tiny.words(settings), before=at_fifth_step
    )
    assert done.returncode == 128 + number
    assert done.stderr.splitlines()[-1] == "Stopped and saved at step 5; repeat the command to go on."

    shutil.copytree("stopped", "damaged")
    tiny.flip_byte(Path("damaged/checkpoint.safetensors"))
    with pytest.raises(VildError, match="is damaged"):
        workflows.train("toy", "damaged", settings=settings)
    with caplog.at_level("INFO", "vild"):
        for run in ("stopped", "straight"):
            workflows.train("toy", run, settings=settings, overwrite=True)  # as a scheduler repeats it
    assert "Resuming the heads at step 5" in caplog.text
    assert (
        Path("stopped/weights.safetensors").read_bytes() == Path("straight/weights.safetensors").read_bytes()
    )
