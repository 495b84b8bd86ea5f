"""Writing a shard of proposals or embeddings."""

import pyarrow as pa

from vild.schemas.build import Task
from vild.schemas.columns import Regions
from vild.schemas.dataset import ImageRecord
from vild.schemas.records import Entry, Failure


def publish_regions(
    task: Task,
    images: list[ImageRecord],
    found: dict[str, Regions | Failure],
    schema: pa.Schema,
    **facts: object,
) -> None:
    """Write a shard from each image's regions or failure, by key. An absent key has no regions."""
    results = [(image, found.get(image.image_key)) for image in images]
    task.publish(
        schema,
        (own.to_arrow(image.image_key) for image, own in results if isinstance(own, Regions)),
        [
            Entry(key=image.image_key, sha256=image.sha256, rows=len(own.boxes) if own else 0)
            for image, own in results
            if not isinstance(own, Failure)
        ],
        failed=tuple(own for _, own in results if isinstance(own, Failure)),
        **facts,
    )
