"""A trained run, asked for objects by name."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from vild.models.detections import Detections
from vild.models.images import decode, to_rgb
from vild.models.scoring import Query, ensemble_scores, select
from vild.models.student import Student, to_pixels
from vild.models.teacher import Teacher, find_same_teacher
from vild.models.vocabulary import class_vectors
from vild.schemas.errors import UnreadableImageError, VildError
from vild.schemas.names import Names, normalise, read_names
from vild.schemas.records import Category
from vild.schemas.runs import RunInfo, read_run, read_weights
from vild.schemas.settings import DEFAULT_THRESHOLD

MOST_DETECTIONS = 100


class Detector:
    def __init__(self, info: RunInfo, student: Student, teacher: str | None = None) -> None:
        if info.distillation is None:
            raise VildError(
                "This run is a proposal network, which knows no names. Give a run of `vild train`."
            )
        self.info, self.student, self._source = info, student, info.distillation
        self._teacher_name = teacher or self._source.teacher_name
        self._last_query: Query | None = None

    @classmethod
    def load(cls, run: str | Path, teacher: str | None = None) -> "Detector":
        """`teacher` says where the run's teacher is, if it was a folder and has moved."""
        info = read_run(run)
        return cls(info, Student.restore(info, read_weights(run, info)), teacher)

    def __call__(
        self,
        image: str | Path | Image.Image,
        classes: Names | None = None,
        threshold: float = DEFAULT_THRESHOLD,
    ) -> Detections:
        """Find `classes`, by default those of the run's dataset. Each box gets one name."""
        split = self.info.split
        names = read_names(classes) if classes is not None else [*split.base, *split.novel]
        if self._last_query is None or self._last_query.names != names:
            synonyms = {normalise(category.name): category.synonyms for category in self.info.categories}
            self._last_query = self.query(
                [Category(name=n, synonyms=synonyms.get(normalise(n), ())) for n in names]
            )
        image = _upright(image)
        features = self.student.trunk(self.student.trunk.pixels(image))
        size = (image.height, image.width)
        boxes, scores, found = self.find(
            features, size, self._last_query, threshold=threshold, one_label=True
        )
        return Detections(image, boxes, scores, [names[index] for index in found])

    @cached_property
    def _teacher(self) -> Teacher:
        return find_same_teacher(self._teacher_name, self._source.teacher)

    def query(self, categories: Sequence[Category]) -> Query:
        """Base classes keep the vectors that they were trained with; others need the text encoder.

        The base classes that were not asked for stay as rivals, so that asking for one class does
        not make everything that class.
        """
        heads = self.student.heads
        keys = [normalise(category.name) for category in categories]
        base = {
            normalise(name): vector
            for name, vector in zip(self.info.split.base, heads.base_vectors, strict=True)
        }
        scenery = dict(zip(self._source.scenery, heads.scenery_vectors, strict=True))
        vectors = dict(base)
        if new := {key: category for key, category in zip(keys, categories, strict=True) if key not in base}:
            vectors |= zip(
                new, class_vectors(self._teacher, list(new.values())).to(self.student.device), strict=True
            )
        asked = set(keys)
        classes = [vector for key, vector in base.items() if key not in asked] + [
            vectors[key] for key in keys
        ]
        return Query(
            names=[category.name for category in categories],
            text_vectors=heads.with_background(torch.stack(classes)).detach(),
            image_vectors=torch.stack(
                [vector for key, vector in scenery.items() if key not in vectors] + classes
            ),
            novel=torch.tensor([key not in base for key in keys], device=self.student.device),
        )

    def find(
        self,
        features: Tensor,
        size: tuple[int, int],
        query: Query,
        *,
        threshold: float = 0,
        one_label: bool = False,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Trunk features of an image of `size` to (N, 4) pixel boxes, (N,) scores and (N,) classes."""
        boxes, objectness = self.student.candidates(features)
        text, image = self.student.embed(features, boxes)
        probabilities = ensemble_scores(text, image, query, self.info.settings.scoring)
        # The root changes no ranking. It makes the score a geometric mean, on the scale of its factors.
        scores = (probabilities * objectness[:, None]).sqrt()
        rows, classes = select(boxes, scores, threshold=threshold, most=MOST_DETECTIONS, one_label=one_label)
        pixels = to_pixels(boxes[rows], features, size)
        return pixels.cpu().numpy(), scores[rows, classes].cpu().numpy(), classes.cpu().numpy()


def _upright(image: str | Path | Image.Image) -> Image.Image:
    if isinstance(image, Image.Image):
        return to_rgb(ImageOps.exif_transpose(image))
    try:
        return decode(Path(image).read_bytes())
    except (OSError, UnreadableImageError) as error:
        raise UnreadableImageError(f"{image}: {getattr(error, 'strerror', error)}") from error
