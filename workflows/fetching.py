"""`vild fetch`: download all that a recipe needs, for machines that have no internet."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vild.models.hub import hub_cache
from vild.models.pretrained import find_pretrained
from vild.models.pyramid import Pyramid
from vild.models.teacher import find_teacher
from vild.models.trunk import Trunk
from vild.schemas.recipe_files import load_settings
from vild.schemas.settings import Settings
from vild.workflows.kept_proposer import proposer_training


@dataclass(frozen=True)
class Fetched:
    teacher: str
    backbones: list[str]  # pretrained trunks, backbones and proposers
    cache: str  # the hub's, which the other machines must see


def fetch(
    *, recipe: str | Path = "lite", settings: Mapping[str, Any] | None = None, proposer: str | None = None
) -> Fetched:
    """Download the teacher, the pretrained parts of the student and of its proposer, and any `proposer`.

    Each is loaded as the stages load it, so none of its files is forgotten. The teacher comes whatever the
    method, as `eval` and `ablate` may ask for it.
    """
    student, proposing = load_settings(recipe, settings), proposer_training(recipe, settings)
    networks = [student, load_settings(proposing["recipe"], proposing["settings"])]
    teacher = find_teacher(student.teacher)
    teacher.text_encoder()  # its tokenizer and configuration may be in other repositories
    parts = {name: own for own in networks if (name := _pretrained_part(own))}
    for own in parts.values():
        (Trunk(own.trunk) if own.lite else Pyramid(own.rcnn)).load_pretrained()
    others = [find_pretrained(proposer).name] if proposer else []
    return Fetched(teacher.name, [*parts, *others], str(hub_cache()))


def _pretrained_part(settings: Settings) -> str | None:
    if settings.lite:
        return settings.trunk.name if settings.trunk.pretrained else None
    return settings.rcnn.backbone if settings.rcnn.pretrained else None
