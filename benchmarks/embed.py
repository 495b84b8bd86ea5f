"""Times the whole `vild embed` command beside both stock loops, and compares their vectors.

    python benchmarks/embed.py path/to/coco/train.json

With --random-weights it needs no network, and its cosines then say nothing about the real teacher.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import open_clip
import pyarrow.parquet as pq
import torch
from photos import first_crops, make_jobs, prepare_store
from rows import vild
from safetensors.torch import save_file
from stock import Job, encode, load_model, stock_loop

from vild.models.devices import has_bfloat16
from vild.models.engines.choice import SAMPLE_REGIONS
from vild.models.engines.trial import processor
from vild.pipeline.region_samples import sample_regions
from vild.schemas.columns import matrix
from vild.schemas.settings import DEFAULT_TEACHER
from vild.schemas.store import Store
from vild.schemas.threads import cores


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path, help="a COCO JSON file, or a folder with train.json")
    parser.add_argument(
        "--crops", type=int, default=10_000, help="for vild; photos repeat if there are too few"
    )
    parser.add_argument(
        "--peer-crops", type=int, default=3_000, help="for the stock loops: the first of those"
    )
    parser.add_argument("--boxes", type=int, help="random boxes an image, in place of the labelled ones")
    parser.add_argument("--teacher", default=DEFAULT_TEACHER)
    parser.add_argument("--random-weights", action="store_true")
    return parser.parse_args()


def random_teacher(name: str, folder: Path) -> str:
    model_name = name.partition("/")[0]
    folder.mkdir()
    save_file(open_clip.create_model(model_name).state_dict(), folder / "open_clip_model.safetensors")
    preprocessing = {"mean": open_clip.OPENAI_DATASET_MEAN, "std": open_clip.OPENAI_DATASET_STD}
    config = {"model_cfg": open_clip.get_model_config(model_name), "preprocess_cfg": preprocessing}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    return str(folder)


def time_vild(label: str, store: Path, teacher: str, precision: str) -> dict:
    options = ["--store", store, "--teacher", teacher, "--precision", precision]
    environment = os.environ | {"VILD_CACHE": str(store.parent / "cache")}
    ran = vild("embed", "--data", "photos", "--json", *options, env=environment)
    result = json.loads(ran.stdout)
    return {
        "label": f"{label} ({', '.join(result['engines'])})",
        "crops": 2 * result["computed"],
        "seconds": ran.seconds,
        "peak": ran.peak_gb,
        "path": result["path"],
    }


def time_peer(label: str, loop: Callable[[], np.ndarray]) -> dict:
    started = time.perf_counter()
    vectors = loop()
    return {
        "label": label,
        "crops": 2 * len(vectors),
        "seconds": time.perf_counter() - started,
        "vectors": vectors,
    }


def time_gpu_peers(model: torch.nn.Module, jobs: list[Job]) -> list[dict]:
    side = model.visual.preprocess_cfg["size"][0]
    loaded = time_peer(
        "tuned stock loop, 16 loader workers", partial(stock_loop, model, jobs, tuned=True, workers=16)
    )
    batch, model = torch.randn(512, 3, side, side, device="cuda", dtype=torch.float16), model.half()
    encode(model, [batch] * 5, tuned=False)
    alone = time_peer(
        "open_clip in float16, crops on the GPU", lambda: encode(model, [batch] * 200, tuned=False)[::2]
    )
    return [loaded, alone]


def sampled_keys(store: Path) -> list[str]:
    """The images that calibrated or checked the engine."""
    opened = Store(store)
    dataset = opened.dataset("photos")
    samples = sample_regions(dataset, opened.choose("proposals", dataset), 2 * SAMPLE_REGIONS)
    return [image.image_key for image, _ in samples]


def cosines(path: str, jobs: list[Job], reference: np.ndarray, left_out: list[str]) -> np.ndarray:
    rows = pq.read_table(path, filters=[("image_key", "<=", jobs[-1][0].name)])
    rows = rows.slice(0, len(reference))  # the last image may have further boxes
    assert matrix(rows["box"]).tolist() == [box for _, boxes in jobs for box in boxes]
    vectors = matrix(rows["embedding"]).astype(np.float32)
    found = (vectors * reference).sum(axis=1) / np.linalg.norm(vectors, axis=1)
    return found[~np.isin(rows["image_key"].to_pylist(), left_out)]


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        teacher = (
            random_teacher(arguments.teacher, work / "teacher")
            if arguments.random_weights
            else arguments.teacher
        )
        jobs = make_jobs(arguments.source, work / "photos", arguments.crops, arguments.boxes)
        few = first_crops(jobs, arguments.peer_crops)
        for name, own in (("first", jobs), ("cached", jobs), ("exact", few)):
            prepare_store(work / name, own)
        model = load_model(teacher)
        # The peers are timed warm, and without loading the model.
        warm_up = first_crops(jobs, 8)
        stock_loop(model, warm_up)
        stock_loop(model, warm_up, tuned=True)
        # A CPU that has to emulate bfloat16 would take hours.
        for_tuned = few if has_bfloat16(next(model.parameters()).device) else warm_up

        first = time_vild("vild embed, first run on a machine", work / "first", teacher, "fast")
        stock = time_peer("stock loop", partial(stock_loop, model, few))
        cached = time_vild("vild embed", work / "cached", teacher, "fast")
        tuned = time_peer("tuned stock loop", partial(stock_loop, model, for_tuned, tuned=True))
        exact = time_vild("vild embed --precision exact", work / "exact", teacher, "exact")
        others = time_gpu_peers(model, jobs[: 8 * len(few)]) if torch.cuda.is_available() else []

        weights = ", random weights" if arguments.random_weights else ""
        print(f"{processor()}, {cores()} cores, {arguments.teacher}{weights}\n")
        print("| | Crops | Seconds | Crops/s | x stock | x tuned | Peak GB |\n|---|---|---|---|---|---|---|")
        for row in (stock, tuned, *others, cached, first, exact):
            rate, *peers = (own["crops"] / own["seconds"] for own in (row, stock, tuned))
            cells = [row["label"], f"{row['crops']:,}", f"{row['seconds']:.1f}", f"{rate:,.1f}"]
            cells += [
                *(f"{rate / peer:.2f}" for peer in peers),
                f"{row['peak']:.1f}" if "peak" in row else "",
            ]
            print(f"| {' | '.join(cells)} |")
        print("\n| Cosine with the stock loop | Regions | Mean | First percentile | Least |")
        print("|---|---|---|---|---|")
        for label, row, left_out in (("fast", cached, sampled_keys(work / "cached")), ("exact", exact, [])):
            found = cosines(row["path"], few, stock["vectors"], left_out)
            figures = (found.mean(), np.percentile(found, 1), found.min())
            print(f"| {label} | {len(found):,} | {' | '.join(f'{figure:.5f}' for figure in figures)} |")


if __name__ == "__main__":
    main()
