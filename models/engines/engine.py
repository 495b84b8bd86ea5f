"""What every engine does: cut crops, batch them and encode them, with the three overlapped."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from vild.models.crops import Cuts, cut
from vild.models.images import decode
from vild.schemas.threads import ahead, cores

T = TypeVar("T")
Decoder = Callable[[bytes], Any]

MOST_DECODERS = 16  # each holds a decoded image
WINDOWS_AT_ONCE = 16


class Engine(ABC):
    """The teacher's image encoder. Crops are (N, side, side, 3) uint8, in NumPy or on a device."""

    batch_size: int
    streams: int  # batches that run at once
    fixed_batch = False  # whether `run` takes only whole batches
    exact = True  # whether its crops must be the reference's to the bit

    def __init__(self, side: int, width: int) -> None:
        self.side, self.width = side, width

    @abstractmethod
    def run(self, crops: Any) -> np.ndarray:
        """At most `batch_size` crops to (N, D) float32."""

    def warm_up(self) -> None:  # noqa: B027
        """For an engine whose first batch takes seconds longer than the rest."""

    def decode(self, data: bytes) -> Any:
        """An image for `Cuts`."""
        return decode(data)

    def split(self, cuts: Cuts) -> list[Cuts]:
        """For several threads to cut, so that the model need not wait for all of an image's crops."""
        starts = range(0, len(cuts.windows), WINDOWS_AT_ONCE)
        return [Cuts(cuts.image, cuts.windows[start : start + WINDOWS_AT_ONCE]) for start in starts]

    def cut(self, cuts: Cuts) -> Any:
        return cut(cuts, self.side, self.exact)

    def join(self, parts: list[Any]) -> Any:
        return np.concatenate(parts)

    def encode(self, items: Iterable[T], load: Callable[[T], Cuts | None]) -> np.ndarray:
        """(N, D) raw vectors of all windows, in order. `load` runs in threads; None skips an item."""
        workers = min(cores(), MOST_DECODERS)
        parts = (
            part for cuts in ahead(load, items, workers) if cuts is not None for part in self.split(cuts)
        )
        return self.encode_crops(ahead(self.cut, parts, workers))

    def encode_crops(self, groups: Iterable[Any]) -> np.ndarray:
        vectors = ahead(self._run_padded, self._batches(groups), self.streams)
        return np.concatenate([np.empty((0, self.width), np.float32), *vectors])

    def _run_padded(self, crops: Any) -> np.ndarray:
        missing = self.batch_size - len(crops) if self.fixed_batch else 0
        return self.run(self.join([crops, *[crops[-1:]] * missing]) if missing else crops)[: len(crops)]

    def _batches(self, groups: Iterable[Any]) -> Iterator[Any]:
        parts, room = [], self.batch_size
        for crops in groups:
            while len(crops):
                parts.append(crops[:room])
                crops, room = crops[room:], room - len(parts[-1])
                if not room:
                    yield self.join(parts)
                    parts, room = [], self.batch_size
        if parts:
            yield self.join(parts)
