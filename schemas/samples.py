"""Writing WebDataset samples: tar members that share a name up to its first dot."""

import io
import json
import tarfile
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from vild.schemas.fingerprints import fingerprint


def add_sample(
    tar: tarfile.TarFile, facts: Mapping[str, Any], image: bytes, others: Mapping[str, bytes] | None = None
) -> int:
    """Add an image, `facts` as JSON and `others` by extension. Returns the offset of the image's bytes."""
    # Image keys hold dots and folders, which WebDataset would split on.
    name = fingerprint(facts["image_key"])
    suffix = PurePosixPath(facts["image_key"]).suffix.lower()[1:]
    suffix = (
        "jpg"
        if suffix in ("jpeg", "jpe", "jfif")
        else suffix
        if suffix.isalnum() and suffix != "json"
        else "img"
    )
    offset = _add(tar, f"{name}.{suffix}", image)
    for extension, data in {"json": json.dumps(facts).encode(), **(others or {})}.items():
        _add(tar, f"{name}.{extension}", data)
    return offset


def _add(tar: tarfile.TarFile, name: str, data: bytes) -> int:
    member = tarfile.TarInfo(name)  # its time is 0, so equal samples give equal tars
    member.size = len(data)
    tar.addfile(member, io.BytesIO(data))
    return tar.offset - len(data) - -len(data) % tarfile.BLOCKSIZE
