"""How well `vild detect` does, and why OWL-ViT is its default proposer. Tables go to --store.

quality    AP50 over OV-COCO's 65 classes, and what asking for one class alone draws
proposers  each pretrained proposer's recall and speed; with an LVIS file, on its classes that COCO lacks
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torchvision.ops import box_iou

from vild import workflows
from vild.models.asked import Asked
from vild.models.engines.trial import processor
from vild.models.images import decode
from vild.models.pretrained import find_pretrained
from vild.models.pretrained_proposer import PretrainedProposer
from vild.models.questions import Question
from vild.schemas.columns import Regions
from vild.schemas.names import read_names, spellings
from vild.schemas.settings import DEFAULT_PROPOSER, DEFAULT_THRESHOLD, PRETRAINED_PROPOSALS
from vild.schemas.splits import resolve_split
from vild.schemas.store import Store
from vild.workflows.stored_answers import namer_of

LEAST_IMAGES = 5  # that show a class, for it to be asked for alone


def quality(
    data: str, model: str | None, store: str, teacher: str | None = None, novel: str = "ov-coco"
) -> dict:
    opened = Store(store)
    dataset = opened.dataset(data)
    split, figures = resolve_split(novel, dataset.categories), {}
    names = [*split.base, *split.novel]
    for threshold in (0, DEFAULT_THRESHOLD):
        with tempfile.TemporaryDirectory() as folder:
            started, results = time.perf_counter(), Path(folder, "results.json")
            options = {"classes": names, "threshold": threshold, "teacher": teacher, "store": store}
            detected = workflows.detect(model=model, data=data, coco=results, **options)
            seconds = time.perf_counter() - started
            scored = workflows.eval(data=data, results=results, novel=novel, store=store).bbox
        figures[threshold] = {group: own["AP50"] for group, own in scored.items()}
        groups = ", ".join(f"{group} {value:.1f}" for group, value in figures[threshold].items())
        boxes = sum(detected.counts.values()) / len(detected.images)
        print(f"Threshold {threshold}: AP50 {groups}; {boxes:.1f} boxes an image; {seconds:.1f} s")

    table, labels = opened.choose_vectors(dataset, detected.table), dataset.labels()
    namer = namer_of(opened, table, teacher)
    rows = {key: own for marker in table.all_markers() for key, own in table.read_by_key(marker).items()}
    images = [(own, Regions.from_arrow(rows[own.image_key])) for own in dataset.images()]
    for name in names:
        shown = np.array([name in labels[image.image_key].names for image, _ in images])
        if shown.sum() >= LEAST_IMAGES and not shown.all():
            question = Question(namer, Asked.read([name]))
            drawn = np.array(
                [len(question.answer(own, (i.height, i.width), DEFAULT_THRESHOLD)) > 0 for i, own in images]
            )
            figures[name] = 100 * drawn[~shown].mean(), 100 * drawn[shown].mean()
            print(
                "  {}: a box on {:.1f}% without, {:.0f}% of {} with".format(name, *figures[name], shown.sum())
            )
    for group, own in (("base", split.base), ("novel", split.novel), ("all", names)):
        if asked := [figures[name] for name in own if name in figures]:
            wrong, right = np.array(asked).T
            print(
                f"Alone, {len(asked)} {group}: {wrong.mean():.1f}% without, {right.mean():.0f}% with; "
                f"{(wrong <= 2).sum()} within 2%, {((wrong <= 2) & (right > 50)).sum()} of those above 50%"
            )
    return figures


def proposers(data: str, models: list[str], store: str, limit: int | None) -> None:
    dataset = Store(store).dataset(data)
    common = set(read_names("coco")) if dataset.label_index.protocol == "lvis" else set()
    classes = {own.name for own in dataset.categories if common.isdisjoint(spellings(own))}
    labels, records = dataset.labels(), dataset.images()[:limit]
    for name in models:
        propose, seconds, hits = PretrainedProposer(find_pretrained(name)), [], []
        for record in records:
            image, started = decode(dataset.read(record)), time.perf_counter()
            boxes = propose(image, PRETRAINED_PROPOSALS).boxes
            seconds.append(time.perf_counter() - started)
            true = labels[record.image_key].objects(classes).boxes
            hits += (box_iou(torch.tensor(true), torch.tensor(boxes)).amax(dim=1) >= 0.5).tolist()
        print(
            f"{name}: recall {100 * np.mean(hits):.1f}% of {len(hits)}, {np.median(seconds):.2f} s an image"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["quality", "proposers"])
    parser.add_argument("data", help="a labelled dataset of the store")
    parser.add_argument("--model", help="a run or a pretrained proposer")
    parser.add_argument("--limit", type=int, help="images, for proposers")
    parser.add_argument("--store", default="store")
    arguments = parser.parse_args()
    print(processor())
    if arguments.what == "quality":
        quality(arguments.data, arguments.model, arguments.store)
    else:
        models = [arguments.model] if arguments.model else [DEFAULT_PROPOSER, "facebook/detr-resnet-50"]
        proposers(arguments.data, models, arguments.store, arguments.limit)


if __name__ == "__main__":
    main()
