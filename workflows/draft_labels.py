"""`vild export coco`: stored vectors and a few names as draft annotations."""

import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from vild.models.asked import Asked, Classes, Examples, require_threshold
from vild.schemas.errors import VildError
from vild.schemas.output_files import check_free, write_whole
from vild.schemas.settings import DEFAULT_THRESHOLD
from vild.schemas.store import DEFAULT_STORE, Store
from vild.workflows.detection_files import xywh
from vild.workflows.stored_regions import regions_table


@dataclass(frozen=True)
class Drafted:
    path: str
    table: str
    made_by: str
    images: int
    annotations: int
    counts: dict[str, int]  # by class
    failed_images: int  # left out, as they have no vectors


def export_coco(
    data: str,
    out: str | Path,
    *,
    classes: Classes | None = None,
    ignore: Classes | None = None,
    examples: Examples | None = None,
    threshold: float = DEFAULT_THRESHOLD,
    model: str | Path | None = None,
    embeddings: str | None = None,
    overwrite: bool = False,
    teacher: str | None = None,
    store: str | Path = DEFAULT_STORE,
) -> Drafted:
    """Write a COCO label file of model-labelled boxes. Stored vectors need no pass over the images.

    Args:
        classes, ignore, examples: as `Detector` takes them.
        model: label with this detector's regions, as `detect` stores them. Any that are missing are made.
        embeddings: in place of `model`, the id of an embeddings or regions table.
    """
    if classes is None and not examples:
        raise VildError('Name the classes to label, as in --classes "cat, fire hydrant".')
    require_threshold(threshold)
    asked, opened = Asked.read(classes, ignore, examples=examples), Store(store)
    dataset = opened.dataset(data)
    check_free({"--out": out}, overwrite)
    if model is None:
        table = opened.choose_vectors(dataset, embeddings)
    elif embeddings is None:
        table, _ = regions_table(opened, dataset, model, teacher, False, False, "local")
    else:
        raise VildError("Give --model or --embeddings, but not both.")
    from vild.models.questions import Question
    from vild.workflows.stored_answers import namer_of, stored_answers

    question = Question(namer_of(opened, table, teacher), asked)
    ids, counts = (
        {name: own for own, name in enumerate(question.classes, 1)},
        dict.fromkeys(question.classes, 0),
    )
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, (image, objects) in enumerate(stored_answers(dataset, table, question, threshold), 1):
        images.append(
            {"id": image_id, "file_name": image.image_key, "height": image.height, "width": image.width}
        )
        for found in objects.to_dicts():
            box = xywh(found["box"])
            counts[found["name"]] += 1
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": ids[found["name"]],
                    "bbox": box,
                }
                | {
                    "area": round(box[2] * box[3], 2),
                    "iscrowd": 0,
                    "segmentation": [],
                    "score": found["score"],
                }
                | {"attributes": {"model_labelled": True}}
            )
    origin = Path(table.header.origin)  # a folder's whole path is no business of the file's readers
    description = (
        f"Model-labelled draft, not checked by anyone: vild {version('vild')} with "
        f"{origin.name if origin.is_absolute() else origin}, at a threshold of {threshold}"
    )
    document = {
        "info": {"description": description, "model_labelled": True},
        "licenses": [],
        "categories": [{"id": own, "name": name, "supercategory": ""} for name, own in ids.items()],
        "images": images,
        "annotations": annotations,
    }
    path = write_whole(out, json.dumps(document))
    return Drafted(
        path, table.id, opened.describe(table), len(images), len(annotations), counts, len(table.failures())
    )
