"""What may make a run's figures too good: novel labels or scored images that it saw in training."""

from vild.schemas.errors import listing
from vild.schemas.evaluations import Evaluation
from vild.schemas.runs import RunInfo
from vild.schemas.splits import leaked
from vild.schemas.store import Store
from vild.trainer.benchmark import Benchmark


def with_leaks(evaluation: Evaluation, benchmark: Benchmark, info: RunInfo, store: Store) -> Evaluation:
    """The same, with `novel_seen` and the warnings about the run."""
    novel = [benchmark.categories[label].name for label in benchmark.groups["novel"]]
    seen, warnings = leaked(novel, info.seen), []
    if seen:
        warnings.append(f"These classes count as novel, but their labels shaped the run: {listing(seen)}.")
    if info.seen.unknown and novel:
        warnings.append(
            "The proposals came from outside, so whether novel classes' labels shaped the run is unknown."
        )
    tables = [store.table("dataset", own) for own in info.trained_on]
    trained = set().union(*(table.hashes() for table in tables if table))
    if not all(tables):
        warnings.append("This store lacks the run's training images, so whether it saw these is unknown.")
    if shared := sum(image.sha256 in trained for image in benchmark.images):
        warnings.append(f"The run or its proposer was trained on {shared:,} of these images.")
    return evaluation.but(
        novel_seen=None if info.seen.unknown and not seen else seen, warnings=warnings + evaluation.warnings
    )
