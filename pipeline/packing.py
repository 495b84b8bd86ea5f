"""The work of `import` on one shard: check its images and pack them."""

import tarfile
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from vild.models.images import decode
from vild.pipeline.hashing import Hashed
from vild.schemas.build import Task
from vild.schemas.columns import DATASET
from vild.schemas.errors import UnreadableImageError, VildError
from vild.schemas.fingerprints import checksum
from vild.schemas.locations import Place, readers
from vild.schemas.records import Entry, Failure
from vild.schemas.samples import add_sample
from vild.schemas.table import TARS
from vild.schemas.threads import ahead, cores


@dataclass(frozen=True)
class PackImages:
    root: Place
    in_place: bool

    def __call__(self, task: Task, files: list[Hashed]) -> None:
        rows: list[dict[str, Any]] = []
        failed, computed = [], 0
        with ExitStack() as stack:
            path = stack.enter_context(task.table.folder.scratch())
            tar = None if self.in_place else stack.enter_context(tarfile.TarFile(path, "w"))
            results = ahead(self._read, files, readers(self.root, min(cores(), 8)))
            for file, result in zip(files, results, strict=True):
                if isinstance(result, Failure):
                    failed.append(result)
                    continue
                data, height, width = result
                row = {"image_key": file.key, "sha256": file.sha256, "height": height, "width": width}
                rows.append(row | {"size": file.size, "offset": add_sample(tar, row, data) if tar else None})
                computed += file.known_size is None
            if tar:
                tar.close()
            task.publish(
                DATASET,
                [pa.Table.from_pylist(rows, DATASET)],
                [Entry(key=row["image_key"], sha256=row["sha256"], rows=1) for row in rows],
                tar=task.table.publish_file(path, TARS, task.index, ".tar") if tar else None,
                failed=tuple(failed),
                computed=computed,
            )

    def _read(self, file: Hashed) -> tuple[bytes, int, int] | Failure:
        if file.fault:
            return Failure(key=file.key, reason=file.fault)
        data = (self.root / file.key).read_bytes() if file.size else b""
        if checksum(data) != file.sha256:
            raise VildError(
                f"{self.root / file.key} changed while it was being imported. Repeat the command."
            )
        try:
            height, width = file.known_size or decode(data).size[::-1]
        except UnreadableImageError as error:
            return Failure(key=file.key, reason=str(error))
        return data, height, width
