"""From the paths that a label file records, perhaps on another machine, to the files that are here."""

import os
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from vild.models.images import is_image
from vild.pipeline.image_sets import role
from vild.schemas.locations import Place, RemotePath, map_at, names_in

SAMPLE, REMOTE_SAMPLE = 200, 16  # images that are looked for in each place
MOST_SPARE_FOLDERS = 40


def fold(name: str) -> str:
    """Windows and macOS ignore case, and macOS may store an accent apart from its letter."""
    return unicodedata.normalize("NFC", name).casefold()


def stem_of(path: str) -> str:
    """With its folders."""
    return posixpath.splitext(path)[0]


def as_posix(recorded: str) -> str:
    return recorded.replace("\\", "/")


def _unique(pairs: Iterable[tuple[str, str]]) -> dict[str, str | None]:
    """None for a key that comes twice."""
    table: dict[str, str | None] = {}
    for key, value in pairs:
        table[key] = None if key in table else value
    return table


class _Listing:
    def __init__(self, folder: Place) -> None:
        self.names = set(names_in(folder))

    @cached_property
    def folded(self) -> dict[str, str | None]:
        return _unique((fold(name), name) for name in self.names)

    @cached_property
    def images_by_stem(self) -> dict[str, str | None]:
        return _unique((fold(stem_of(name)), name) for name in self.names if is_image(name))

    def get(self, name: str) -> str | None:
        return name if name in self.names else self.folded.get(fold(name))


class PathFinder:
    """Looks for paths below a folder, which costs one listing for each folder that they lead through."""

    def __init__(self, root: Place) -> None:
        self.root = root
        self._listings: dict[str, _Listing] = {}
        self._folders: dict[str, str] = {}

    def _listing(self, folder: str) -> _Listing:
        if folder not in self._listings:
            self._listings[folder] = _Listing(self.root / folder)
        return self._listings[folder]

    def find(self, path: str) -> str | None:
        """A relative path as it is spelt here, where it exists in any case and form of accents."""
        found = ""
        for part in filter(None, path.split("/")):
            if (name := self._listing(found).get(part)) is None:
                return None
            found = f"{found}/{name}" if found else name
        return found

    def file(self, path: str) -> str | None:
        """As `find`, where the path may also be absolute or lead upwards."""
        if path.startswith(("/", "../")):
            return path if _is_file(self.root / path) else None
        return self.find(path)

    def longest_end(self, path: str) -> str:
        """The longest end of a path that exists here; "" where not even its last part does."""
        parts = path.split("/")
        return next(filter(None, (self.find("/".join(parts[n:])) for n in range(len(parts)))), "")

    def image(self, recorded: str) -> str | None:
        """The path as recorded, or else the file that it stands for, whatever its extension is now."""
        if isinstance(self.root, Path) and os.path.isfile(os.path.join(self.root, recorded)):  # noqa: PTH113, PTH118 (these never raise)
            return recorded
        # Label Studio records a URL, with a local file's path after "?d=".
        plain = as_posix(unquote(re.sub(r"\?.*", "", recorded.replace("?d=", ""))))
        for path in dict.fromkeys((recorded, plain)):
            within, name = posixpath.split(path)
            if within not in self._folders:
                self._folders[within] = self.longest_end(within)
            listing = self._listing(folder := self._folders[within])
            stem = stem_of(name) if is_image(name) else name
            if found := listing.get(name) or listing.images_by_stem.get(fold(stem)):
                return posixpath.join(folder, found)
        return None

    def images(self, recorded: Sequence[str]) -> list[str]:
        """`image` for each. A path stays as it is where no file answers to it, or one that another claims."""
        found = {name: self.image(name) or name for name in recorded}
        claims = Counter(found.values())
        return [found[name] if claims[found[name]] == 1 else name for name in recorded]


def find_root(
    folders: list[Place], spellings: list[list[str]], spare: Callable[[], list[Place]]
) -> tuple[Place, list[str]] | None:
    """The folder, and the spelling of the images' paths, that find most images; of equals, the first.

    One of the `spare` folders serves only where no other finds as many.
    """
    existing = [folder for folder in dict.fromkeys(folders) if folder.is_dir()]
    count = REMOTE_SAMPLE if isinstance(folders[0], RemotePath) else SAMPLE
    places, hits = [(folder, names) for names in spellings for folder in existing], [0]
    for folder, names in places:
        hits.append(sum(map_at(folder, _is_file, [folder / name for name in names[:count]])))
        if hits[-1] == len(names[:count]):
            break
    if 2 * max(hits) > len(spellings[0][:count]):
        return places[hits.index(max(hits)) - 1]

    def score(place: tuple[Place, list[str]]) -> tuple[int, int]:
        """The images that it finds, then how much of their recorded paths it explains."""
        folder, names = place
        found = list(filter(None, map(PathFinder(folder).image, names[:: len(names) // SAMPLE + 1])))
        return len(found), sum(key.count("/") for key in found)

    for others in (False, True):
        places = [(folder, names) for names in spellings for folder in spare()] if others else places
        scores = list(map(score, places))
        best = [place for place, own in zip(places, scores, strict=True) if own[0] and own == max(scores)]
        if best and not (others and len({folder for folder, _ in best}) > 1):
            return best[0]
    return None


def _is_file(path: Place) -> bool:
    return os.path.isfile(path) if isinstance(path, Path) else path.is_file()  # noqa: PTH113 (never raises)


def spare_folders(folder: Place, set_name: str) -> list[Place]:
    """Those one and two levels down, less any that are named for another image set."""

    def below(parent: Place) -> list[Place]:
        names = [name for name in names_in(parent) if "." not in name and role(name) in (None, own_role)]
        return [parent / name for name in names[:MOST_SPARE_FOLDERS] if (parent / name).is_dir()]

    own_role = role(set_name)
    children = below(folder)
    return [*children, *(own for child in children for own in below(child))][:MOST_SPARE_FOLDERS]
