"""The files that `generate` writes, and the checks that protect existing ones."""

import mimetypes
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path

from PIL import Image

from forno.data.dataset import GENERATION_FILE, METADATA_FILE, SIDECAR_FILE
from forno.errors import FornoError
from forno.imaging.conversion import IMAGE_SUFFIXES, save_image
from forno.storage.atomic import check_overwrite
from forno.storage.records import read_record

VERSION = 1
FORMATS, MASK_DIRECTORY = ("png", "jpg", "webp"), "masks"
_IMAGE_NAME = re.compile(r"(\d{6})\.(png|jpg|webp)", re.ASCII | re.IGNORECASE)
_MASK_NAME = re.compile(r"(\d{6})_.+\.png", re.ASCII)


def is_image_path(path: Path, count: int, image_format: str | None) -> bool:
    """Return whether `path` names an image file. Reject one that cannot store the output."""
    if image_format not in (None, *FORMATS):
        raise FornoError(f"--format must be one of {', '.join(FORMATS)}, got {image_format!r}.")
    suffix = path.suffix.lower()
    is_image = suffix in IMAGE_SUFFIXES or mimetypes.types_map.get(suffix, "").startswith("image/")
    if path.is_dir() or not is_image:
        return False
    if suffix not in IMAGE_SUFFIXES:
        raise FornoError(f"{path} must be a directory or end in {', '.join(IMAGE_SUFFIXES)}.")
    if count > 1:
        raise FornoError(f"{path} can store 1 image, not {count:,}. Set --out to a directory.")
    if image_format and suffix.replace("jpeg", "jpg") != f".{image_format}":
        raise FornoError(f"--format {image_format} conflicts with the suffix of {path}.")
    return True


def check_sheet_path(sheet: Path, output_path: Path, overwrite: bool) -> None:
    if sheet.suffix.lower() not in IMAGE_SUFFIXES:
        raise FornoError(f"--sheet must end in one of {', '.join(IMAGE_SUFFIXES)}, got {sheet}.")
    path = sheet.resolve()
    if output_path.resolve() == (path.parent if _IMAGE_NAME.fullmatch(sheet.name) else path):
        raise FornoError(f"--sheet {sheet} conflicts with the name of a generated image.")
    check_overwrite([sheet], overwrite)


def save_masks(masks: Mapping[str, Image.Image], prefix: Path, overwrite: bool) -> None:
    """Write each mask to `PREFIX_NAME.png`. Punctuation in a name is percent-encoded."""
    names = (re.sub(r"\W", lambda match: f"%{ord(match[0]):02X}", name) for name in masks)
    paths = [prefix.with_name(f"{prefix.name}_{name}.png") for name in names]
    check_overwrite(paths, overwrite)
    for path, mask in zip(paths, masks.values(), strict=True):
        save_image(mask, path, durable=False)


def clear_directory(directory: Path, count: int, image_format: str, overwrite: bool) -> None:
    """Check that `count` images can be written, then remove the previous run's images and masks.

    Those are the ones that both its record's count and its `metadata.csv` cover.
    """
    record, metadata = directory / GENERATION_FILE, directory / METADATA_FILE
    previous, previous_count = {}, 0
    with suppress(FornoError, LookupError, TypeError, ValueError):
        previous = read_record(record, VERSION) or {}
        previous_count = int(previous["count"])
    if metadata.exists() and not previous_count:
        raise FornoError(f"{directory} contains a non-generated dataset. Choose another --out.")
    matches = filter(None, (_IMAGE_NAME.fullmatch(path.name) for path in directory.iterdir()))
    targets = (
        directory / m[0] for m in matches if int(m[1]) < count and m[2].lower() == image_format
    )
    check_overwrite(chain([metadata, directory / SIDECAR_FILE, record], targets), overwrite)
    row_count = 0
    with suppress(FileNotFoundError), metadata.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            if (match := _IMAGE_NAME.match(line)) and int(match[1]) < previous_count:
                (directory / match[0]).unlink(missing_ok=True)
                row_count = max(row_count, int(match[1]) + 1)
    for path in directory.glob(f"{MASK_DIRECTORY}/*") if previous.get("masks") else ():
        if (match := _MASK_NAME.fullmatch(path.name)) and int(match[1]) < row_count:
            path.unlink()
    metadata.unlink(missing_ok=True)
