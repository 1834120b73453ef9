"""Atomic writes, and exclusive access to output directories."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from forno.errors import FornoError

LOCK_FILE = ".forno.lock"
_PARTIAL_NAME = re.compile(r"\.[0-9a-f]{12}\.partial(\.\w+)?")


def make_partial_path(directory: Path, suffix: str = "") -> Path:
    """Return an unused hidden path for a temporary file or directory."""
    return directory / f".{secrets.token_hex(6)}.partial{suffix}"


def remove_partial_paths(directory: Path) -> None:
    """Remove the `make_partial_path` entries that a killed process left in `directory`."""
    for path in directory.glob(".*.partial*"):
        if _PARTIAL_NAME.fullmatch(path.name):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and lock it for the block, or raise FornoError if it is locked.

    Removes stale partial paths on entry, and on exit the directories it created if still empty.
    """
    if directory.is_file():
        raise FornoError(f"{directory} is a file. Choose a directory for --out.")
    created = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout:
        raise FornoError(
            f"Another process is writing to {directory}. Wait for it, or choose another --out."
        ) from None
    with lock:
        try:
            remove_partial_paths(directory)
            yield
        finally:
            with suppress(OSError):  # a directory is not empty, or Windows keeps the open lock file
                (directory / LOCK_FILE).unlink()
                for path in created:
                    path.rmdir()


@contextmanager
def atomic_write(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a hidden path to write; it becomes `path` if the block succeeds.

    `durable` calls fsync, so that the file also survives a power failure.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = make_partial_path(path.parent, path.suffix)
    try:
        yield partial
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Mapping[str, object]) -> None:
    with atomic_write(path) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def check_overwrite(paths: Iterable[Path], overwrite: bool) -> None:
    for path in paths:
        if path.exists() and not overwrite:
            raise FornoError(f"{path} exists. Choose another path, or replace it with --overwrite.")
