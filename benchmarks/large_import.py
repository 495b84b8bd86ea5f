"""Times `vild import` on large sources, each in a fresh process.

    python benchmarks/large_import.py WORK [--coco FILE.json]

The first source is shaped like LVIS v1's training file: 100,000 images with 13 polygons each, of 1,203
classes. Its images are small flat JPEGs, so that decoding costs next to nothing. With --coco, that file and
its real photos are then imported once, three times and ten times over. WORK needs 4 GB, and is removed.
"""

import argparse
import io
import json
import shutil
from pathlib import Path

import numpy as np
from large_store import CORNERS, LABELS_AN_IMAGE, measure
from PIL import Image

from vild.pipeline.sources import read_source
from vild.schemas.names import read_categories

HEIGHT, WIDTH = 120, 160
SHAPES = 1000  # distinct ones, which the annotations take in turn


def write_lvis(work: Path, count: int) -> None:
    random, flat = np.random.default_rng(0), io.BytesIO()
    Image.new("RGB", (WIDTH, HEIGHT), "grey").save(flat, "JPEG")
    categories = [
        {"id": number, "name": own.name, "synonyms": own.synonyms, "frequency": "rcf"[number % 3]}
        for number, own in enumerate(read_categories("lvis"), 1)
    ]
    (work / "train2017").mkdir()
    images = []
    for number in range(count):
        key = f"train2017/{number:012d}.jpg"
        (work / key).write_bytes(flat.getvalue() + str(number).encode())  # decoders ignore it; hashes differ
        negative, partial = (random.integers(1, len(categories), size).tolist() for size in (8, 1))
        image = {"id": number, "height": HEIGHT, "width": WIDTH, "coco_url": f"http://images.invalid/{key}"}
        images.append(image | {"neg_category_ids": negative, "not_exhaustive_category_ids": partial})
    shapes = []
    for points in (random.random((SHAPES, CORNERS, 2)) * [WIDTH, HEIGHT]).round(2):
        box = np.r_[points.min(axis=0), np.ptp(points, axis=0)].round(2).tolist()
        shape = {"bbox": box, "area": round(box[2] * box[3], 2), "segmentation": [points.ravel().tolist()]}
        shapes.append(json.dumps(shape)[1:-1])
    with (work / "lvis.json").open("w") as file:
        file.write(f'{{"images": {json.dumps(images)}, "categories": {json.dumps(categories)}, ')
        file.write('"annotations": [')
        for number in range(count * LABELS_AN_IMAGE):
            ids = f'"id": {number}, "image_id": {number % count}, "category_id": {number % 1203 + 1}'
            file.write(f"{', ' * bool(number)}{{{ids}, {shapes[number % SHAPES]}}}")
        file.write("]}")


def write_copies(work: Path, path: Path, times: int) -> None:
    """A counter after each photo's end makes its copies new to the store."""
    source, document = read_source(path, None, ""), json.loads(path.read_bytes())
    (work / "images").mkdir()
    images, annotations = [], []
    for copy in range(times):
        for number, image in enumerate(document["images"]):
            name, data = (
                f"{copy}-{number}.jpg",
                (source.root / source.image_keys[str(image["id"])]).read_bytes(),
            )
            (work / "images" / name).write_bytes(data + str(copy).encode())
            images.append(image | {"id": f"{copy}-{image['id']}", "file_name": name})
        annotations += [own | {"image_id": f"{copy}-{own['image_id']}"} for own in document["annotations"]]
    (work / "copies.json").write_text(json.dumps(document | {"images": images, "annotations": annotations}))


def time_import(label: str, file: Path) -> None:
    """Print a row of the table, then remove the file's folder."""
    label = f"{label}, {file.stat().st_size / 1e6:,.0f} MB of JSON"
    print(measure(label, file.parent, "import", str(file), "--name", "large"), flush=True)
    shutil.rmtree(file.parent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path, help="a new folder")
    parser.add_argument("--images", type=int, default=100_000, help="of the generated source; 0 skips it")
    parser.add_argument("--coco", type=Path, help="a COCO file whose images are in a usual place")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    print("| Source | Wall, s | CPU, s | Peak memory, GB |\n|---|---|---|---|")
    if count := arguments.images:
        work.mkdir(parents=True)
        write_lvis(work, count)
        label = f"{count:,} images, {count * LABELS_AN_IMAGE:,} polygons"
        time_import(label, work / "lvis.json")
    for times in (1, 3, 10) if arguments.coco else ():
        work.mkdir(parents=True)
        write_copies(work, arguments.coco, times)
        time_import(f"{times} x `{arguments.coco.name}`", work / "copies.json")


if __name__ == "__main__":
    main()
