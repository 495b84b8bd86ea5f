"""A detector, asked for objects by name."""

from collections.abc import Iterable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, overload

from PIL import Image

from vild.models.asked import Asked, Classes, Examples, require_threshold, require_tile
from vild.models.detections import Detections, Objects
from vild.models.finders import Finder, student_finder, teacher_finder
from vild.models.given_images import Picture, upright
from vild.models.naming import Namer
from vild.models.pretrained import is_pretrained
from vild.models.questions import Question
from vild.models.student import Student
from vild.models.tiles import find_in_tiles
from vild.schemas.names import Names
from vild.schemas.runs import RunInfo, read_run, read_weights
from vild.schemas.settings import DEFAULT_THRESHOLD
from vild.schemas.threads import ahead


class Detector:
    def __init__(self, finder: Finder, namer: Namer) -> None:
        self.finder, self.namer = finder, namer
        self._last: tuple[Asked, Question] | None = None

    @classmethod
    def load(cls, run: str | Path | None = None, teacher: str | None = None) -> "Detector":
        """A trained run, or without one a pretrained proposer whose boxes the teacher names.

        Args:
            run: may also be a pretrained OWL-ViT or DETR.
            teacher: with a run, its teacher or word vectors, if they have moved or are a function.
        """
        if run is None or is_pretrained(run):
            namer = Namer.of_pretrained(run, teacher)
            assert namer.proposer
            return cls(teacher_finder(namer.proposer, namer.teacher()), namer)
        return cls.of_run(info := read_run(run), read_weights(run, info), teacher)

    @classmethod
    def of_run(cls, info: RunInfo, weights: bytes, teacher: str | None = None) -> "Detector":
        student = Student.restore(info, weights)
        return cls(student_finder(student, info.masks), Namer.of_run(info, student.state_dict(), teacher))

    @overload
    def __call__(self, image: Picture, *arguments: Any, **options: Any) -> Detections: ...
    @overload
    def __call__(self, image: Iterable[Picture], *arguments: Any, **options: Any) -> list[Detections]: ...
    def __call__(
        self,
        image: Any,
        classes: Classes | None = None,
        threshold: float = DEFAULT_THRESHOLD,
        attributes: Names | None = None,
        *,
        ignore: Classes | None = None,
        examples: Examples | None = None,
        tile: bool | int = False,
    ) -> Detections | list[Detections]:
        """Find `classes`, by default those of the run's dataset, or else COCO's. Each box gets one name.

        Args:
            image: a path, a PIL image or an RGB array. A list of those, or a 4-D array, gives a list.
            attributes: such as "colours". The name is then the best pair of an attribute and a class.
            ignore: names that compete, but whose boxes are left out.
            examples: further classes, each shown by one or more close crops of an object.
            tile: look at overlapping tiles too: True, or their side in pixels.
        """
        require_threshold(threshold)
        require_tile(tile)
        question = self.question(Asked.read(classes, ignore, attributes, examples))
        single = isinstance(image, str | bytes | PathLike) or not isinstance(image, Iterable)
        if single or getattr(image, "ndim", 4) < 4:
            return self.answer(question, upright(image), threshold, tile)
        return [self.answer(question, own, threshold, tile) for own in ahead(upright, image, 1)]

    def question(self, asked: Asked) -> Question:
        """The last one is kept, so that a loop over images encodes its names once."""
        if self._last is None or self._last[0] != asked:
            self._last = asked, Question(self.namer, asked)
        return self._last[1]

    def answer(
        self, question: Question, image: Image.Image, threshold: float, tile: bool | int
    ) -> Detections:
        """`image` is upright RGB."""

        def find(view: Image.Image) -> Objects:
            regions, segment = self.finder(view, partial(question.promising, threshold=threshold))
            return question.answer(regions, (view.height, view.width), threshold, segment)

        found = find_in_tiles(find, image, None if tile is True else tile) if tile else find(image)
        return found.on(image)
