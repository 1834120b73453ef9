"""Versioned JSON files, and the comparison of saved settings with requested ones."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from forno.errors import FornoError, check_version
from forno.storage.atomic import write_json


def write_record(path: Path, version: int, content: Mapping[str, object]) -> None:
    write_json(path, {"version": version, **content})


def read_record(path: Path, max_version: int, hint: str = "") -> dict[str, Any] | None:
    """Return the content of `path` without its version, or None if the file does not exist."""
    return parse_record(path.read_bytes(), path, max_version, hint) if path.exists() else None


def parse_record(data: bytes, source: object, max_version: int, hint: str = "") -> dict[str, Any]:
    """Decode the bytes of the file `source`. `hint` ends the message if they are corrupt."""
    try:
        record = json.loads(data)
        check_version(source, record.pop("version"), max_version)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise FornoError(f"{source} is corrupt ({error}). {hint}".strip()) from error
    return record


def check_settings(saved: Mapping[str, Any], requested: Mapping[str, Any], directory: Path) -> None:
    """Reject `requested` values that differ from the `saved` ones. Unsaved names are ignored."""
    for name, value in requested.items():
        if saved.get(name, value) != value:
            raise FornoError(
                f"{directory} was created with other settings: {name} was {saved[name]}, not "
                f"{value}. Repeat its settings to resume it, or choose another --out."
            )
