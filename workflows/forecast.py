"""What `vild run` expects to take, before it starts the long stages."""

import torch
from rich.filesize import decimal

from vild.models.crops import SCALES
from vild.models.engines.choice import ranked
from vild.models.features import feature_bytes
from vild.models.teacher import find_teacher
from vild.models.trunk import Trunk
from vild.pipeline.embedding import embedding_bytes
from vild.schemas.dataset import Dataset
from vild.schemas.progress import duration
from vild.schemas.settings import Settings
from vild.schemas.store import Store

# Work on one image of `lite`, in crops of the default teacher's fastest engine.
# Ratios measured on two CPU cores; with another teacher or on a GPU they are only a rough guide.
TRUNK_COST, INT8_TRUNK_COST = 42, 28
LOCALISER_STEP_COST = 2.8
PROPOSING_COST = 5
HEADS_STEP_COST = 0.6
PRETRAINED_COST = 40  # of OWL-ViT, at its own size
TRUNK_WEIGHTS = 87e6  # of the trunk that was measured


def forecast(
    store: Store,
    dataset: Dataset,
    scored_images: int,
    settings: Settings,
    trains_proposer: bool,
    pretrained: bool,
) -> str:
    """One sentence. Images that the store has any embeddings of count as done."""
    if not settings.distils:
        return f"The method {settings.method} needs no pass of the teacher's image encoder."
    hashes = [image.sha256 for image in dataset.images()]
    done = set().union(*(table.hashes() for table in store.tables("embeddings")))
    if not (new := len(set(hashes) - done)):
        return "The store has embeddings of all these images. Each stage computes only what it lacks."
    teacher = find_teacher(settings.teacher)
    rate = max(ranked(teacher, settings.precision).values())
    regions = new * settings.proposals
    teaching = regions * len(SCALES) / rate
    if not settings.lite:
        steps = settings.rcnn.total_steps(-(-len(hashes) // settings.rcnn.batch_size)) * (1 + trains_proposer)
        return (
            f"Expect roughly {duration(teaching)} of the teacher for {new:,} new images, "
            f"{decimal(embedding_bytes(regions, new, teacher.width))} more in {store}, "
            f"and {steps:,} steps of Mask R-CNN at a batch of {settings.rcnn.batch_size}."
        )
    with torch.device("meta"):
        trunk = Trunk(settings.trunk)
    weights = sum(own.numel() for own in trunk.parameters())
    size = weights / TRUNK_WEIGHTS
    area = (settings.trunk.long_side / Settings().trunk.long_side) ** 2
    work = (new + scored_images) * (
        (INT8_TRUNK_COST if settings.trunk.int8 else TRUNK_COST) * size + PROPOSING_COST
    )
    for schedule, cost in (
        (settings.localiser, LOCALISER_STEP_COST * (trains_proposer or pretrained)),
        (settings.heads, HEADS_STEP_COST),
    ):
        work += schedule.total_steps(-(-len(hashes) // schedule.batch_size)) * schedule.batch_size * cost
    rest = (work * area + new * PRETRAINED_COST * pretrained) / max(ranked(teacher, "fast").values())
    features = (new + scored_images) * feature_bytes(trunk, dataset.images()) / len(hashes)
    disk = embedding_bytes(regions, new, teacher.width) + (
        features if features < settings.feature_cache_gb * 1e9 else 0
    )
    disk += 4 * weights * (trains_proposer + (not pretrained))  # a kept proposer, and its table's copy
    return (
        f"Expect roughly {duration(teaching + rest)} for {new:,} new images, {duration(teaching)} of it for "
        f"the teacher, and {decimal(int(disk))} more in {store}."
    )
