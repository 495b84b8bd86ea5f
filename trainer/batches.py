"""Padded batches of examples from the store. Boxes here are in cells of the student's input."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vild.models.devices import has_bfloat16
from vild.models.features import Features
from vild.models.ranks import Ranks
from vild.schemas.columns import Regions
from vild.schemas.row_groups import RowGroups
from vild.schemas.settings import RcnnSettings, Schedule
from vild.schemas.threads import ahead, cores
from vild.trainer.augmentation import Placement, jitter
from vild.trainer.epochs import Epochs
from vild.trainer.examples import Example
from vild.trainer.true_masks import TrueMasks, cut_masks

MOST_OBJECTS = 300  # an image, for Mask R-CNN


@dataclass(frozen=True)
class Batch:
    """One rank's images of a micro-batch."""

    ranks: Ranks  # that have some of it
    share: float  # the whole micro-batch's, of the step's images
    seeds: list[int]  # for each image
    inputs: Tensor  # (B, H, W, C), padded with zeros
    extents: Tensor  # (B, 2) width and height without padding
    gt_boxes: list[Tensor]  # (G, 4) for each image
    gt_classes: list[Tensor]  # (G,)
    gt_masks: list[TrueMasks | None]
    stored_boxes: list[Tensor]  # (R, 4), the stored regions that are still visible
    stored_embeddings: list[Tensor]  # (R, D), for the images that have any
    only_distils: list[bool]

    def seeded(self, draw: int, *columns: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
        """`zip` over the images, each with random numbers of its own, whichever rank and batch has it."""
        for seed, *values in zip(self.seeds, *columns, strict=True):
            torch.manual_seed(seed + draw)
            yield tuple(values)


@dataclass(frozen=True)
class _Part:
    step: int
    ranks: int
    share: float
    members: list[list[int]]  # this rank's: places in the step, and positions among the examples


@dataclass(frozen=True)
class _Loaded:
    example: Example
    seed: int
    inputs: Tensor | np.ndarray
    placement: Placement | None  # None where the inputs show the whole image
    masks: tuple[np.ndarray, np.ndarray] | None  # each object's, and whether it has one
    regions: Regions | None


class Loader:
    """The batch of a step depends on the seed and the step alone, so a run resumes in mid-epoch."""

    def __init__(
        self,
        examples: Sequence[Example],
        features: Sequence[Features],  # of each dataset
        schedule: Schedule,
        seed: int,
        device: torch.device,
        *,
        stored: RowGroups | None = None,
        masks: bool = False,
        repeats: np.ndarray | None = None,
    ) -> None:
        self._examples, self._features, self._stored, self._masks = examples, features, stored, masks
        self._seed, self._device = seed, device
        self._dtype = torch.bfloat16 if has_bfloat16(device) else torch.float32
        self._augmentation = schedule if isinstance(schedule, RcnnSettings) else None
        self._at_once = schedule.micro_batch_size or schedule.batch_size
        repeats = np.ones(len(examples)) if repeats is None else repeats
        epochs = Epochs(examples, schedule.batch_size, seed, repeats, self._augmentation is not None)
        self._epoch, self._steps_per_epoch = lru_cache(maxsize=1)(epochs.batches), epochs.steps
        self.steps = schedule.total_steps(epochs.steps)

    def batches(self, steps: range, ranks: Ranks) -> Iterator[tuple[int, Batch | None]]:
        """Each micro-batch's step and this rank's images of it: None where it has too few to go round."""
        workers = min(max(2, cores() // 2), 8)
        for part, loaded in ahead(self._load_part, self._parts(steps, ranks), workers):
            sharing = ranks.first(part.ranks)
            yield part.step, self._collate(sharing, part.share, loaded) if loaded else None

    def _parts(self, steps: range, ranks: Ranks) -> Iterator[_Part]:
        for step in steps:
            epoch, position = divmod(step, self._steps_per_epoch)
            members = np.array(list(enumerate(self._epoch(epoch)[position])))
            for part in np.array_split(members, -(-len(members) // (self._at_once * ranks.size))):
                own = part[ranks.rank :: ranks.size].tolist()
                yield _Part(step, min(len(part), ranks.size), len(part) / len(members), own)

    def _load_part(self, part: _Part) -> tuple[_Part, list[_Loaded]]:
        return part, [
            self._load(self._examples[index], np.random.default_rng([self._seed, part.step, place, 1]))
            for place, index in part.members
        ]

    def _load(self, example: Example, random: np.random.Generator) -> _Loaded:
        image, features, placement = example.image, self._features[example.dataset], None
        if self._augmentation:
            placement = jitter(image.height, image.width, self._augmentation, random)
        rows = self._stored.first(image.sha256, image.image_key) if self._stored else None
        shapes = list(example.masks) if self._masks else []
        return _Loaded(
            example,
            int(random.integers(2**62)),
            placement.pixels(features.decode(image)) if placement else features.load(image),
            placement,
            (cut_masks(shapes, example.boxes, image), np.array([*map(bool, shapes)])) if shapes else None,
            Regions.from_arrow(rows) if rows else None,
        )

    def _collate(self, ranks: Ranks, share: float, loaded: list[_Loaded]) -> Batch:
        inputs = [self._features[own.example.dataset].finish(own.inputs) for own in loaded]
        shape = np.max([own.shape for own in inputs], axis=0)
        padded = torch.zeros((len(inputs), *shape), dtype=self._dtype, device=self._device)
        extents = self._tensor(np.array([own.shape[1::-1] for own in inputs], np.float32))
        seeds, only_distils = [own.seed for own in loaded], [own.example.only_distils for own in loaded]
        batch = Batch(ranks, share, seeds, padded, extents, [], [], [], [], [], only_distils)
        for slot, values, own in zip(padded, inputs, loaded, strict=True):
            slot[: values.shape[0], : values.shape[1]] = values
            whole = Placement((0, 0, own.example.image.width, own.example.image.height), values.shape[1::-1])
            self._add_labels(batch, own, own.placement or whole)
            self._add_stored(batch, own.regions, own.placement or whole)
        return batch

    def _add_labels(self, batch: Batch, loaded: _Loaded, placement: Placement) -> None:
        example, masks = loaded.example, None
        kept, boxes = placement.visible(example.boxes, 0)
        if self._augmentation:
            kept, boxes = kept[:MOST_OBJECTS], boxes[:MOST_OBJECTS]
        if loaded.masks is not None:
            cuts, present = loaded.masks
            masks = TrueMasks(
                self._tensor(cuts[kept, :, :: -1 if placement.flip else 1].copy()),
                self._tensor(placement.boxes(example.boxes[kept])),
                self._tensor(present[kept]),
            )
        batch.gt_boxes.append(self._tensor(boxes))
        batch.gt_classes.append(self._tensor(example.classes[kept]))
        batch.gt_masks.append(masks)

    def _add_stored(self, batch: Batch, regions: Regions | None, placement: Placement) -> None:
        least = self._augmentation.least_visible if self._augmentation else 0
        kept, boxes = placement.visible(regions.boxes if regions else np.empty((0, 4), np.float32), least)
        batch.stored_boxes.append(self._tensor(boxes))
        if regions and regions.embeddings is not None:
            batch.stored_embeddings.append(self._tensor(regions.embeddings[kept]).float())

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)
