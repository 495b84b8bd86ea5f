"""A dataset's images by their position, as the explorer's page shows them."""

from dataclasses import dataclass
from functools import lru_cache

from PIL import Image

from vild.models.images import decode
from vild.schemas.dataset import Dataset, ImageRecord
from vild.schemas.errors import VildError
from vild.workflows.pictures import thumbnail

Box = tuple[float, float, float, float]  # x1, y1, x2, y2 in pixels of the upright image


@dataclass(frozen=True)
class Card:
    position: int
    key: str
    height: int
    width: int


class Album:
    """Reads only the shards that are looked at. Safe in threads."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self._markers = dataset, dataset.table.all_markers()
        self._places = [(marker.index, entry.key) for marker in self._markers for entry in marker.entries]
        self.positions = {key: position for position, (_, key) in enumerate(self._places)}
        self._shard = lru_cache(maxsize=256)(self._read_shard)
        self.jpeg = lru_cache(maxsize=256)(self._jpeg)

    def __len__(self) -> int:
        return len(self._places)

    def place(self, position: int) -> tuple[int, str]:
        """The image's shard, in any table of the dataset, and its key."""
        if not 0 <= position < len(self):
            raise VildError(f"There is no such image: {self.dataset.name} has {len(self):,}.")
        return self._places[position]

    def card(self, position: int) -> Card:
        record = self._record(position)
        return Card(position, record.image_key, record.height, record.width)

    def pixels(self, position: int, box: Box | None = None) -> Image.Image:
        """The upright image, or what lies of `box` in it."""
        image = decode(self.dataset.read(self._record(position)))
        if box is None:
            return image
        x1, y1, x2, y2 = (
            min(max(round(own), 0), most) for own, most in zip(box, image.size * 2, strict=True)
        )
        if x2 <= x1 or y2 <= y1:
            raise VildError("That box holds no pixel of the image.")
        return image.crop((x1, y1, x2, y2))

    def _jpeg(self, position: int, long_side: int, box: Box | None) -> bytes:
        return thumbnail(self.pixels(position, box), long_side, quality=88)

    def _record(self, position: int) -> ImageRecord:
        shard, key = self.place(position)
        return self._shard(shard)[key]

    def _read_shard(self, index: int) -> dict[str, ImageRecord]:
        return {record.image_key: record for record in self.dataset.shard(self._markers[index])}
