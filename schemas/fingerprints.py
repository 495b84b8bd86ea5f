"""Hashes of content and of settings."""

import hashlib
import json
from pathlib import Path

from pydantic_core import to_jsonable_python


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*parts: object) -> str:
    """16 hex digits that name JSON-like values, whatever the order of their dictionaries."""
    return checksum(json.dumps(parts, sort_keys=True, default=to_jsonable_python).encode())[:16]
