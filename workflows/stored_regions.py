"""The table of regions that a detector finds in a dataset, made where the store lacks it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vild.models.pretrained import is_pretrained
from vild.pipeline.embedding import Embedded, embed
from vild.pipeline.mining import Mined, proposals
from vild.pipeline.region_vectors import store_regions
from vild.pipeline.runners import Runner
from vild.pipeline.runners.choice import runner_for
from vild.schemas.dataset import Dataset
from vild.schemas.records import Precision
from vild.schemas.runs import read_run
from vild.schemas.settings import DEFAULT_PROPOSER, DEFAULT_TEACHER
from vild.schemas.store import Store
from vild.schemas.table import Table


def regions_table(
    store: Store,
    dataset: Dataset,
    model: str | Path | None,
    teacher: str | None,
    masks: bool,
    retry_failed: bool,
    runner: str | Runner,
) -> tuple[Table, int]:
    """A run's regions, or embeddings of a pretrained proposer's boxes; and how many images were new."""
    runner = runner_for(runner, str(store))
    if model is not None and not is_pretrained(model):
        table, totals = store_regions(runner, store, dataset, model, read_run(model), masks, retry_failed)
        return table, totals.computed
    jobs = {"retry_failed": retry_failed, "runner": runner}
    return embedded_boxes(store, dataset, model or DEFAULT_PROPOSER, teacher or DEFAULT_TEACHER, "fast", jobs)


def embedded_boxes(
    store: Store,
    dataset: Dataset,
    proposer: str | Path,
    teacher: str,
    precision: Precision,
    jobs: Mapping[str, Any],
    **mining: Any,
) -> tuple[Table, int]:
    """`proposals`, then `embed`, both with the options `jobs`; and how many images were mined."""
    mined = proposals(dataset.name, proposer, store=str(store), **mining, **jobs)
    assert isinstance(mined, Mined)
    embedded = embed(
        dataset.name, teacher=teacher, precision=precision, proposals=mined.table, store=str(store), **jobs
    )
    assert isinstance(embedded, Embedded)
    return store.choose("embeddings", dataset, embedded.table), mined.computed
