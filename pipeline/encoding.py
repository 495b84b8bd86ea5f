"""The work of `embed` on one shard: reuse what the store holds, and show the teacher the rest."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from vild.models.crops import Cuts, ensemble
from vild.models.engines.choice import SAMPLE_REGIONS, choose_engine
from vild.models.engines.engine import Decoder, Engine
from vild.models.teacher import Teacher, find_same_teacher
from vild.pipeline.region_reuse import WindowKey, by_content, look_up, wanted_in, windows_of
from vild.pipeline.region_samples import sample_regions
from vild.schemas.build import Task
from vild.schemas.columns import Regions, regions_schema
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
    remote: bool  # whether it runs on other machines, where the teacher's files lie elsewhere

    def __call__(self, task: Task, _: None) -> None:
        wanted, earlier = wanted_in(self.dataset, self.proposals, task.index), task.earlier()
        held, pending = {}, []
        for sha256, copies in by_content(wanted).items():
            held[sha256], unseen = look_up(copies, earlier, vectors=True)
            if unseen:
                pending.append((copies[0].image, unseen))

        reasons: dict[str, str] = {}
        engine_name, computed = None, 0
        if pending:
            engine_name, engine = self._engine
            vectors = ensemble(engine.encode(pending, lambda job: self._cuts(*job, reasons, engine.decode)))
            if not np.isfinite(vectors).all():
                raise VildError(f"{engine_name} gave vectors that are not finite. Try --precision exact.")
            for image, keys in pending:
                if image.sha256 not in reasons:
                    held[image.sha256].update(
                        zip(keys, vectors[computed : computed + len(keys)], strict=True)
                    )
                    computed += len(keys)

        found: dict[str, Regions | Failure] = {f.key: f for f in self.proposals.marker_at(task.index).failed}
        for own in wanted:
            key, sha256 = own.image.image_key, own.image.sha256
            if sha256 in reasons:
                found[key] = Failure(key=key, reason=reasons[sha256])
            elif own.keys:
                found[key] = replace(own.regions, embeddings=np.stack([held[sha256][k] for k in own.keys]))
        images = self.dataset.shard_at(task.index)
        schema = regions_schema(self.teacher.width, self.proposals.header.recipe.get("text_width", 0))
        publish_regions(task, images, found, schema, computed=computed, engine=engine_name)

    def _cuts(
        self, image: ImageRecord, keys: list[WindowKey], reasons: dict[str, str], decode: Decoder
    ) -> Cuts | None:
        try:
            return Cuts(decode(self.dataset.read(image)), windows_of(keys))
        except UnreadableImageError as error:
            reasons[image.sha256] = str(error)
            return None

    @cached_property
    def _engine(self) -> tuple[str, Engine]:
        regions = sample_regions(self.dataset, self.proposals, 2 * SAMPLE_REGIONS)
        samples = [partial(self._cuts, image, [key], {}) for image, key in regions]
        name, identity = self.teacher.name, self.teacher.identity
        teacher = find_same_teacher(name, identity, given=name) if self.remote else self.teacher
        return choose_engine(teacher, self.precision, samples, self.table.folder)
