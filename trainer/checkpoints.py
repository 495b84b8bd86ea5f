"""Resume state, as one safetensors file that is published whole."""

from dataclasses import dataclass, field

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from vild.schemas.errors import VildError
from vild.schemas.fingerprints import checksum
from vild.schemas.folder import Folder
from vild.schemas.records import Versioned

CHECKPOINT = "checkpoint.safetensors"


class Position(Versioned):
    phase: int = 0
    step: int = 0  # the next one to take
    metrics: tuple[dict[str, object], ...] = ()


@dataclass(frozen=True)
class Checkpoint:
    position: Position = field(default_factory=Position)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def restore_weights(self, model: nn.Module) -> None:
        model.load_state_dict(self._under("model."), strict=False)  # the frozen trunk is not in it

    def restore_optimiser(self, optimiser: torch.optim.Optimizer) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in self._under("optimiser.").items():
            parameter, _, name = key.partition(".")
            state.setdefault(int(parameter), {})[name] = value
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})

    def _under(self, prefix: str) -> dict[str, Tensor]:
        return {
            key.removeprefix(prefix): value for key, value in self.tensors.items() if key.startswith(prefix)
        }


def serialise(tensors: dict[str, Tensor]) -> bytes:
    return save({key: value.cpu().contiguous() for key, value in tensors.items()})


def save_checkpoint(
    folder: Folder, position: Position, model: nn.Module, optimiser: torch.optim.Optimizer
) -> None:
    tensors = {
        f"model.{key}": value for key, value in model.state_dict().items() if not key.startswith("trunk.")
    }
    for parameter, state in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser.{parameter}.{name}": value for name, value in state.items()}
    tensors["position"] = _as_tensor(position.to_bytes())
    tensors["sha256"] = _as_tensor(checksum(serialise(tensors)).encode())
    folder.write(CHECKPOINT, serialise(tensors))


def load_checkpoint(folder: Folder) -> Checkpoint:
    """The last checkpoint, or the start of training where there is none."""
    if not folder.exists(CHECKPOINT):
        return Checkpoint()
    try:
        tensors = load(folder.read(CHECKPOINT))
        sound = tensors.pop("sha256").numpy().tobytes() == checksum(serialise(tensors)).encode()
    except (SafetensorError, KeyError):
        sound = False
    if not sound:
        raise VildError(f"{folder}/{CHECKPOINT} is damaged. Delete it to train from the start.")
    return Checkpoint(Position.from_bytes(tensors["position"].numpy().tobytes()), tensors)


def _as_tensor(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)
