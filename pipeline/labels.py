"""Writing a source's annotations as a labels table."""

from typing import Any

import pyarrow as pa

from vild.pipeline.sources import Source
from vild.schemas.build import Build, Totals, header_for
from vild.schemas.columns import LABELS
from vild.schemas.dataset import LABEL_INDEX, Dataset, ImageRecord
from vild.schemas.fingerprints import fingerprint
from vild.schemas.progress import log
from vild.schemas.records import Entry, Failure, LabelIndex
from vild.schemas.store import Store
from vild.schemas.table import Table


def write_labels(store: Store, dataset: Dataset, source: Source) -> tuple[Table, Totals]:
    shards = [dataset.shard(marker) for marker in dataset.table.all_markers()]
    inputs = [
        fingerprint([(i.image_key, i.sha256, _size_fault(source, i), _rows(source, i)) for i in images])
        for images in shards
    ]
    index = LabelIndex(
        categories=tuple(dict.fromkeys(source.categories.values())), image_keys=source.image_keys
    )
    header = header_for("labels", {}, len(shards), dataset=dataset, content=(inputs, index))
    build = Build(store, header, inputs, attachments={LABEL_INDEX: index.to_bytes()})
    build.start()
    for task in build.tasks:
        rows, entries, failed = [], [], []
        for image in shards[task.index]:
            if fault := _size_fault(source, image):
                failed.append(Failure(key=image.image_key, reason=fault))
                continue
            rows += (own := _rows(source, image))
            entries.append(Entry(key=image.image_key, sha256=image.sha256, rows=len(own)))
        task.publish(LABELS, [pa.Table.from_pylist(rows, LABELS)], entries, failed=tuple(failed))
    totals = build.finish()
    accepted = (entry.key for marker in build.table.all_markers() for entry in marker.entries)
    if dropped := sum(len(source.annotations.get(key, ())) for key in accepted) - totals.rows:
        log.warning("Left out %d boxes that have no area inside their image.", dropped)
    return build.table, totals


def _size_fault(source: Source, image: ImageRecord) -> str | None:
    """Boxes that were drawn on a picture of another size would not sit on their objects."""
    recorded = source.images[image.image_key]
    if (
        not recorded.width
        or not recorded.height
        or (recorded.width, recorded.height) == (image.width, image.height)
    ):
        return None
    return (
        f"its labels are for {recorded.width:g}x{recorded.height:g} pixels, but the upright image has "
        f"{image.width}x{image.height}; it is kept without them"
    )


def clip_xywh(bbox: tuple[float, ...], image: ImageRecord) -> list[float] | None:
    """COCO's x, y, width, height as corners inside the image, or None where nothing is left."""
    x, y, width, height = bbox
    box = [max(x, 0), max(y, 0), min(x + width, image.width), min(y + height, image.height)]
    return box if box[2] > box[0] and box[3] > box[1] else None


def _rows(source: Source, image: ImageRecord) -> list[dict[str, Any]]:
    return [
        {
            "image_key": image.image_key,
            "box": box,
            "category": source.categories[annotation.category_id].name,
            "crowd": bool(annotation.iscrowd),
            "area": annotation.area or (box[2] - box[0]) * (box[3] - box[1]),
            "segmentation": annotation.segmentation,
        }
        for annotation in source.annotations.get(image.image_key, ())
        if (box := clip_xywh(annotation.bbox, image))
    ]
