"""Compare `vild embed` and the class vectors with open_clip's own, teacher by teacher.

    python benchmarks/teachers.py path/to/val.json --limit 8 ViT-B-32-quickgelu/openai ViT-B-16-SigLIP/webli

The regions are the labelled boxes of the first images. Prints the rows of a Markdown table.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import pyarrow.parquet as pq
import rows
import torch
from huggingface_hub import snapshot_download
from stock import load_model, stock_loop

from vild.models.engines.trial import cosines
from vild.models.teacher import find_teacher
from vild.models.vocabulary import class_vectors
from vild.schemas.records import Category
from vild.schemas.templates import prompts

CLASSES = [
    Category(name="umbrella"),
    Category(name="fire hydrant"),
    Category(name="couch", synonyms=("sofa",)),
]


def vild(store: str, *arguments: object) -> dict[str, Any]:
    return json.loads(rows.vild(*arguments, "--store", store, "--json").stdout)


def stock_tokenizer(name: str) -> Any:
    model, _, tag = name.partition("/")
    if Path(name).is_dir():
        model = f"local-dir:{name}"
    elif "hf_tokenizer_name" in open_clip.get_model_config(model)["text_cfg"]:
        # By name, transformers asks for a config.json that SigLIP lacks, which fails through some mirrors.
        repository = open_clip.get_pretrained_cfg(model, tag)["hf_hub"].rpartition("/")[0]
        model = f"local-dir:{snapshot_download(repository, allow_patterns=['*.json', '*.txt', '*.model'])}"
    return open_clip.get_tokenizer(model)


@torch.inference_mode()
def stock_classes(model: torch.nn.Module, name: str) -> np.ndarray:
    tokenizer, device = stock_tokenizer(name), next(model.parameters()).device
    batches = (tokenizer(prompts(category)).to(device) for category in CLASSES)
    return (
        torch.stack([model.encode_text(tokens, normalize=True).mean(dim=0) for tokens in batches])
        .cpu()
        .numpy()
    )


def compare(name: str, images: Path, store: str) -> list[object]:
    teacher, model = find_teacher(name), load_model(name)
    cells: list[object] = [f"`{name}`", teacher.width, teacher.temperature]
    expected = None
    for precision in ("fast", "exact"):  # in this order, since fast would reuse exact
        report = vild(store, "embed", "--data", "sample", "--teacher", name, "--precision", precision)
        stored = pq.read_table(report["path"]).to_pylist()
        if expected is None:
            expected = stock_loop(model, [(images / row["image_key"], [row["box"]]) for row in stored])
            cells.append(len(stored))
        agreement = cosines(
            np.array([row["embedding"] for row in stored], np.float64), expected.astype(float)
        )
        cells.append(f"`{', '.join(report['engines'])}` {agreement.mean():.6f} / {agreement.min():.6f}")
    return [
        *cells,
        f"{cosines(class_vectors(teacher, CLASSES).numpy(), stock_classes(model, name)).min():.6f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("labels", type=Path, help="a COCO JSON file, beside the image folder of its name")
    parser.add_argument("teachers", nargs="+", help="open_clip's MODEL/TAG")
    parser.add_argument("--limit", type=int, default=8, help="images")
    arguments = parser.parse_args()
    images = arguments.labels.with_suffix("")
    print("| Teacher | Width | Temperature | Regions | `fast` | `exact` | Classes |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as store:
        vild(
            store,
            "import",
            arguments.labels,
            "--name",
            "sample",
            "--images",
            images,
            "--limit",
            arguments.limit,
        )
        vild(store, "proposals", "--data", "sample", "--proposer", "labels")
        for name in arguments.teachers:
            print("|", " | ".join(map(str, compare(name, images, store))), "|", flush=True)


if __name__ == "__main__":
    main()
