"""From a recipe and KEY=VALUE changes to settings."""

import tomllib
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from vild.schemas.errors import VildError, first_problem, suggest
from vild.schemas.limits import MOST_TYPED_BYTES
from vild.schemas.settings import Method, Settings
from vild.schemas.text_files import read_text, within_means

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.toml"))}


def load_settings(
    recipe: str | Path = "lite", overrides: Mapping[str, Any] | None = None, start: Settings | None = None
) -> Settings:
    """`start` (or `lite`), then a recipe, then `overrides` such as {"heads.epochs": 4}."""
    values, given = flatten((start or Settings()).model_dump()), {}
    layers = [*_layers(recipe), flatten(overrides or {})]
    method = next((layer["method"] for layer in reversed(layers) if "method" in layer), values["method"])
    for layer in (_for_method(own, method) for own in layers):
        # A length in epochs replaces an earlier one in steps.
        values |= {f"{key[:-7]}.steps": 0 for key in layer if key.endswith(".epochs") and key in values}
        # Not every trunk keeps its accuracy in 8 bits, so another one has them only if they are asked for.
        if (
            layer.get("trunk.name", values["trunk.name"]) != values["trunk.name"]
            and "trunk.int8" not in given
        ):
            values["trunk.int8"] = False
        for key, value in layer.items():
            if key not in values:
                raise VildError(f"There is no setting {key!r}. {suggest(key, values)}")
            if isinstance(value, str) and isinstance(values[key], tuple | list):
                with suppress(tomllib.TOMLDecodeError):
                    value = tomllib.loads(f"value = [{value.strip('[]')}]")["value"]
            values[key] = given[key] = value
    nested: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        settings = Settings.model_validate(nested)
    except ValidationError as error:
        problem = error.errors()[0]
        given_value = f", not {problem['input']!r:.60}" if problem["loc"] else ""
        message = first_problem(error).replace("Value error, ", "")
        raise VildError(f"Bad setting {message}{given_value}.") from None
    for key in given:
        if not settings.uses(key):
            instead = "Give --recipe paper-r50" if settings.lite else "Its schedule and shape are under rcnn"
            raise VildError(f"{key} has no effect on the {settings.architecture} architecture. {instead}.")
    return settings


def _for_method(layer: dict[str, Any], method: object) -> dict[str, Any]:
    """A recipe's table [methods.NAME] holds only for that method."""
    own, others = f"methods.{method}.", tuple(f"methods.{name}." for name in get_args(Method))
    general = {key: value for key, value in layer.items() if not key.startswith(others)}
    return general | {key.removeprefix(own): value for key, value in layer.items() if key.startswith(own)}


def _layers(recipe: str | Path, inside: tuple[Path, ...] = ()) -> list[dict[str, Any]]:
    """A recipe's values, after those of the recipes that it extends."""
    if recipe == "lite":
        return []
    path = BUILT_IN.get(str(recipe)) or (inside[-1].parent if inside else Path()) / recipe
    if not path.is_file():
        choices = suggest(str(recipe), ["lite", *BUILT_IN])
        raise VildError(f"There is no recipe {str(recipe)!r}, and no TOML file of that name. {choices}")
    if path.resolve() in inside:
        raise VildError(f"The recipe {recipe} extends itself.")
    try:
        with within_means(path):
            lines = read_text(path, MOST_TYPED_BYTES).replace("\xa0", " ").splitlines()
            values = flatten(tomllib.loads("\n".join(lines)))
    except tomllib.TOMLDecodeError as error:
        hint = " Put a Windows path in single quotes." if any("\\" in line for line in lines) else ""
        raise VildError(f"{recipe} is not a TOML file: {error}.{hint}") from None
    return [*_layers(str(values.pop("extends", "lite")), (*inside, path.resolve())), values]


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def differences(own: Settings, other: Settings, names: Collection[str]) -> list[str]:
    """The keys among these settings and sections that would make the two train other weights.

    Not `micro_batch_size`: a run may go on with other hardware, which holds another number of images at once.
    """
    ours, theirs = (flatten(settings.model_dump(include=set(names))) for settings in (own, other))
    if None in (own.trunk.int8, other.trunk.int8):
        ours.pop("trunk.int8", None)
    return [
        key
        for key in ours
        if ours[key] != theirs[key] and own.uses(key) and not key.endswith(".micro_batch_size")
    ]
