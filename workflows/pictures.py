"""Encoding pictures, and saving them where users' own files may stand."""

import io
from itertools import count
from pathlib import Path

from PIL import Image

from vild.schemas.errors import VildError
from vild.schemas.output_files import write_whole


def picture_format(path: Path) -> str:
    kind = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}.get(path.suffix.lower())
    if kind is None:
        raise VildError(f"{path} must end in .jpg or .png.")
    return kind


def thumbnail(picture: Image.Image, long_side: int, quality: int) -> bytes:
    """A JPEG of the pixels alone, with none of the file's metadata. It shrinks `picture`."""
    picture.thumbnail((long_side, long_side))
    picture.info.clear()  # Pillow would copy the file's comment
    picture.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return buffer.getvalue()


def save_new(picture: Image.Image, path: Path) -> Path:
    """Save as `path`, or as NAME-2 and so on where another picture has that name."""
    buffer = io.BytesIO()
    picture.save(buffer, picture_format(path), quality=92)
    path.parent.mkdir(parents=True, exist_ok=True)
    names = (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in count(1))
    free = next(name for name in names if not name.exists() or name.read_bytes() == buffer.getvalue())
    write_whole(free, buffer.getvalue())
    return free
