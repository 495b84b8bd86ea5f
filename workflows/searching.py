"""`vild search`: the stored regions that best match a text, a picture or another region."""

import re
from dataclasses import dataclass
from pathlib import Path

from vild.models.given_images import upright
from vild.schemas.errors import VildError, require_positive
from vild.schemas.locations import require_local
from vild.schemas.store import DEFAULT_STORE
from vild.workflows.contact_sheet import MOST_HITS, contact_sheet
from vild.workflows.pictures import picture_format, save_new
from vild.workflows.searcher import Hit, Searcher

__all__ = ["Hit", "Searched", "Searcher", "search"]


@dataclass(frozen=True)
class Searched:
    query: str
    dataset: str
    table: str
    regions: int  # that were searched
    exact: bool
    hits: list[Hit]
    picture: str | None


def search(
    text: str | None = None,
    *,
    image: str | Path | None = None,
    region: str | None = None,
    data: str | None = None,
    embeddings: str | None = None,
    teacher: str | None = None,
    k: int = 10,
    out: str | Path | None = None,
    store: str | Path = DEFAULT_STORE,
) -> Searched:
    """One search, by one of `text`, `image` and `region`. For many, keep a `Searcher`.

    Args:
        image: a file that shows one object.
        region: KEY:N, as in a hit.
        out: a .jpg or .png for a contact sheet of the hits.
    """
    if len(queries := [query for query in (text, image, region) if query is not None]) != 1:
        raise VildError('Search by one thing: a text such as "red kite", --image FILE or --region KEY:N.')
    require_positive(k=k)
    if out is not None:
        require_local(out, "--out")
        picture_format(Path(out))
        if k > MOST_HITS:
            raise VildError(f"A contact sheet shows up to {MOST_HITS:,} hits. Lower -k, or drop --out.")
    require_local(image, "--image")
    example = None if image is None else upright(image)
    place = None if region is None else _read_place(region)

    searcher = Searcher(data, embeddings=embeddings, teacher=teacher, store=store)
    if example is not None:
        hits = searcher.by_image(example, k)
    elif place is not None:
        hits = searcher.by_region(*place, k)
    else:
        hits = searcher.by_text(text or "", k)
    picture = str(save_new(contact_sheet(hits, searcher.image), Path(out))) if out and hits else None
    return Searched(
        str(queries[0]),
        searcher.dataset.name,
        searcher.table.id,
        searcher.regions,
        searcher.exact,
        hits,
        picture,
    )


def _read_place(region: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"(.+):(\d+)", region, re.DOTALL)):
        raise VildError(f"{region!r} names no region. Write an image's key and a number, as in cat.jpg:0.")
    return match[1], int(match[2])
