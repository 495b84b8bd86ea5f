"""Files at paths that a user names, where files of their own may stand."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from vild.schemas.errors import VildError
from vild.schemas.locations import require_local


def check_free(paths: Mapping[str, str | Path | None], overwrite: bool) -> None:
    """Before the work is done. `paths` are by option."""
    given = {option: path for option, path in paths.items() if path is not None}
    for option, path in given.items():
        require_local(path, option)
        if Path(path).exists() and not Path(path).is_file():
            raise VildError(f"{option}: {path} is a folder, a pipe or a device. Name a file.")
        if os.path.lexists(path) and not overwrite:
            raise VildError(f"{option}: {path} exists. Choose another name, or give --overwrite.")
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    if len({Path(path).resolve() for path in given.values()}) < len(given):
        raise VildError(f"Give each of {', '.join(given)} a file of its own.")


@contextmanager
def whole_file(path: str | Path) -> Iterator[IO[bytes]]:
    """A file that appears whole, or not at all. A link stays, and its target is written."""
    target = Path(path).resolve()
    with TemporaryDirectory(prefix=".", dir=target.parent) as folder:
        with (scratch := Path(folder, "file")).open("wb") as file:
            yield file
        scratch.replace(target)


def write_whole(path: str | Path, data: str | bytes) -> str:
    with whole_file(path) as file:
        file.write(data.encode() if isinstance(data, str) else data)
    return str(path)
