"""Times the commands that open a store shaped like LVIS, each in a fresh process.

    python benchmarks/large_store.py WORK

The store has 300 regions and 13 labels an image, of LVIS's 1,203 classes, each with a polygon as long as
LVIS's mean. Its images are flat JPEGs and its vectors are random, 16 wide. Shards are written straight
through the store's own writer; no model sees them. WORK needs 4 GB, and is removed unless --keep is given.
"""

import argparse
import io
import json
import os
import shutil
import sys
import tarfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from PIL import Image
from rows import vild

from vild.schemas.build import Build, Totals, header_for
from vild.schemas.columns import DATASET, LABELS, PROPOSALS, Regions, regions_schema
from vild.schemas.dataset import LABEL_INDEX, Dataset
from vild.schemas.fingerprints import checksum
from vild.schemas.names import read_categories
from vild.schemas.records import Binding, Entry, LabelIndex
from vild.schemas.region_shards import publish_regions
from vild.schemas.samples import add_sample
from vild.schemas.settings import SHARD_SIZE
from vild.schemas.store import Store
from vild.schemas.table import TARS

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import tiny

NAME, HEIGHT, WIDTH = "large", 480, 640
REGIONS, LABELS_AN_IMAGE, CORNERS = 300, 13, 50
ONE_STEP = {
    "lite": tiny.SETTINGS | {"localiser.steps": 1, "heads.steps": 1, "masks.steps": 1, "feature_cache_gb": 0},
    "paper-r50": tiny.RCNN | {"rcnn.steps": 1, "proposals": REGIONS, "repeat_threshold": 0.001},
}


def random_boxes(random: np.random.Generator, count: int) -> np.ndarray:
    half = np.array([WIDTH, HEIGHT]) / 2
    corners = random.random((count, 2)) * half
    return np.hstack([corners, corners + 8 + random.random((count, 2)) * (half - 8)]).astype(np.float32)


def write_images(store: Store, count: int) -> Dataset:
    flat = io.BytesIO()
    Image.new("RGB", (WIDTH, HEIGHT), "grey").save(flat, "JPEG")
    shards = [range(start, min(start + SHARD_SIZE, count)) for start in range(0, count, SHARD_SIZE)]
    build = Build(store, header_for("dataset", {}, len(shards), content=count), list(map(list, shards)))
    build.start()
    for task in build.tasks:
        rows = []
        with task.table.folder.scratch() as path:
            with tarfile.TarFile(path, "w") as tar:
                for number in shards[task.index]:
                    data = flat.getvalue() + str(number).encode()  # decoders ignore it; hashes differ
                    key = f"train2017/{number:012d}.jpg"
                    row = {"image_key": key, "sha256": checksum(data), "height": HEIGHT, "width": WIDTH}
                    rows.append(row | {"size": len(data), "offset": add_sample(tar, row, data)})
            file = task.table.publish_file(path, TARS, task.index, ".tar")
        entries = [Entry(key=row["image_key"], sha256=row["sha256"], rows=1) for row in rows]
        task.publish(DATASET, [pa.Table.from_pylist(rows, DATASET)], entries, tar=file)
    build.finish()
    return Dataset(NAME, build.table, None, None)


def write_labels(store: Store, dataset: Dataset, random: np.random.Generator) -> str:
    categories, markers = tuple(read_categories("lvis")), dataset.table.all_markers()
    keys = (entry.key for marker in markers for entry in marker.entries)
    index = LabelIndex(
        categories=categories, image_keys={str(n): key for n, key in enumerate(keys)}, protocol="lvis"
    )
    # Every shard has the same boxes and polygons, under other keys and classes.
    boxes = random_boxes(random, SHARD_SIZE * LABELS_AN_IMAGE).astype(np.float64)
    sizes = boxes[:, 2:] - boxes[:, :2]
    points = boxes[:, None, :2] + random.random((len(boxes), CORNERS, 2)) * sizes[:, None]
    shapes = [json.dumps([own.round(2).ravel().tolist()]) for own in points]
    no, xywh = [False] * len(boxes), np.hstack([boxes[:, :2], sizes]).tolist()
    blank = [""] * len(boxes)
    shared = pa.table(
        [blank, boxes.tolist(), blank, no, sizes.prod(1).tolist(), shapes, no, xywh], schema=LABELS
    )
    names = np.array([category.name for category in categories])
    header = header_for("labels", {}, len(markers), dataset=dataset)
    build = Build(store, header, range(len(markers)), attachments={LABEL_INDEX: index.to_bytes()})
    build.start()
    for task in build.tasks:
        entries = [entry.but(rows=LABELS_AN_IMAGE) for entry in markers[task.index].entries]
        own = np.repeat([entry.key for entry in entries], LABELS_AN_IMAGE)
        rows = shared.slice(0, len(own)).set_column(0, "image_key", pa.array(own))
        rows = rows.set_column(2, "category", pa.array(random.choice(names, len(own))))
        task.publish(LABELS, [rows], entries)
    build.finish()
    return build.table.id


