"""The work of `embed` on one shard: reuse what the store holds, and show the teacher the rest."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from vild.models.crops import Cuts, ensemble
from vild.models.engines.choice import SAMPLE_REGIONS, Sample, choose_engine
from vild.models.engines.engine import Engine
from vild.models.images import decode
from vild.models.teacher import Teacher
from vild.pipeline.region_reuse import Wanted, WindowKey, by_content, look_up, windows_of
from vild.schemas.build import Task
from vild.schemas.columns import Regions, embeddings_schema
from vild.schemas.dataset import Dataset, ImageRecord
from vild.schemas.errors import UnreadableImageError, VildError
from vild.schemas.records import Failure, Precision
from vild.schemas.region_shards import publish_regions
from vild.schemas.table import Table


@dataclass
class EncodeRegions:
    dataset: Dataset
    proposals: Table
    table: Table
    teacher: Teacher
    precision: Precision

    def wanted(self, index: int) -> list[Wanted]:
        rows = self.proposals.read_by_key(self.proposals.marker_at(index))
        images = (image for image in self.dataset.shard_at(index) if image.image_key in rows)
        return [Wanted.of(image, Regions.from_arrow(rows[image.image_key])) for image in images]

    def __call__(self, task: Task, _: None) -> None:
        wanted, earlier = self.wanted(task.index), task.earlier()
        held, pending = {}, []
        for sha256, copies in by_content(wanted).items():
            held[sha256], unseen = look_up(copies, earlier, vectors=True)
            if unseen:
                pending.append((copies[0].image, unseen))

        reasons: dict[str, str] = {}
        engine_name, computed = None, 0
        if pending:
            engine_name, engine = self._engine
            vectors = ensemble(engine.encode(pending, lambda job: self._cuts(*job, reasons)))
            if not np.isfinite(vectors).all():
                raise VildError(f"{engine_name} gave vectors that are not finite. Try --precision exact.")
            for image, keys in pending:
                if image.sha256 not in reasons:
                    held[image.sha256].update(zip(keys, vectors[computed : computed + len(keys)], strict=True))
                    computed += len(keys)

        found: dict[str, Regions | Failure] = {f.key: f for f in self.proposals.marker_at(task.index).failed}
        for own in wanted:
            key, sha256 = own.image.image_key, own.image.sha256
            if sha256 in reasons:
                found[key] = Failure(key=key, reason=reasons[sha256])
            elif own.keys:
                found[key] = replace(own.regions, embeddings=np.stack([held[sha256][k] for k in own.keys]))
        images, schema = self.dataset.shard_at(task.index), embeddings_schema(self.teacher.width)
        publish_regions(task, images, found, schema, computed=computed, engine=engine_name)

    def _cuts(self, image: ImageRecord, keys: list[WindowKey], reasons: dict[str, str]) -> Cuts | None:
        try:
            return Cuts(decode(self.dataset.read(image)), windows_of(keys))
        except UnreadableImageError as error:
            reasons[image.sha256] = str(error)
            return None

    @cached_property
    def _engine(self) -> tuple[str, Engine]:
        return choose_engine(self.teacher, self.precision, self._samples(), self.table.folder)

    def _samples(self) -> list[Sample]:
        """Regions from across the table, each from an image of its own where there are enough.

        They depend on the table alone, not on what is left of it, so that a resumed job chooses alike.
        """
        random, count = np.random.default_rng(0), 2 * SAMPLE_REGIONS
        filled = [marker.index for marker in self.proposals.all_markers() if marker.rows]
        images: list[Wanted] = []
        for index in random.permutation(filled).tolist():
            images += [own for own in self.wanted(index) if own.keys]
            if len(images) >= 8 * count:
                break
        images = [images[position] for position in random.permutation(len(images))[:count]]
        turns = [
            (turn, position, own.keys[row])
            for position, own in enumerate(images)
            for turn, row in enumerate(random.permutation(len(own.keys))[:count])
        ]
        # Ordered by image, so that the half that checks and the half that calibrates share at most one.
        chosen = sorted(sorted(turns)[:count], key=lambda turn: turn[1])
        return [partial(self._cuts, images[position].image, [key], {}) for _, position, key in chosen]
