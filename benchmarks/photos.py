"""Inputs for the speed benchmarks: copies of a COCO file's photos, and boxes on them."""

import json
from pathlib import Path

import numpy as np
from PIL import Image
from stock import Job

from vild.pipeline.sources import read_source
from vild.workflows import import_dataset, proposals

LARGE = 4000  # pixels: the long side of a 12-megapixel photo


def labels_in(source: Path) -> Path:
    return source / "train.json" if source.is_dir() else source


def make_jobs(source: Path, folder: Path, crops: int, each: int | None, side: int | None = None) -> list[Job]:
    """Photos with `each` random boxes, or else their labelled ones, enlarged to a long `side`.

    A counter after each JPEG's end makes a repeated photo new to the store.
    """
    labels, random = read_source(labels_in(source), None, ""), np.random.default_rng(0)
    keys = [key for key in labels.keys if key in labels.annotations]
    folder.mkdir(parents=True)
    jobs = []
    while crops > 0:
        key, copy = keys[len(jobs) % len(keys)], folder / f"{len(jobs):06d}.jpg"
        size = np.array(labels.sizes[key][::-1])
        scale = side / size.max() if side else 1
        size = (size * scale).round().astype(int)
        if side:
            Image.open(labels.root / key).convert("RGB").resize(tuple(size)).save(copy, quality=92)
        copy.write_bytes((copy if side else labels.root / key).read_bytes() + copy.stem.encode())
        if each:
            sides = size * np.exp(random.uniform(np.log(0.04), 0, (each, 2)))
            corners = random.random(sides.shape) * (size - sides)
        else:
            corners, sides = np.hsplit(scale * np.array([a.bbox for a in labels.annotations[key]]), 2)
        # Quarter pixels pass through JSON and float32 unchanged.
        boxes = (np.hstack([corners, corners + sides]) * 4).round().clip(0, np.tile(size, 2) * 4) / 4
        boxes = np.unique(boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)], axis=0)
        jobs.append((copy, boxes.tolist()))
        crops -= 2 * len(boxes)
    return jobs


def first_crops(jobs: list[Job], crops: int) -> list[Job]:
    kept = []
    for path, boxes in jobs:
        if crops > 0:
            kept.append((path, boxes[: -(-crops // 2)]))
            crops -= 2 * len(boxes)
    return kept


def prepare_store(store: Path, jobs: list[Job]) -> None:
    """A dataset "photos" with these boxes as its proposals."""
    results = [
        {"image_id": path.name, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": 1}
        for path, boxes in jobs
        for x1, y1, x2, y2 in boxes
    ]
    store.with_suffix(".json").write_text(json.dumps(results))
    import_dataset(jobs[0][0].parent, "photos", limit=len(jobs), store=store)
    proposals("photos", store.with_suffix(".json"), store=store)


def repeated(source: Path, images: Path, count: int, folder: Path) -> Path:
    """A COCO or LVIS file of `count` images, which are those of `source` over and over."""
    document = json.loads(source.read_text())
    by_image: dict[int, list[dict]] = {}
    for annotation in document["annotations"]:
        by_image.setdefault(annotation["image_id"], []).append(annotation)
    (folder / "labels").mkdir(parents=True)
    copies, annotations = [], []
    for number in range(count):
        image, name = document["images"][number % len(document["images"])], f"{number:06d}.jpg"
        original = images / (image.get("coco_url") or image["file_name"]).rpartition("/")[2]
        (folder / "labels" / name).write_bytes(original.read_bytes() + name.encode())
        copies.append({k: v for k, v in image.items() if k != "coco_url"} | {"id": number, "file_name": name})
        annotations += [own | {"image_id": number} for own in by_image.get(image["id"], ())]
    annotations = [own | {"id": number} for number, own in enumerate(annotations, 1)]
    (path := folder / "labels.json").write_text(
        json.dumps(document | {"images": copies, "annotations": annotations})
    )
    return path
