"""`vild gc`: what no dataset needs any more."""

from dataclasses import dataclass
from pathlib import Path

from vild.schemas.errors import VildError
from vild.schemas.folder import SCRATCH
from vild.schemas.records import KINDS, Kind
from vild.schemas.store import DEFAULT_STORE, Store
from vild.schemas.table import HEADER, MANIFEST, MARKERS, Table


@dataclass(frozen=True)
class Garbage:
    kind: Kind
    table: str
    what: str
    bytes: int  # shards that a newer table took over are counted, but free no room
    state: str  # "listed", "removed" or "in use"


@dataclass(frozen=True)
class Collected:
    items: list[Garbage]


def gc(*, yes: bool = False, features: bool = False, store: str | Path = DEFAULT_STORE) -> Collected:
    """List superseded tables and killed writers' scratch files, and with `yes` remove them.

    A superseded table stays for as long as it holds work that a present dataset could still reuse.

    Args:
        features: count all stored trunk features too. They are computed again when needed.
    """
    opened = Store.existing(store)
    if yes and not opened.folder.local:
        raise VildError("On an object store gc cannot see running jobs, so it only lists. Drop --yes.")
    # Claimed before anything is judged: a job that has finished by now has also bound its name.
    claimed = {
        table_id for kind in KINDS for table_id in opened.table_ids(kind) if yes and opened.claim(table_id)
    }
    current = {name: opened.dataset(name) for name in opened.names()}  # refuses a store with a damaged name
    images = {dataset.table.id: _hashes(dataset.table) for dataset in current.values()}
    tables = {table.id: table for kind in KINDS for table in opened.tables(kind)}
    kept = {
        table.id
        for table in tables.values()
        if not (features and table.header.kind == "features")
        and (opened.names_of(table) or _reusable(table, tables, images))
    }
    kept |= {parent for table_id in kept if (parent := tables[table_id].header.parent)}

    items = []
    for kind in KINDS:
        for table_id in opened.table_ids(kind):
            folder = opened.table_folder(kind, table_id)
            # A table whose header is lost may hold paid shards, which its stage would find again.
            whole = table_id not in kept and (table_id in tables or not (folder / MARKERS).names())
            target = folder if whole else folder / SCRATCH
            if not target.names():
                continue
            state = "listed" if not yes else "removed" if table_id in claimed else "in use"
            items.append(Garbage(kind, table_id, "table" if whole else "scratch files", target.size(), state))
            if state == "removed":
                if whole:  # first what names the shards, so that a kill leaves no table with holes
                    folder.remove(MANIFEST)
                    (folder / MARKERS).remove_all()
                    folder.remove(HEADER)
                target.remove_all()
    return Collected(items)


def _hashes(table: Table) -> set[str]:
    return {entry.sha256 for marker in table.markers().values() for entry in marker.entries}


def _reusable(table: Table, tables: dict[str, Table], images: dict[str, set[str]]) -> bool:
    """Whether a present dataset has some of the table's images, and no sound table made the same way."""
    if table.header.kind in ("dataset", "labels"):
        return False

    def recipes(of: Table) -> tuple[object, ...]:
        parent = tables.get(of.header.parent or "")
        return of.header.kind, of.header.recipe, parent and (parent.header.recipe, parent.header.origin)

    held = _hashes(table)
    for dataset, hashes in images.items():
        shared = held & hashes
        heirs = (t for t in tables.values() if t.header.dataset == dataset and recipes(t) == recipes(table))
        if shared and not any(
            shared <= _hashes(heir) and all(map(heir.intact, heir.markers().values())) for heir in heirs
        ):
            return True
    return False
