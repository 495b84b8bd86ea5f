"""`vild search` in words."""

from typing import Any

from vild.cli.failure_report import Lines
from vild.schemas.errors import count_of


def lines(r: Any) -> Lines:
    yield f"The best {len(r.hits):,} of {count_of(r.regions, 'regions')} in {r.dataset} for {r.query!r}:"
    places = [f"{hit.image}:{hit.region}" for hit in r.hits]
    width = max(map(len, ["region", *places]))
    yield f"  {'score':>6}  {'region':<{width}}  box"
    for hit, place in zip(r.hits, places, strict=True):
        yield f"  {hit.score:6.3f}  {place:<{width}}  {[round(side) for side in hit.box]}"
    if r.picture:
        yield f"Contact sheet: {r.picture}"
