"""The output directory of a render: its settings, and the images that it already has."""

import re
from pathlib import Path
from typing import Any

from forno.data.dataset import METADATA_FILE, RENDER_FILE, RENDER_MODELS_FILE, SIDECAR_FILE
from forno.data.staging import format_image_name
from forno.errors import FornoError
from forno.storage.atomic import remove_partial_paths
from forno.storage.records import check_settings, read_record, write_record

VERSION = 1  # raise it when a seed's images change, so that a directory never mixes two versions

_IMAGE_NAME = re.compile(r"images/(\d{6}|[1-9]\d{6,})\.png")
_OTHER_NAMES = ("images", RENDER_FILE, RENDER_MODELS_FILE, METADATA_FILE, SIDECAR_FILE)


def find_missing_images(directory: Path, settings: dict[str, Any], count: int) -> list[int]:
    """Start or resume the render in `directory`, and return the indices still to render."""
    saved = read_record(directory / RENDER_FILE, VERSION, "Choose another --out.")
    indices = set()
    for path in sorted([*directory.glob("*"), *directory.glob("images/*")]):
        name = path.relative_to(directory).as_posix()
        if saved and (match := _IMAGE_NAME.fullmatch(name)):
            indices.add(int(match[1]))
        elif not path.name.startswith(".") and not (saved and name in _OTHER_NAMES):
            raise FornoError(f"{path} is not from a render. Choose another --out.")
    if not saved:
        write_record(directory / RENDER_FILE, VERSION, settings)
    check_settings(saved or {}, settings, directory)
    if (minimum := max(indices, default=0) + 1) > count:
        raise FornoError(f"count must be at least {minimum} to resume {directory}, got {count}.")
    remove_partial_paths(directory / "images")
    # After a power failure, a file may be empty.
    complete = {i for i in indices if (directory / format_image_name(i)).stat().st_size}
    return [index for index in range(count) if index not in complete]