def write_inputs(work: Path, count: int) -> None:
    """All but the embeddings; and what a machine caches once: engine timings and class vectors."""
    from vild.models.engines.choice import ranked
    from vild.models.teacher import find_teacher
    from vild.models.vocabulary import class_vectors

    store, random = Store(work / "store"), np.random.default_rng(0)
    dataset = write_images(store, count)
    store.bind(
        NAME, Binding(dataset=dataset.table.id, labels=write_labels(store, dataset, random), root=None)
    )
    shards, scores = dataset.table.header.shards, np.linspace(1, 0, REGIONS)
    recipe = {"proposer": "given", "most": REGIONS}
    header = header_for("proposals", recipe, shards, dataset=dataset, origin="random boxes")
    build = Build(store, header, range(shards))
    build.start()
    for task in build.tasks:
        images = dataset.shard_at(task.index)
        found = {image.image_key: Regions(random_boxes(random, REGIONS), scores) for image in images}
        publish_regions(task, images, found, PROPOSALS)
    build.finish()
    teacher = find_teacher(tiny.make_teacher(work / "teacher"))
    ranked(teacher, "fast")
    class_vectors(teacher, read_categories("lvis"))


def write_embeddings(work: Path) -> None:
    """The table that `embed` plans, with random vectors in place of the teacher's."""
    from vild.pipeline import embedding

    store = Store(work / "store")
    dataset = store.dataset(NAME)
    boxes = store.choose("proposals", dataset)
    vectors = tiny.unit(np.random.default_rng(1).normal(size=(REGIONS, 16))).astype(np.float16)

    def fill(_runner: object, _job: object, build: Build, *_: object, **__: object) -> Totals:
        build.start()
        for task in build.tasks:
            rows = boxes.read_by_key(boxes.marker_at(task.index))
            regions = {key: Regions.from_arrow(own) for key, own in rows.items()}
            found = {key: Regions(own.boxes, own.objectness, vectors) for key, own in regions.items()}
            publish_regions(task, dataset.shard_at(task.index), found, regions_schema(16))
        return build.finish()

    with patch.object(embedding, "run_job", fill):
        embedding.embed(NAME, teacher=str(work / "teacher"), store=work / "store")


def measure(label: str, work: Path, *arguments: str) -> str:
    """A row of the table."""
    before = sum(os.times()[2:4])
    ran = vild(*arguments, "--store", work / "store")
    return f"| {label} | {ran.seconds:.1f} | {sum(os.times()[2:4]) - before:.1f} | {ran.peak_gb:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path, help="a new folder")
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--keep", action="store_true")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    work.mkdir(parents=True)
    os.environ["VILD_CACHE"] = str(work / "cache")
    embed = ["embed", "--data", NAME, "--teacher", str(work / "teacher")]

    write_inputs(work, arguments.images)
    print("| Command | Wall, s | CPU, s | Peak memory, GB |\n|---|---|---|---|")
    print(measure("`embed --dry-run`, nothing done", work, *embed, "--dry-run"), flush=True)
    write_embeddings(work)
    print(measure("`embed`, all done", work, *embed), flush=True)
    print(measure("`status`", work, "status"), flush=True)
    for recipe, settings in ONE_STEP.items():
        train = ["train", "--data", NAME, "--recipe", recipe, "--out", str(work / recipe)]
        print(measure(f"`train`, `{recipe}`, one step", work, *train, *tiny.words(settings)), flush=True)
    if not arguments.keep:
        shutil.rmtree(work)


if __name__ == "__main__":
    main()
