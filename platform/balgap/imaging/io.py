"""Decoding and encoding of image files. Every image is read upright, as 8-bit sRGB."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, ImageCms, ImageOps
from PIL import Image as Pillow

from balgap.imaging.transforms import shrink
from balgap.structures import Image
from balgap_registry.errors import BalgapError

MAX_PIXELS = 250_000_000
# Pillow identifies these formats, but decodes them only through an external program or handler, or not at all.
_UNSUPPORTED_FORMATS = frozenset({"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"})
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)
# By image mode, the mode to which an embedded ICC profile applies. The default is RGB.
_PROFILE_MODES = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}

_open_path: ContextVar[Path | None] = ContextVar("open_path", default=None)
"""The file that `open_image` has open in the current thread."""
_check_pillow_pixel_limit = Pillow._decompression_bomb_check


def _check_pixel_limit(size: tuple[int, int], **options: Any) -> None:
    """Apply `MAX_PIXELS` inside `open_image`, and Pillow's own limit everywhere else.

    Pillow has only a process-wide limit, which belongs to the host program, and by default it rejects the 200-megapixel
    images of current phones. This function therefore replaces Pillow's check and leaves `MAX_IMAGE_PIXELS` unchanged.
    """
    path = _open_path.get()
    if path is None:
        _check_pillow_pixel_limit(size, **options)
    elif size[0] * size[1] > MAX_PIXELS:
        raise BalgapError(
            f"{path} is {size[0]}x{size[1]} pixels, over the limit of {MAX_PIXELS // 10**6} megapixels. Downscale it."
        )


@cache
def load_image_formats() -> Mapping[str, str]:
    """Initialize the decoders, and return the Pillow format of each lowercase file suffix that they read."""
    from pillow_heif import register_heif_opener

    register_heif_opener()
    Pillow._decompression_bomb_check = _check_pixel_limit
    formats = Pillow.registered_extensions() | {".mpo": "JPEG"}
    return {suffix: name for suffix, name in formats.items() if name in Pillow.OPEN.keys() - _UNSUPPORTED_FORMATS}


@contextmanager
def open_image(path: Path) -> Iterator[Pillow.Image]:
    """Open an image file lazily. A failure to decode it inside the block raises a `BalgapError` that names `path`."""
    supported_formats = set(load_image_formats().values())
    formats = [name for name in Pillow.ID if name in supported_formats]
    with _open_path.set(path):
        try:
            with Pillow.open(path, formats=formats) as image:
                yield image
        except BalgapError, MemoryError:
            raise
        except Exception as error:  # the decoders share no exception type
            raise BalgapError(f"{path} is not a readable image ({error}).") from error


def _get_orientation(image: Pillow.Image) -> int:
    """Return the EXIF orientation, from 1 (upright) to 8."""
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def get_upright_size(image: Pillow.Image) -> tuple[int, int]:
    """Return the width and height that an opened file has after its EXIF orientation is applied."""
    # Pillow's TIFF decoder reports the upright size itself.
    if image.format != "TIFF" and _get_orientation(image) in _TRANSPOSING_ORIENTATIONS:
        return image.height, image.width
    return image.size


def image_size(path: Path) -> tuple[int, int]:
    """Return the width and height of an image file, after its EXIF orientation is applied."""
    with open_image(path) as image:
        return get_upright_size(image)


def is_upright_srgb(path: Path) -> bool:
    """Return whether a file is an RGB JPEG or PNG that needs neither a rotation nor a colour conversion."""
    with open_image(path) as image:
        is_srgb = image.mode == "RGB" and not image.info.get("icc_profile")
        return is_srgb and _get_orientation(image) == 1 and path.suffix.lower() in (".jpg", ".jpeg", ".png")


def read_image(path: Path, longest: int | None = None, *, alpha: bool = False) -> Image:
    """Read an image file as upright 8-bit sRGB, with an alpha channel if `alpha`.

    If `longest` is given, the image is downscaled so that neither side exceeds that many pixels.
    """
    with open_image(path) as image:
        return decode_image(image, longest, alpha=alpha)


def decode_image(image: Pillow.Image, max_size: int | None = None, *, alpha: bool = False) -> Image:
    """Decode an opened file as `read_image` does. A JPEG is decoded at the lowest resolution that covers `max_size`."""
    if not max_size:
        return convert_to_upright_srgb(image, alpha=alpha)
    factor = max_size / max(image.size)
    image.draft(None, (max(1, round(image.width * factor)), max(1, round(image.height * factor))))
    return shrink(convert_to_upright_srgb(image, alpha=alpha), max_size)


def apply_orientation(image: Pillow.Image) -> Pillow.Image:
    """Return the image rotated or flipped as its EXIF orientation says, or `image` itself if it is upright."""
    return image if _get_orientation(image) == 1 else ImageOps.exif_transpose(image)


def convert_to_upright_srgb(image: Pillow.Image, *, alpha: bool = False) -> Image:
    """Convert a Pillow image of any mode to an upright 8-bit sRGB array, with an alpha channel if `alpha`."""
    icc_profile = image.info.get("icc_profile")
    image = _convert_to_8_bit(apply_orientation(image))
    if icc_profile:
        image = _convert_to_srgb(image, icc_profile)
    mode = "RGBA" if alpha else "RGB"
    return np.array(image if image.mode == mode else image.convert(mode))


def _convert_to_8_bit(image: Pillow.Image) -> Pillow.Image:
    """Rescale 16-bit values, and floating-point values from 0 to 1, to the range from 0 to 255."""
    if image.mode.startswith("I"):
        values = np.asarray(image).clip(0, 65535) / 257
    elif image.mode == "F":
        values = np.nan_to_num(np.asarray(image))
        full_scale = next((limit for limit in (1, 255) if values.max() <= limit), 65535)
        values = (values * (255 / full_scale)).clip(0, 255)
    else:
        return image
    return Pillow.fromarray(values.round().astype(np.uint8))


def _convert_to_srgb(image: Pillow.Image, icc_profile: bytes) -> Pillow.Image:
    """Convert from `icc_profile` to sRGB. As in viewers, a profile that is invalid for the image has no effect."""
    source = image.convert(_PROFILE_MODES.get(image.mode, "RGB"))
    with suppress(ImageCms.PyCMSError):
        srgb_profile = ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(source, io.BytesIO(icc_profile), srgb_profile, outputMode="RGB")
        assert converted is not None
        if image.has_transparency_data:
            converted.putalpha(image.convert("RGBA").getchannel("A"))
        return converted
    return image


def write_image(path: Path, image: Image) -> None:
    """Write an RGB, RGBA or single-channel array in the format that the suffix of `path` names."""
    Pillow.fromarray(image).save(path, quality=95, subsampling=0, compress_level=1)
