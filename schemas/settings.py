"""Typed settings of every stage. The defaults are the `lite` recipe."""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from vild.schemas.errors import VildError, first_problem, suggest
from vild.schemas.records import Precision, Record

DEFAULT_TEACHER = "ViT-B-32-quickgelu/openai"
STAGES = ("import", "rpn", "proposals", "embed", "train", "eval")
SHARD_SIZE = 64  # images: at 300 boxes each, a few minutes of the teacher on two cores
DEFAULT_THRESHOLD = 0.25  # the least score that `detect` reports

Fraction = Annotated[float, Field(ge=0, le=1)]


class Section(Record):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class TrunkSettings(Section):
    """The frozen vision transformer under the student."""

    name: str = "vit_small_patch14_dinov2.lvd142m"  # in timm
    pretrained: bool = True
    blocks: tuple[PositiveInt, ...] = Field(
        default=(8, 12), min_length=1
    )  # counted from 1; outputs are joined
    long_side: int = Field(default=504, ge=32, le=2048)  # pixels

    def identity(self) -> dict[str, Any]:
        """What decides the features beside the weights. Listed, so that a new field renames no table."""
        return self.model_dump(mode="json", include={"name", "blocks", "long_side"})


class Schedule(Section):
    epochs: PositiveFloat
    min_steps: PositiveInt  # so that a small dataset is not left half trained
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat = 0.05

    def steps(self, steps_per_epoch: int) -> int:
        return max(self.min_steps, round(self.epochs * steps_per_epoch))


class LocaliserSettings(Schedule):
    """The class-agnostic proposal network."""

    width: int = Field(default=128, ge=8, multiple_of=4)
    epochs: PositiveFloat = 6
    min_steps: PositiveInt = 300
    batch_size: PositiveInt = 8
    learning_rate: PositiveFloat = 2e-3


class HeadSettings(Schedule):
    """The text head and the image head."""

    width: PositiveInt = 512
    distillation_weight: NonNegativeFloat = 0.5
    epochs: PositiveFloat = 8
    min_steps: PositiveInt = 300
    batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 1e-3


class ScoringSettings(Section):
    temperature: PositiveFloat = 0.01
    base_text_weight: Fraction = 2 / 3  # the text head's exponent; the image head has the rest
    novel_text_weight: Fraction = 1 / 3


class Settings(Section):
    proposals: PositiveInt = 16  # an image
    teacher: str = DEFAULT_TEACHER
    precision: Precision = "fast"
    seed: NonNegativeInt = 0
    trunk: TrunkSettings = TrunkSettings()
    localiser: LocaliserSettings = LocaliserSettings()
    heads: HeadSettings = HeadSettings()
    scoring: ScoringSettings = ScoringSettings()
    feature_cache_gb: NonNegativeFloat = 20  # above this, trunk features are computed at each use
    checkpoint_seconds: NonNegativeFloat = 60


def load_settings(
    recipe: str | Path = "lite", overrides: Mapping[str, Any] | None = None, start: Settings | None = None
) -> Settings:
    """`start` (or `lite`), then a recipe file, then `overrides` such as {"heads.epochs": 4}."""
    values = _flatten((start or Settings()).model_dump())
    for key, value in (_read_recipe(recipe) | _flatten(overrides or {})).items():
        if key not in values:
            raise VildError(f"There is no setting {key!r}. {suggest(key, values)}")
        if isinstance(value, str) and isinstance(values[key], tuple | list):
            with suppress(tomllib.TOMLDecodeError):
                value = tomllib.loads(f"value = [{value.strip('[]')}]")["value"]
        values[key] = value
    nested: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        raise VildError(f"Bad setting {first_problem(error)}.") from None


def _read_recipe(recipe: str | Path) -> dict[str, Any]:
    if recipe == "lite":
        return {}
    if not Path(recipe).is_file():
        raise VildError(f"There is no recipe {str(recipe)!r}. Give `lite` or the path of a TOML file.")
    try:
        return _flatten(tomllib.loads(Path(recipe).read_text(encoding="utf-8-sig")))
    except ValueError as error:
        raise VildError(f"{recipe} is not a UTF-8 TOML file: {error}") from None


def _flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat
