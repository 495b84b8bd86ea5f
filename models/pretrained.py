"""Finding a pretrained detector of the model hub to propose boxes, without loading it."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from vild.models.cache import weights_checksum
from vild.models.hub import hub_file, hub_folder
from vild.models.teacher import HUB
from vild.models.teachers.weights import NO_PICKLE
from vild.schemas.errors import VildError
from vild.schemas.fingerprints import checksum, fingerprint

KINDS = ("owlvit", "detr")  # transformers' model types
WEIGHTS = "model.safetensors"
CONFIGS = ("config.json", "preprocessor_config.json")


@dataclass(frozen=True)
class Pretrained:
    name: str  # finds it again; a folder's is absolute
    folder: Path
    kind: str
    identity: str  # of its weights and configuration
    text_width: int  # of the vector that OWL-ViT scores names with; 0 for DETR


def is_pretrained(proposer: str | Path) -> bool:
    """Whether it is hf-hub:ORG/REPO, a folder of transformers, or a known ORG/REPO that is no local path."""
    path = Path(proposer).expanduser()
    if path.exists():
        return bool(proposer) and (path / CONFIGS[0]).is_file()
    # Any other ORG/REPO is taken for a path, so that a mistyped run does not go to the network.
    return bool(re.fullmatch(rf"{HUB}.*|(google/owlvit|facebook/detr)[\w.-]*", str(proposer)))


def find_pretrained(proposer: str | Path) -> Pretrained:
    local = Path(proposer).expanduser().is_dir()
    name = str(Path(proposer).expanduser().resolve()) if local else str(proposer).removeprefix(HUB)
    if not local and Path(name).is_absolute():
        raise VildError(f"The proposer's folder {name} does not exist.")
    folder = Path(name) if local else hub_folder(name)
    try:
        configs = [(folder / own).read_bytes() for own in CONFIGS]
        kind = (config := json.loads(configs[0]))["model_type"]
        text_width = config["projection_dim"] + 1 if kind == "owlvit" else 0
    except (OSError, ValueError, KeyError, TypeError):
        kind = None
    if kind not in KINDS:
        raise VildError(
            f"{name} is no proposer: give an OWL-ViT or DETR model with its {' and '.join(CONFIGS)}."
        )
    if not (weights := folder / WEIGHTS if local else hub_file(name, WEIGHTS, NO_PICKLE)).is_file():
        raise VildError(f"{name} is no proposer: it needs {WEIGHTS}. {NO_PICKLE}")
    identity = fingerprint(weights_checksum(weights), *map(checksum, configs))
    return Pretrained(name if local else f"{HUB}{name}", folder, kind, identity, text_width)
