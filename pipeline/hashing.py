"""The first step of `import`: each image's hash, which decides the shards."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rich.filesize import decimal

from vild.models.images import HEIF_SUFFIXES, is_heif, reads_heif
from vild.schemas.archive_paths import ArchivePath
from vild.schemas.fingerprints import checksum, file_checksum, fingerprint
from vild.schemas.limits import MOST_IMAGE_BYTES
from vild.schemas.locations import Place, RemotePath, read_part, size_of
from vild.schemas.records import Record
from vild.schemas.store import Store
from vild.schemas.table import read_record
from vild.schemas.threads import ahead, cores

ABSENT = "No such file or directory"  # as a local disk says it, so that the table's id is the same
TOO_LARGE = f"above the limit of {decimal(MOST_IMAGE_BYTES)} for an image's file"


@dataclass(frozen=True)
class Hashed:
    """A file as planning saw it."""

    key: str
    sha256: str = ""
    size: int = 0
    fault: str | None = None
    known_size: tuple[int, int] | None = None  # (height, width), where these bytes were imported before
    heif: bool = False  # it seems to be HEIC, and the extra for that is installed

    def identity(self) -> tuple[str | None, ...]:
        """A HEIC file that failed without the extra is another input with it, and so is tried again."""
        return (self.key, self.sha256, self.fault) + ("heif",) * self.heif


class _Hashes(Record):
    """Of a remote folder's images."""

    by_key: dict[str, tuple[str, str]]  # the object's ETag and its SHA-256


def hash_images(root: Place, keys: list[str], store: Store) -> Iterator[Hashed]:
    if isinstance(root, RemotePath):
        return _hash_remote(root, keys, store)
    # An archive's member is held in memory while it is hashed.
    return ahead(partial(_hash_file, root), keys, min(2 * cores(), 16) if isinstance(root, Path) else 2)


def _hash_file(root: Path | ArchivePath, key: str) -> Hashed:
    path = root / key
    if (printable := key.encode(errors="replace").decode()) != key:
        return Hashed(printable, fault="its name is not valid UTF-8; rename it")
    try:
        if path.exists() and not path.is_file():
            return Hashed(key, fault="not a regular file")
        if (size := size_of(path)) > MOST_IMAGE_BYTES:
            return Hashed(key, fault=TOO_LARGE)
        # Files of the system have a size of 0, and reading one may never end.
        sha256 = file_checksum(path) if isinstance(path, Path) and size else checksum(read_part(path, size))
        return Hashed(key, sha256, size, heif=_heif(key, read_part(path, min(size, 12))))
    except OSError as error:
        return Hashed(key, fault=error.strerror)
    except ValueError:
        return Hashed(key, fault=ABSENT)  # no file's name holds a NUL


def _heif(key: str, head: bytes = b"") -> bool:
    return (key.lower().endswith(HEIF_SUFFIXES) or is_heif(head)) and reads_heif()


def _hash_remote(root: RemotePath, keys: list[str], store: Store) -> Iterator[Hashed]:
    """The store remembers each object's hash, so one whose ETag is unchanged is not fetched again."""
    notes, name = store.folder / "sources", f"{fingerprint(str(root))}.json"
    known, folder = (read_record(notes, name, _Hashes) or _Hashes(by_key={})).by_key, root.folder
    listed, hashes = folder.listed(keys), dict(known)

    def found(key: str) -> Hashed:
        if (own := listed.get(key)) is None:
            return Hashed(key, fault=ABSENT)
        if own.size > MOST_IMAGE_BYTES:
            return Hashed(key, fault=TOO_LARGE)
        if key in known and known[key][0] == own.etag:
            return Hashed(key, known[key][1], own.size, heif=_heif(key))
        data = (root / key).read_bytes()
        file = Hashed(key, checksum(data), len(data), heif=_heif(key))
        if own.etag:
            hashes[key] = (own.etag, file.sha256)
        return file

    yield from folder.each(found, keys)
    if hashes != known:
        notes.write(name, _Hashes(by_key=hashes).to_bytes())
