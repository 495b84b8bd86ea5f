"""Pictures in place of names: the teacher's vectors for example images."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from vild.models.crops import Cuts
from vild.models.engines.ready import ready_engine
from vild.models.teacher import Teacher


def example_vectors(teacher: Teacher, images: Sequence[Image.Image]) -> np.ndarray:
    """(N, D) float32 unit vectors. Each upright RGB image is taken whole, as a crop of one object."""
    vectors = ready_engine(teacher).encode(images, lambda own: Cuts(own, np.array([(0, 0, *own.size)])))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
