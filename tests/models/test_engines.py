import io
import subprocess
import sys
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import tiny
from stock import load_model, stock_loop

from vild.models.crops import Cuts, crop_windows, cut, ensemble
from vild.models.devices import default_device
from vild.models.engines import choice
from vild.models.engines.catalogue import EXACT, build_engine, candidates, supported
from vild.models.images import decode
from vild.models.teacher import find_teacher
from vild.schemas.errors import VildError
from vild.schemas.folder import Folder

IMAGE = tiny.photo(0)[0]
CORNERS = np.random.default_rng(0).uniform(0, 50, (70, 2))
BOXES = np.float32(np.hstack([CORNERS, CORNERS + np.array([60, 30])]))
WINDOWS = crop_windows(BOXES, IMAGE.height, IMAGE.width)
SAMPLES = [lambda _, windows=windows: Cuts(IMAGE, windows) for windows in WINDOWS[:64]]


def encode(engine):
    """In groups that straddle batches."""
    return ensemble(engine.encode(np.split(WINDOWS, [3, 30]), lambda w: Cuts(IMAGE, w.reshape(-1, 4))))


def reference(teacher):
    IMAGE.save("image.png")
    return stock_loop(load_model(teacher), [("image.png", BOXES)])


@pytest.mark.parametrize("shape", [{}, {"pool_type": "avg", "width": 128}], ids=["plain", "traced"])
def test_every_engine_of_this_machine_agrees_with_open_clip(tmp_path, shape):
    teacher = tiny.make_teacher(tmp_path / "teacher", **shape)
    found, expected = find_teacher(teacher), reference(teacher)

    def calibration():
        from vild.models.engines.openvino_engines import calibrate

        return calibrate(found, cut(Cuts(IMAGE, WINDOWS[:8, 0]), found.side))

    for name in filter(supported, candidates(found)):
        least = tiny.cosines(encode(build_engine(name, found, calibration)), expected).min()
        assert least >= (0.99999 if name in EXACT else 0.995), name


@pytest.mark.parametrize("lean", [False, True])
def test_the_engine_that_crops_on_the_device_agrees_with_open_clip(teacher, lean):
    import torch

    from vild.models.engines.torch_engines import DeviceEngine

    engine = DeviceEngine(find_teacher(teacher), default_device(), torch.float32, lean)
    engine.batch_size = 48
    assert tiny.cosines(encode(engine), reference(teacher)).min() >= 0.9999


def test_one_compiled_graph_serves_every_block_and_a_short_batch(tmp_path, monkeypatch):
    import torch

    from vild.models.engines.torch_engines import CompiledEngine

    graphs, deep = [], tiny.make_teacher(tmp_path / "deep", layers=4)
    counting = partial(torch.compile, backend=lambda graph, _: graphs.append(graph) or graph)
    monkeypatch.setattr(torch, "compile", counting)
    engine = CompiledEngine(find_teacher(deep), default_device(), torch.float32)
    engine.batch_size, engine.streams = 48, 1
    assert tiny.cosines(encode(engine), reference(deep)).min() >= 0.9999
    assert len(graphs) == 1


def test_a_device_decodes_plain_jpegs_and_leaves_the_rest_to_pillow(teacher, monkeypatch):
    import torch

    from vild.models.engines.torch_engines import DecodingEngine

    def saved(image, kind="JPEG", **options):
        image.save(file := io.BytesIO(), kind, **options)
        return file.getvalue()

    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    engine = DecodingEngine(find_teacher(teacher), default_device(), torch.float32)
    engine.batch_size = 8
    (turned := tiny.Image.Exif())[0x112] = 3
    others = [
        saved(IMAGE, exif=turned),
        saved(IMAGE, "PNG"),
        *(saved(IMAGE.convert(m)) for m in ("L", "CMYK")),
    ]
    files = [saved(IMAGE), saved(IMAGE, progressive=True), *others]
    assert [isinstance(engine.decode(own), torch.Tensor) for own in files] == [True] * 2 + [False] * 4
    ours, pillows = (
        engine.encode(files, lambda own, read=read: Cuts(read(own), WINDOWS[:3, 0]))
        for read in (engine.decode, decode)
    )
    assert tiny.cosines(ours, pillows).min() >= 0.999
    engine._decode_jpeg = Mock(side_effect=RuntimeError("nvJPEG lacks this kind"))
    assert engine.decode(files[0]) == decode(files[0])


def test_another_architecture_is_exact_on_plain_torch_alone(tmp_path):
    other = tiny.make_teacher(tmp_path / "other", pool_type="avg")
    name, engine = choice.choose_engine(find_teacher(other), "exact", SAMPLES, Folder.at("table"))
    assert name in ("torch-float32", "cuda-float32")
    assert tiny.cosines(encode(engine), reference(other)).min() >= 0.99999


@pytest.fixture
def int8_is_fastest(teacher, monkeypatch):
    if "openvino-int8" not in candidates(find_teacher(teacher)):
        pytest.skip("OpenVINO is not used on this machine")
    monkeypatch.setattr(choice, "engine_rates", lambda _: {"openvino-int8": 2, "torch-float32": 1})


@pytest.mark.usefixtures("int8_is_fastest")
def test_a_calibration_is_stored_and_an_unfaithful_engine_is_passed_over(teacher):
    from safetensors.numpy import load, save

    found, folder = find_teacher(teacher), Folder.at("table")
    assert choice.choose_engine(found, "fast", SAMPLES, folder)[0] == "openvino-int8"
    narrow = {name: ranges / 50 for name, ranges in load(folder.read(choice.CALIBRATION)).items()}
    folder.write(choice.CALIBRATION, save(narrow))
    assert choice.choose_engine(found, "fast", SAMPLES, folder)[0] == "torch-float32"


@pytest.mark.usefixtures("int8_is_fastest")
def test_exact_never_takes_a_faster_engine(teacher):
    assert (
        choice.choose_engine(find_teacher(teacher), "exact", SAMPLES, Folder.at("table"))[0]
        == "torch-float32"
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ViT-B-32/openai", "Use ViT-B-32-quickgelu/openai"),
        ("ViT-B32-quickgelu", "Did you mean ViT-B-32-quickgelu"),
    ],
)
def test_a_wrong_teacher_name_is_corrected(name, message):
    with pytest.raises(VildError, match=message):
        find_teacher(name)


def test_a_signal_is_handled_after_openvino_models_end_out_of_order():
    pytest.importorskip("vild.models.engines.openvino_runtime")
    code = """
import signal
from vild.models.engines.openvino_runtime import Compiled, op, ov
def compiled():
    return Compiled(ov.Model([op.relu(x := op.parameter([1], ov.Type.f32))], [x]))
first, second = compiled(), compiled()
del first, second
signal.signal(signal.SIGTERM, lambda *_: print("handled"))
signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stdout == b"handled\n"
