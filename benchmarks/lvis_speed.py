"""`vild eval` beside the `lvis` package, from the same files, with 300 detections an image."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from inputs import Inputs
from photos import repeated
from rows import Row, seconds

from vild import workflows

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import scored


def evaluation(inputs: Inputs) -> Iterator[Row]:
    """The package is spared its three ranges of area, which vild does not report."""
    if inputs.lvis is None:
        yield Row("LVIS evaluation, which needs --lvis", "the `lvis` package", None, 2)
        return
    count, store = inputs.count(640), inputs.work / "lvis-store"
    labels = repeated(*inputs.lvis, count, inputs.work / "lvis")
    workflows.import_dataset(labels, "lvis", store=store)
    results = inputs.work / "lvis-results.json"
    scored.save(scored.make_results(json.loads(labels.read_text()), 300, masks=False), results)
    found = {}
    own = seconds(
        lambda: found.update(own=workflows.eval(data="lvis", results=results, store=store).bbox["all"])
    )
    theirs = seconds(lambda: found.update(theirs=scored.lvis_figures(labels, str(results), "bbox")))
    apart = max(
        abs(found["own"][name] - value) for name, value in found["theirs"].items() if value is not None
    )
    detail = f"{own:.1f} and {theirs:.1f} s; figures within {apart:.0e}"
    yield Row(
        f"LVIS evaluation, boxes of {count} images", "the `lvis` package", theirs / own, 2, detail=detail
    )
