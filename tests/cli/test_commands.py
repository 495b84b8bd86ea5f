import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import tiny

from vild.cli.main import main

ROOT = Path(__file__).parents[2]


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the entry point in this process: (status, stdout, stderr)."""

    def call(line):
        monkeypatch.setattr("signal.signal", lambda *_: None)
        monkeypatch.setattr(sys, "argv", ["vild", *shlex.split(line)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return call


def test_the_stages_one_by_one_print_json(command, teacher, tmp_path):
    def printed(line):
        status, stdout, stderr = command(f"{line} --json")
        assert status == 0, stderr
        return json.loads(stdout)

    tiny.make_coco(tmp_path / "data", 6)
    settings = " ".join(tiny.words(tiny.SETTINGS))
    imported = printed("import data/train.json --name toy")
    assert (imported["images"], imported["annotations"], imported["failed_images"]) == (6, 18, 0)
    printed(f"rpn --data toy --novel plum --out proposer {settings}")
    assert printed("proposals --data toy --proposer proposer -m 3")["regions"] == 18
    embedded = printed(f"embed --data toy --teacher '{teacher}'")
    assert [embedded[key] for key in ("regions", "computed", "reused", "failed_images")] == [18, 18, 0, 0]
    assert [path.suffix for path in Path(embedded["path"]).iterdir()] == [".parquet"]
    printed("train --data toy --novel plum --out student heads.min_steps=2")
    scores = printed("eval student --data toy")["bbox"]
    assert 0 <= scores["novel"]["AP50"] <= 100
    assert 0 <= scores["base"]["AP50"] <= 100
    found = printed("detect data/train/0000.jpg --model student --classes teapot --threshold 0 --out drawn")
    assert found["images"][0]["detections"][0]["name"] == "teapot"
    assert Path("drawn/0000.jpg").exists()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run data --name toy --novel plum teacher=TEACHER proposals=8 SETTINGS", "novel AP50"),
        ("embed --data toy --teacher TEACHER --precision exact --dry-run", "192 crops"),
        ("status", "top 8 from toy-proposer"),
        ("verify", "Problems: none"),
        ("gc --features", "Would remove features"),
        ("show --data toy --labels", "tomato"),
        ("detect data/val --model runs/toy", "0503.jpg"),
        ("detect --data toy-val --model runs/toy --csv counts.csv", "In 4 images (4 new)"),
        ("export coco --data toy --classes lime --out draft.json", "12 images, model-labelled"),
        ("export webdataset --data toy --out tars", "3 tars"),
    ],
)
def test_each_command_reports_in_words(command, project, teacher, line, words):
    status, stdout, _ = command(
        line.replace("TEACHER", f"'{teacher}'").replace("SETTINGS", " ".join(tiny.words(tiny.SETTINGS)))
    )
    assert status == 0
    assert words in stdout


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("import gone.json --name x", "gone.json does not exist"),
        ("import data/train/0000.jpg --name x", "is not a dataset"),
        ("import data --name ../x", "no dataset name"),
        ("rpn --data tyo --out x", "Did you mean toy"),
        ("rpn --data toy --novel plumb --out x", "Did you mean plum"),
        ("rpn --data toy --out x trunk.name=resnet18", "not a plain vision transformer"),
        ("proposals --data toy --proposer runs/gone", "vild rpn"),
        ("proposals --data toy --proposer data", "is not a run"),
        ("proposals --data toy --proposer labels --runner spark", "Choices: local"),
        ("embed --data toy-val", "vild proposals --data toy-val"),
        ("embed --data toy --teacher ./gone", "does not exist"),
        ("train --data toy-val --out x", "vild embed --data toy-val"),
        ("train --data toy --out x --recipe heavy", "Choices: lite, lite-0.3, lite-small, paper-"),
        ("eval runs/gone --data toy", "is not a run"),
        ("detect gone.jpg --model runs/toy", "gone.jpg does not exist"),
        ("detect data/train.json --model runs/toy", "not an image"),
        ("rpn --data toy --out x method=none", "vild-ensemble"),
        ("show 0001.png --data toy", "Did you mean 0001.jpg"),
        ("status --store gone", "no store"),
    ],
)
def test_a_mistake_gets_one_line_of_advice(command, project, line, advice):
    status, stdout, stderr = command(line)
    assert (status, stdout) == (1, "")
    assert advice in stderr
    assert stderr.count("\n") == 1


def test_verify_exits_with_1_on_damage(command, project):
    tiny.flip_byte(next(Path("store/tables/embeddings").rglob("*.parquet")))
    status, stdout, _ = command("verify")
    assert status == 1
    assert "is damaged (run `vild embed` again)" in stdout


@pytest.mark.parametrize(
    ("arguments", "light"), [(["--help"], "pydantic numpy"), (["status"], "torch apache_beam")]
)
def test_light_commands_import_nothing_heavy(project, arguments, light):
    done = tiny.vild(*arguments, before=f"import sys; sys.modules.update(dict.fromkeys({light.split()}))")
    assert done.returncode == 0, done.stderr


def test_a_whole_run_opens_no_connection_beside_a_users_own_modules(teacher, tmp_path, monkeypatch):
    guard = """
import os, sys
def refuse(event, arguments):
    if event.startswith(("socket.connect", "socket.getaddr", "socket.gethostby", "socket.send", "urllib.")):
        os.write(2, f"{event} {arguments}".encode())
        os._exit(9)
    if event == "import" and arguments[0].startswith("openvino_telemetry."):  # it sends from another process
        os._exit(8)
sys.addaudithook(refuse)
"""
    monkeypatch.setenv("VILD_CACHE", str(tmp_path / "empty"))
    monkeypatch.delenv("CI", raising=False)  # OpenVINO's telemetry is silent where this is set
    for name in ("trainer", "pipeline", "models", "schemas"):
        Path(f"{name}.py").write_text("raise SystemExit(7)")
    tiny.make_coco(tmp_path / "my data", 8)
    done = tiny.vild(
        "run", "my data", "--holdout", "0.3", f"teacher={teacher}", *tiny.words(tiny.SETTINGS), before=guard
    )
    assert done.returncode == 0, done.stderr
    assert "Timing the teacher's engines" in done.stderr


def test_make_passes_values_as_they_were_typed(monkeypatch):
    monkeypatch.setenv("NAME", "my-laptop")
    variables = ["DATA=Ann's $photos/train.json", "NOVEL=cat, dog", "M=8", "SET=seed=1 heads.epochs=2"]
    printed = subprocess.check_output(["make", "-nC", ROOT, "embed", *variables], text=True)
    words = shlex.split(next(line for line in printed.splitlines() if "vild run" in line))
    expected = ["Ann's $photos/train.json", "--until", "embed", "--novel", "cat, dog", "proposals=8"]
    assert words[2:] == [*expected, "seed=1", "heads.epochs=2"]
