"""Training examples from the store, and padded batches of them. Boxes here are in tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from vild.models.boxes import rescaled
from vild.models.devices import has_bfloat16
from vild.models.features import Features
from vild.schemas.columns import Regions
from vild.schemas.dataset import Dataset, ImageRecord
from vild.schemas.row_groups import RowGroups
from vild.schemas.splits import Split
from vild.schemas.threads import ahead

# Batches are made of images of like shape, to pad less, within this many batches' worth of images.
BATCHES_SORTED_TOGETHER = 8


@dataclass(frozen=True)
class Example:
    image: ImageRecord
    boxes: np.ndarray  # (G, 4) pixels, base classes only
    classes: np.ndarray  # (G,) positions among the base classes


@dataclass(frozen=True)
class Batch:
    features: Tensor  # (B, H, W, C), padded with zeros
    extents: Tensor  # (B, 2) width and height without padding
    gt_boxes: list[Tensor]  # (G, 4) for each image
    gt_classes: list[Tensor]  # (G,)
    stored_boxes: list[Tensor]  # (R, 4), the regions that the teacher saw
    stored_embeddings: list[Tensor]  # (R, D)


def base_examples(dataset: Dataset, split: Split) -> list[Example]:
    """Every image with its base labels. No other label goes further than this function."""
    labels, positions = dataset.labels(), {name: position for position, name in enumerate(split.base)}
    examples = []
    for image in dataset.images():
        own = labels[image.image_key].objects(positions) if image.image_key in labels else None
        boxes, names = (own.boxes, own.names) if own else (np.empty((0, 4), np.float32), ())
        examples.append(Example(image, boxes, np.array([positions[name] for name in names], np.int64)))
    return examples


class Loader:
    """The batch of a step depends on the seed and the step alone, so a run resumes in mid-epoch."""

    def __init__(
        self,
        examples: Sequence[Example],
        features: Features,
        targets: RowGroups | None,
        batch_size: int,
        seed: int,
        device: torch.device,
    ) -> None:
        self._examples, self._features, self._targets = examples, features, targets
        self._batch_size, self._seed, self._device = batch_size, seed, device
        self._dtype = torch.bfloat16 if has_bfloat16(device) else torch.float32
        self.steps_per_epoch = -(-len(examples) // batch_size)
        self.epoch = lru_cache(maxsize=2)(self._epoch)

    def _epoch(self, number: int) -> list[np.ndarray]:
        """Positions of each batch's examples. Each stands once."""
        random = np.random.default_rng([self._seed, number])
        aspects = np.array([example.image.width / example.image.height for example in self._examples])
        order = random.permutation(len(aspects))
        order = order[
            np.lexsort(
                (aspects[order], np.arange(len(order)) // (BATCHES_SORTED_TOGETHER * self._batch_size))
            )
        ]
        batches = np.split(order, range(self._batch_size, len(order), self._batch_size))
        return [batches[position] for position in random.permutation(len(batches))]

    def batches(self, steps: range) -> Iterator[Batch]:
        for loaded in ahead(self._load, steps, 2):
            yield self._collate(loaded)

    def _load(self, step: int) -> list[tuple[Example, Tensor | np.ndarray, Regions | None]]:
        epoch, position = divmod(step, self.steps_per_epoch)
        loaded = []
        for example in (self._examples[index] for index in self.epoch(epoch)[position]):
            image = example.image
            rows = self._targets.first(image.sha256, image.image_key) if self._targets else None
            loaded.append((example, self._features.load(image), Regions.from_arrow(rows) if rows else None))
        return loaded

    def _collate(self, loaded: list[tuple[Example, Tensor | np.ndarray, Regions | None]]) -> Batch:
        maps = [self._features.finish(features) for _, features, _ in loaded]
        shape = np.max([own.shape for own in maps], axis=0)
        padded = torch.zeros((len(maps), *shape), dtype=self._dtype, device=self._device)
        extents = self._tensor(np.array([(own.shape[1], own.shape[0]) for own in maps], np.float32))
        batch = Batch(padded, extents, [], [], [], [])
        for slot, own, (example, _, regions) in zip(padded, maps, loaded, strict=True):
            slot[: own.shape[0], : own.shape[1]] = own
            size, grid = (example.image.height, example.image.width), own.shape[:2]
            batch.gt_boxes.append(rescaled(self._tensor(example.boxes), size, grid))
            batch.gt_classes.append(self._tensor(example.classes))
            if regions is None or regions.embeddings is None:
                batch.stored_boxes.append(extents.new_empty(0, 4))
            else:
                batch.stored_boxes.append(rescaled(self._tensor(regions.boxes), size, grid))
                batch.stored_embeddings.append(self._tensor(regions.embeddings).float())
        return batch

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)
