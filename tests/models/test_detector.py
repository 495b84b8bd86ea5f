import math
import shutil

import numpy as np
import pytest
import tiny

from vild.models import Detector
from vild.schemas.errors import VildError


def test_a_run_detects_new_names_without_its_store(project):
    shutil.rmtree("store")
    found = Detector.load("runs/toy")("data/val/0501.jpg", classes=["tomato", "Teapot"], threshold=0)
    assert len(found) == len(found.boxes) > 0
    assert set(found.names) <= {"tomato", "Teapot"}
    assert (np.diff(found.scores) <= 0).all()
    assert found.boxes.min() >= 0
    assert (found.boxes[:, 2:] <= [100, 150]).all()
    assert found.plot().size == (100, 150)


def test_a_class_scores_the_same_alone_as_among_the_base_classes(finished):
    detector, image = Detector.load(finished / "runs/toy"), tiny.photo(3)[0]
    together = detector(image, "tomato, lime", threshold=0)
    assert math.isclose(
        detector(image, together.names[0], threshold=0).scores[0], together.scores[0], rel_tol=1e-4
    )


def test_another_teachers_text_encoder_is_refused(finished, tmp_path):
    detector = Detector.load(finished / "runs/toy", teacher=tiny.make_teacher(tmp_path / "other", seed=1))
    with pytest.raises(VildError, match="not the teacher"):
        detector(tiny.photo(0)[0], "teapot")


def test_damaged_weights_are_refused(project):
    tiny.flip_byte(project / "runs/toy/weights.safetensors")
    with pytest.raises(VildError, match="damaged"):
        Detector.load("runs/toy")
