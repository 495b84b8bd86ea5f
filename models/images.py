"""The one image decoder, for import, the teacher, the trainer and detection."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from posixpath import splitext

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from vild.schemas.errors import UnreadableImageError
from vild.schemas.limits import MOST_PIXELS
from vild.schemas.locations import Place, find_files

# Part of every recipe that reads pixels. Raising it makes every store pay the teacher again.
DECODER_VERSION = 1

HEIF_SUFFIXES = (".heic", ".heif")
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif", *HEIF_SUFFIXES),
}
# Pillow hands some other formats, such as EPS, to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_LIGHT = np.linspace(0, 1, 256)
_SRGB = np.where(_LIGHT <= 0.0031308, 12.92 * _LIGHT, 1.055 * _LIGHT ** (1 / 2.4) - 0.055)

# Pillow warns from its limit on and refuses at twice that. By default this is below a phone's 200 megapixels.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS // 2)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode(data: bytes) -> Image.Image:
    """An upright RGB image."""
    with _opened(data) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return to_rgb(image)


def orientation(data: bytes) -> int:
    """The EXIF orientation that `decode` undoes, from 1 (upright) to 8."""
    with _opened(data) as image:
        return _orientation(image)


def plain_jpeg_size(data: bytes) -> tuple[int, int] | None:
    """Height and width of a JPEG that needs no turning and no conversion of colours, from its header."""
    with _opened(data) as image:
        plain = image.format in ("JPEG", "MPO") and image.mode == "RGB" and _orientation(image) == 1
        return (image.height, image.width) if plain else None


def _orientation(image: Image.Image) -> int:
    value = image.getexif().get(ExifTags.Base.Orientation)
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    try:
        yield Image.open(io.BytesIO(data), formats=FORMATS + ("HEIF",) * (is_heif(data) and reads_heif()))
    except UnidentifiedImageError:
        if is_heif(data) and not reads_heif():
            raise UnreadableImageError("HEIC needs an extra: pip install 'vild[heic]'") from None
        if data.startswith(b"version https://git-lfs"):
            raise UnreadableImageError("not an image but a Git LFS pointer; run `git lfs pull`") from None
        raise UnreadableImageError("not an image in a format that vild reads") from None
    except Image.DecompressionBombError:
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0) // 10**6
        raise UnreadableImageError(
            f"above the limit of {most} megapixels; scale it down or tile it"
        ) from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        raise UnreadableImageError(str(error) or type(error).__name__) from error


def is_heif(data: bytes) -> bool:
    """By a file's first 12 bytes."""
    return data[4:8] == b"ftyp" and data[8:12] in _HEIF_BRANDS


@cache
def reads_heif() -> bool:
    """Whether the extra is installed. It is then registered with Pillow."""
    if find_spec("pi_heif") is None:
        return False
    import_module("pi_heif").register_heif_opener()
    return True


def to_rgb(image: Image.Image) -> Image.Image:
    image.load()
    is_linear = image.info.get("gamma") == 1 and not image.info.keys() & {"srgb", "icc_profile"}  # of a PNG
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these to white
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    if is_linear:
        image = image.point([round(255 * level) for level in _SRGB] * 3)
        image.info.pop("gamma", None)
    return image


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """A grey image, scaled from the range that its file declares. Pillow leaves such values as stored."""
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    (bits, *_), full = tags.get(ExifTags.Base.BitsPerSample, (16,)), 65535.0
    if image.mode == "F":
        full = 1 if values.max() <= 1 else max(255, values.max())
    elif bits == 12:
        full = 4095
    elif bits == 32 and tags.get(ExifTags.Base.SampleFormat, (1,))[0] == 1:  # unsigned, but read as signed
        values = values.view(np.uint32)
        full = 2**32 - 1 if values.max() > full else full
    grey = (values.astype(np.float32) * (255 / full)).round().clip(0, 255).astype(np.uint8)
    if image.mode.startswith("I;16") and tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
        grey = 255 - grey  # white is zero
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def find_images(folder: Place, skip: str | None = None) -> list[str]:
    """Sorted relative paths of the images below a folder, less hidden ones and those under `skip`."""
    return list(filter(is_image, find_files(folder, skip)))


def is_image(name: str) -> bool:
    return splitext(name)[1].lower() in SUFFIXES
