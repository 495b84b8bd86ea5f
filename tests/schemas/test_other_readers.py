import json
import re
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import webdataset

from vild.workflows import embed


def test_pandas_and_duckdb_read_an_embeddings_folder(project, teacher):
    path = embed("toy", teacher=teacher).path
    frame = pd.read_parquet(path)
    assert list(frame.columns) == ["image_key", "box", "objectness", "embedding"]
    assert np.stack(frame["embedding"]).shape == (96, 16)
    assert frame["embedding"][0].dtype == np.float16
    query = (
        "select count(distinct image_key), min(list_dot_product(embedding, embedding)) from read_parquet(?)"
    )
    images, least_norm = duckdb.execute(query, [f"{path}/*.parquet"]).fetchone()
    assert images == 12
    assert abs(least_norm - 1) < 2e-3
    assert {pq.read_metadata(file).num_row_groups for file in Path(path).iterdir()} == {4}


def test_stock_webdataset_reads_the_original_bytes(project):
    table = json.loads((project / "store/datasets/toy.json").read_text())["dataset"]
    tars = [str(path) for path in (project / "store/tables/dataset" / table / "images").iterdir()]
    found = {
        json.loads(s["json"])["image_key"]: s["jpg"] for s in webdataset.WebDataset(tars, shardshuffle=False)
    }
    assert found == {path.name: path.read_bytes() for path in (project / "data/train").iterdir()}


def test_the_documented_lines_read_the_store(project):
    page = (Path(__file__).parents[2] / "docs/store.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1].replace('"coco"', '"toy"'), names)
    assert names["regions"].embeddings.shape == (8, 16)
    assert names["jpeg"] == (project / "data/train" / names["image"].image_key).read_bytes()
