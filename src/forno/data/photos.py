"""Decoding any image as a viewer would show it: upright, 8-bit sRGB, transparency on white."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from forno.errors import FornoError

MAX_PIXELS = 120_000_000
FITS = ("crop", "pad", "squash")
HEIC_SUFFIXES = (".heic", ".heif", ".hif")

# Pillow names these but cannot decode them, or (EPS) would run them as a program.
EXCLUDED_FORMATS = frozenset({"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "PALM", "PDF", "WMF"})

_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Source = Path | str | IO[bytes]


class ImageReadError(FornoError):
    """An unreadable image. `reason` is the cause, without the file name."""

    def __init__(self, name: object, reason: str) -> None:
        super().__init__(f"{name} cannot be read: {reason}.")
        self.reason = reason


def read_photo(source: Source, *, min_size: int | None = None) -> Image.Image:
    """Decode an image. For speed, a JPEG may be downscaled while both sides exceed `min_size`."""
    with _open_image(source) as image:
        if min_size:
            image.draft(None, (min_size, min_size))
        image.load()
        result = _convert_to_srgb(image)
        # Not `exif_transpose`: it rewrites the other tags, and fails on some cameras' tags.
        transpose = _EXIF_TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    result.info = {}
    return result if transpose is None else result.transpose(transpose)


def read_image_sides(source: Source) -> tuple[int, int]:
    """Return the lengths of an image's short and long sides, from its header."""
    with _open_image(source) as image:
        return min(image.size), max(image.size)


def check_fit(fit: str) -> None:
    if fit not in FITS:
        raise FornoError(f"Unknown fit {fit!r}. Choose one of: {', '.join(FITS)}.")


def resize_to_square(image: Image.Image, size: int, fit: str = "crop") -> Image.Image:
    """Resize to `size`×`size`: `crop` the center, `pad` with white, or `squash`."""
    if fit == "crop":
        return ImageOps.fit(image, (size, size), Image.Resampling.LANCZOS)
    if fit == "squash":
        return image.resize((size, size), Image.Resampling.LANCZOS)
    width, height = (max(1, round(side * size / max(image.size))) for side in image.size)
    padded = Image.new("RGB", (size, size), "white")
    offset = ((size - width) // 2, (size - height) // 2)
    padded.paste(image.resize((width, height), Image.Resampling.LANCZOS), offset)
    return padded


@contextmanager
def _open_image(source: Source) -> Iterator[Image.Image]:
    """Open an image within the limits. Any exception in the block becomes an `ImageReadError`."""
    name = source if isinstance(source, Path | str) else getattr(source, "name", "The image")
    too_large = f"it is over the limit of {MAX_PIXELS // 10**6} megapixels"
    has_heic = _enable_heic()
    try:
        with Image.open(source) as image:
            if image.format in EXCLUDED_FORMATS:
                raise ImageReadError(name, f"{image.format} is not a supported image format")
            if image.width * image.height > MAX_PIXELS:
                raise ImageReadError(name, too_large)
            yield image
    except ImageReadError:
        raise
    except Image.DecompressionBombError as error:
        raise ImageReadError(name, too_large) from error
    except UnidentifiedImageError as error:
        if not has_heic and str(name).lower().endswith(HEIC_SUFFIXES):
            reason = "HEIC images need Forno's `heic` extra (pillow-heif)"
        else:
            reason = "it is empty, corrupt or not an image"
        raise ImageReadError(name, reason) from error
    except Exception as error:  # decoders raise almost anything on corrupt data
        reason = getattr(error, "strerror", None) or f"it is corrupt ({error})"
        raise ImageReadError(name, reason) from error


@cache
def _enable_heic() -> bool:
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        return False
    register_heif_opener()
    return True


def _convert_to_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _convert_to_8_bits(image)
    is_gray, alpha = image.mode in ("1", "L", "LA"), None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    colors = image.convert("L" if is_gray else "CMYK" if image.mode == "CMYK" else "RGB")
    transform = _build_srgb_transform(profile, colors.mode) if profile else None
    if transform is not None:
        colors = transform.apply(colors)
    elif colors.mode != "RGB":
        colors = colors.convert("RGB")
    if alpha is None:
        return colors
    return Image.composite(colors, Image.new("RGB", image.size, "white"), alpha)


def _convert_to_8_bits(image: Image.Image) -> Image.Image:
    """Scale 16-bit and 32-bit grayscale, which Pillow's own conversion would clip to white."""
    values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        white = 65535
    else:  # 32-bit files do not state their range; floats may overshoot theirs a little
        ranges = (1, 255, 65535) if image.mode == "F" else (255, 65535)
        white = next((maximum for maximum in ranges if values.max() < 2 * maximum), 2**31 - 1)
    gray = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if "transparency" in image.info:
        gray.putalpha(Image.fromarray(values != image.info["transparency"]))
    return gray


@lru_cache(maxsize=16)
def _build_srgb_transform(profile: bytes, mode: str) -> Any:
    """Return the conversion to sRGB, or None for a corrupt profile, which viewers ignore too."""
    from PIL import ImageCms

    with suppress(ImageCms.PyCMSError, OSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None
