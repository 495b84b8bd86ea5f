"""A researcher's own teacher: a function that returns an `OwnTeacher`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt, ValidationError, field_validator

from vild.models.cache import weights_checksum
from vild.models.teachers.interface import Teacher, TextEncoder
from vild.schemas.errors import VildError, first_problem
from vild.schemas.fingerprints import checksum
from vild.schemas.plugins import load_function
from vild.schemas.records import TeacherIdentity

if TYPE_CHECKING:
    from torch import Tensor, nn

_Positive = Annotated[FiniteFloat, Field(gt=0)]


class OwnTeacher(BaseModel):
    """Describes a teacher. Its two encoders are built on demand, each without the other."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    image_encoder: Callable[[], Any]  # builds a module: (N, 3, side, side) normalised RGB to (N, width)
    text_encoder: Callable[[], Any]  # builds a function: a list of N prompts to an (N, width) tensor
    weights: Path  # the file or the folder that both are loaded from
    width: PositiveInt
    side: PositiveInt
    mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat]  # of pixels from 0 to 1
    std: tuple[_Positive, _Positive, _Positive]
    temperature: _Positive

    @field_validator("image_encoder", "text_encoder")
    @classmethod
    def _is_builder(cls, builder: Callable[[], Any]) -> Callable[[], Any]:
        if hasattr(builder, "forward") and not isinstance(builder, type):
            raise ValueError("give a function that builds the encoder, not the module itself")
        return builder


@dataclass(frozen=True)
class FunctionTeacher(Teacher):
    """Calls the function again for each part, since what it returns may not pickle."""

    @property
    def temperature(self) -> float:
        return _describe(self.name).temperature

    def image_tower(self) -> nn.Module:
        from torch import nn

        if not isinstance(module := _describe(self.name).image_encoder(), nn.Module):
            raise VildError(f"The image_encoder of {self.name} must return a torch.nn.Module.")
        tower = nn.Sequential(module)  # so that the hook stays off the user's module
        tower.register_forward_hook(lambda _, inputs, output: self._checked(output, len(inputs[0]), "image"))
        return tower.eval()

    def text_encoder(self) -> TextEncoder:
        from torch import nn

        if not callable(encoder := _describe(self.name).text_encoder()):
            raise VildError(f"The text_encoder of {self.name} must return a function of a list of prompts.")
        if isinstance(encoder, nn.Module):
            encoder.eval()
        return lambda prompts: self._checked(encoder(prompts), len(prompts), "text")

    def _checked(self, vectors: Any, count: int, tower: str) -> Tensor:
        from torch import Tensor

        gave = tuple(vectors.shape) if isinstance(vectors, Tensor) else type(vectors).__name__
        if gave != (count, self.width):
            raise VildError(
                f"The {tower} encoder of {self.name} must give a tensor of {(count, self.width)} "
                f"for {count} inputs, not {gave}."
            )
        return vectors


def from_function(name: str) -> Teacher:
    """Runs code, so `name` must come from the user."""
    own, function = _describe(name), inspect.unwrap(load_function(name))
    weights = own.weights.expanduser().resolve()
    config = {
        "embed_dim": own.width,
        "image_size": own.side,
        "function": name.partition(":")[2],
        "source": _source_checksum(function),
    }
    identity = TeacherIdentity(sha256=_weights_checksum(weights), config=config, mean=own.mean, std=own.std)
    return FunctionTeacher(name, weights, identity, own.side)


def _describe(name: str) -> OwnTeacher:
    function = load_function(name)
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        raise VildError(f"The teacher {name} must be a function that needs no arguments.") from None
    try:
        own = function()
    except ValidationError as error:
        raise VildError(f"The teacher {name} is not valid. {first_problem(error)}.") from error
    if not isinstance(own, OwnTeacher):
        raise VildError(f"{name} must return a vild.models.teacher.OwnTeacher, not {type(own).__name__}.")
    return own


@cache  # a file that is edited later is not the code that this process runs
def _source_checksum(function: Callable[..., Any]) -> str:
    """Of the function's whole module, which has the classes and constants that it uses."""
    try:
        return checksum("".join(inspect.findsource(function)[0]).encode())
    except (OSError, TypeError) as error:
        raise VildError(f"Cannot read the source of {function}. Define it with def in a .py file.") from error


def _weights_checksum(weights: Path) -> str:
    if weights.is_file():
        return weights_checksum(weights)
    names = sorted(path.relative_to(weights) for path in weights.rglob("*") if path.is_file())
    # Download notes, version control and compiled code change while the weights do not.
    names = [name for name in names if not any(part.startswith((".", "__pycache__")) for part in name.parts)]
    if not names:
        raise VildError(f"There are no weights at {weights}. Correct the teacher's `weights`.")
    return checksum(
        "".join(f"{name.as_posix()} {weights_checksum(weights / name)}\n" for name in names).encode()
    )
