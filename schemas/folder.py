"""A local or remote folder whose files appear whole or not at all."""

import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import fsspec
from fsspec.implementations.local import LocalFileSystem

from vild.schemas.errors import VildError

SCRATCH = ".vild-tmp"


@dataclass(frozen=True)
class Folder:
    fs: fsspec.AbstractFileSystem
    path: str

    @classmethod
    def at(cls, location: str | Path) -> "Folder":
        if "://" not in str(location):  # fsspec would read "::" in a local path as a chain of URLs
            return cls(LocalFileSystem(), str(Path(location).expanduser().resolve()))
        try:
            return cls(*fsspec.url_to_fs(location))
        except (ImportError, ValueError) as error:
            raise VildError(f"Cannot open {location}: {error}") from error

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def __str__(self) -> str:
        return self.path if self.local else self.fs.unstrip_protocol(self.path)

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.fs, self._full(name))

    def _full(self, name: str) -> str:
        return f"{self.path}/{name}"

    def names(self) -> list[str]:
        self.fs.invalidate_cache()  # object stores cache listings, and other writers are at work
        try:
            return sorted(path.rstrip("/").rpartition("/")[2] for path in self.fs.ls(self.path, detail=False))
        except FileNotFoundError:
            return []

    def size(self) -> int:
        return self.fs.du(self.path)

    def exists(self, name: str) -> bool:
        self.fs.invalidate_cache()
        return self.fs.exists(self._full(name))

    def open(self, name: str) -> IO[bytes]:
        return self.fs.open(self._full(name), "rb")

    def read(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        return self.fs.cat_file(self._full(name), start=start, end=end)

    def checksum(self, name: str) -> str:
        with self.open(name) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm_file(self._full(name))

    def remove_all(self) -> None:
        for path in self.fs.find(self.path):
            self.fs.rm_file(path)
        if self.local:
            shutil.rmtree(self.path, ignore_errors=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A local path to finish a file at, on the disk that it will be published to."""
        parent = Path(self._full(SCRATCH) if self.local else tempfile.gettempdir())
        parent.mkdir(parents=True, exist_ok=True)
        path = parent / uuid.uuid4().hex
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def publish(self, source: Path, name: str, *, replace: bool = True) -> None:
        """Give a scratch file its name in one step. Without `replace`, the first writer wins."""
        with suppress(FileExistsError):
            if not self.local:
                self.fs.put_file(str(source), self._full(name), mode="overwrite" if replace else "create")
                return
            target = Path(self._full(name))
            target.parent.mkdir(parents=True, exist_ok=True)
            with source.open("rb") as file:
                os.fsync(file.fileno())
            if replace or not _hard_link(source, target):
                source.replace(target)

    def write(self, name: str, data: bytes, *, replace: bool = True) -> None:
        with self.scratch() as path:
            path.write_bytes(data)
            self.publish(path, name, replace=replace)

    def copy_in(self, source: "Folder", source_name: str, name: str) -> None:
        """Take over an immutable file of the same store. A local disk keeps its bytes once."""
        if not self.local:
            self.fs.cp_file(source._full(source_name), self._full(name))
            return
        with self.scratch() as path:
            if not _hard_link(Path(source._full(source_name)), path):
                shutil.copyfile(source._full(source_name), path)
            self.publish(path, name)

    def free_bytes(self) -> int | None:
        """Room on a local disk; None for an object store."""
        if not self.local:
            return None
        path = Path(self.path)
        return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free


def _hard_link(source: Path, target: Path) -> bool:
    """False on file systems without hard links, such as exFAT and many network mounts."""
    try:
        target.hardlink_to(source)
    except FileExistsError:
        raise
    except OSError:
        return False
    return True
