"""The exported files, under the script of docs/shipping.md, against PyTorch's Detector."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import tiny
import torch
from PIL import ExifTags, Image

from vild import workflows
from vild.cli import reports
from vild.models import Detector
from vild.models.devices import only_float32
from vild.models.naming import Namer
from vild.models.whole_detector import Vocabulary, WholeDetector
from vild.schemas.errors import VildError
from vild.schemas.runs import read_run
from vild.workflows import onnx_graphs, shipping

ROOT = Path(__file__).parents[2]
THRESHOLD = 0.04  # as the default, which a tiny run never reaches
MASKS = {"masks.steps": 30, "masks.width": 8, "masks.learning_rate": 0.02}  # enough for them not to be empty
(SCRIPT,) = re.findall(
    r'```python\n("""python detect\.py.*?)```', (ROOT / "docs/shipping.md").read_text(), re.S
)
# Runs the script where nothing else is installed, and stops it if onnxruntime would start its telemetry.
ALONE = """
import os, runpy, sys

class Guard:
    def find_spec(self, name, *_):
        if name.partition(".")[0] not in {"numpy", "onnxruntime", "PIL", *sys.stdlib_module_names}:
            raise ModuleNotFoundError(name)
        assert name != "onnxruntime" or os.environ.get("ORT_DISABLE_TELEMETRY") == "1"

sys.meta_path.insert(0, Guard())
script = runpy.run_path("detect.py", run_name="__main__")
"""
AND_MASKS = """
for path in sys.argv[3:]:
    image = script["read"](path)
    script["np"].save(path, [own["mask"] for own in script["detector"](image, 0)])
    assert list(script["detector"](image, 1)) == []
"""


@pytest.fixture(scope="module")
def shipped(finished, teacher, tmp_path_factory):
    """A folder with `run`, which has masks, and its model.onnx. One export serves all: tracing is slow."""
    folder = tmp_path_factory.mktemp("shipped")
    shutil.copytree(finished, folder, dirs_exist_ok=True)
    store = folder / "store"
    workflows.import_dataset(tiny.add_masks(folder / "data/train.json"), "toy", store=store)
    workflows.train("toy", out=folder / "run", novel="plum", settings=tiny.SETTINGS | MASKS, store=store)
    with patch.object(shipping, "DEFAULT_THRESHOLD", THRESHOLD):
        result = tiny.cli("export", "onnx", folder / "run", "--out", folder / "out/model.onnx")
    assert result["masks"]
    assert [path.name for path in (folder / "out").iterdir()] == ["model.onnx"]
    return folder


def run_script(shipped, *arguments, then=""):
    Path("detect.py").write_text(SCRIPT)
    return subprocess.run(
        [sys.executable, "-c", ALONE + then, shipped / "out/model.onnx", *arguments],
        env={key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"},
        capture_output=True,
        text=True,
    )


def whole(run):
    student, info = tiny.student(run), read_run(run)
    return WholeDetector(student, Namer.of_run(info, student.state_dict()), info.masks)


def photos():
    wide, tall = tiny.photo(0)[0], tiny.photo(1)[0]
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    wide.save("turned.jpg", exif=exif)
    veiled = wide.copy()
    veiled.putalpha(Image.linear_gradient("L").resize(wide.size))
    images = {"wide": wide, "tall": tall.convert("L"), "veiled": veiled}
    images |= {f"{w}x{h}": wide.resize((w, h)) for w, h in ((900, 7), (3, 400), (5, 4), (300, 300))}
    for name, image in images.items():
        image.save(f"{name}.png")
    return ["turned.jpg", *(f"{name}.png" for name in images)]


@pytest.mark.parametrize(
    "asked",
    [
        {"classes": "tomato"},
        {"classes": "Plum, tomato, théière, lime", "ignore": "lime", "examples": {"thing": "5x4.png"}},
    ],
)
def test_the_script_gives_pytorchs_detections(shipped, asked):
    paths, detector, counts = photos(), Detector.load(shipped / "run"), []
    workflows.export_vocabulary(shipped / "run", "names.npz", **asked)
    done = run_script(shipped, "names.npz", *paths, then=AND_MASKS)
    assert (done.returncode, done.stderr) == (0, "")
    for path, line in zip(paths, done.stdout.splitlines(), strict=True):
        with only_float32():
            expected, everything = (detector(path, threshold=own, **asked) for own in (THRESHOLD, 0))
        found = json.loads(line)["detections"]
        assert [own["name"] for own in found] == expected.names
        np.testing.assert_allclose([own["score"] for own in found], expected.scores, rtol=0.01)
        np.testing.assert_allclose(
            np.reshape([own["box"] for own in found], (-1, 4)), expected.boxes, atol=0.1
        )
        masks = np.load(f"{path}.npy")
        assert masks.shape == everything.masks.shape
        assert (masks != everything.masks).sum() < 0.01 * everything.masks.sum()
        counts.append((len(expected), len(everything)))
    assert 0 < sum(own for own, _ in counts) < sum(own for _, own in counts)


def test_the_script_refuses_another_runs_vocabulary(shipped):
    tiny.cli("export", "vocabulary", shipped / "runs/toy", "--classes", "tomato", "--out", "other.npz")
    done = run_script(shipped, "other.npz", shipped / "data/val/0501.jpg")
    assert (done.returncode, done.stdout) == (1, "")
    assert "not exported from the same run" in done.stderr


def test_the_file_holds_no_path_of_this_machine(shipped):
    graph = (shipped / "out/model.onnx").read_bytes()
    assert [path for path in (ROOT, shipped, sys.prefix, '.py"') if os.fsencode(path) in graph] == []


def test_a_graph_that_differs_from_pytorch_is_refused(shipped):
    detector, graph = whole(shipped / "run"), (shipped / "out/model.onnx").read_bytes()
    onnx_graphs.require_same(detector, graph)
    detector.student.localiser.refiner.output.bias += 0.5
    with pytest.raises(VildError, match="nothing was written"):
        onnx_graphs.require_same(detector, graph)


@pytest.mark.parametrize(
    ("recipe", "method"), [("lite", "vild-image"), ("lite", "supervised"), ("paper-r50", "vild-text")]
)
def test_the_module_to_export_scores_other_methods_as_the_detector_does(project, recipe, method):
    settings = (tiny.SETTINGS if recipe == "lite" else tiny.RCNN) | {"method": method}
    workflows.train("toy", out="run", novel="plum", recipe=recipe, settings=settings)
    workflows.export_vocabulary("run", "names.npz", classes="tomato, lime")
    image, module, arrays = tiny.photo(0)[0], whole("run"), np.load("names.npz")
    inputs = module.student.trunk.pixels(image), (96, 160), 0.0, *(arrays[own] for own in Vocabulary._fields)
    with only_float32():
        boxes, scores, labels = module(*map(torch.tensor, inputs))
        expected = Detector.load("run")(image, "tomato, lime", threshold=0)
    assert arrays["names"][labels.numpy()].tolist() == expected.names != []
    np.testing.assert_allclose(boxes, expected.boxes, atol=0.01)
    np.testing.assert_allclose(scores, expected.scores, rtol=0.01)


@pytest.mark.parametrize("export", [workflows.export_onnx, workflows.export_vocabulary])
def test_a_refusal_loses_nothing(finished, export):
    Path("mine").write_text("precious")
    with pytest.raises(VildError, match="--overwrite"):
        export(finished / "runs/toy", "mine")
    with pytest.raises(VildError, match="proposal network"):
        export(ROOT / "tests/fixtures/format-1/proposer", "mine", overwrite=True)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"mine": "precious"}


def test_overwrite_replaces_a_vocabulary_under_the_name_given(finished):
    Path("mine").write_text("old")
    result = workflows.export_vocabulary(
        finished / "runs/toy", "mine", classes="tomato, lime", ignore="plum", overwrite=True
    )
    assert list(reports.lines(result)) == ["Wrote mine: tomato, lime; ignoring plum."]
    assert np.load("mine")["names"].tolist() == ["lime", "plum", "tomato"]


def test_a_missing_extra_is_named(finished, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(VildError, match=r"pip install 'vild\[onnx\]'"):
        workflows.export_onnx(finished / "runs/toy", "model.onnx")
