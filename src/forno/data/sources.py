"""Finding and decoding the images in directories and zip files, which are never extracted."""

import io
import os
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import splitext
from typing import TypeVar

from PIL import Image

from forno.data.dataset import SIDECAR_FILE
from forno.data.imagefolder import MARKER_FILE
from forno.data.photos import EXCLUDED_FORMATS, HEIC_SUFFIXES, ImageReadError, read_image_sides
from forno.data.summary import format_truncated_list
from forno.data.tables import File, format_read_error
from forno.errors import FornoError
from forno.progress import Progress, ignore_progress
from forno.runtime.cpu import count_cpu_cores

T = TypeVar("T")

MAX_FILES = 1_000_000
MAX_FILE_BYTES = 512 << 20
MAX_ARCHIVE_BYTES = 200 << 30  # unpacked
_MAX_SEARCH_DEPTH = 32  # of the search for Forno's output directories in an archive

# A directory with all the names of one set is a dataset, its view, a run or an edit.
_OUTPUT_MARKERS = (
    {SIDECAR_FILE},
    {MARKER_FILE},
    {"checkpoint.safetensors", "samples"},
    {"log.jsonl", "samples"},
    {"original.png", "reconstruction.png", "edit.png"},
)
_OUTPUT_REASON = "it is an output of Forno"
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".xml", ".parquet")
_UNSUPPORTED_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".7z", ".rar")
_SYSTEM_FILES = ("__macosx", "@eadir", "thumbs.db", "desktop.ini")
# Pillow would take these for TIFF and return the thumbnail.
_RAW_SUFFIXES = (".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw")


@dataclass
class SourceFiles:
    """The contents of a directory or archive, by relative path."""

    images: dict[str, File] = field(default_factory=dict)
    tables: dict[str, File] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # the reason for each
    others: list[str] = field(default_factory=list)  # neither images nor tables


@contextmanager
def open_sources(path: Path) -> Iterator[SourceFiles]:
    """List a directory, a zip file or one image. The files can be read until the block ends."""
    if not path.exists():
        raise FornoError(f"There is no directory or zip file at {path}.")
    formats = Image.registered_extensions()
    suffixes = {suffix for suffix in formats if formats[suffix] not in EXCLUDED_FORMATS}
    suffixes.update(HEIC_SUFFIXES)
    sources = SourceFiles()
    with warnings.catch_warnings(), ExitStack() as archives:
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Forno has its own limit
        warnings.filterwarnings("ignore", module="PIL")  # about unused EXIF tags
        files = _iterate_files(path, archives, sources.skipped)
        for index, (name, file, length) in enumerate(files):
            suffix = splitext(name)[1].lower()
            if index == MAX_FILES:
                raise FornoError(f"{path} holds more than the limit of {MAX_FILES:,} files.")
            if suffix in _TABLE_SUFFIXES:
                sources.tables[name] = file
            elif suffix in _RAW_SUFFIXES:
                sources.skipped[name] = "it is a camera raw file; export it as JPEG or TIFF"
            elif name.lower().endswith(_UNSUPPORTED_ARCHIVES):
                sources.skipped[name] = "tar, 7z and rar archives are not supported; extract it"
            elif suffix == ".zip":
                sources.skipped[name] = "it is a zip file inside a zip file; unpack it"
            elif suffix not in suffixes and not _is_image(file):
                sources.others.append(name)
            elif length > MAX_FILE_BYTES:
                sources.skipped[name] = f"it is over the limit of {MAX_FILE_BYTES >> 20} MB"
            else:
                sources.images[name] = file
        sources.images = dict(sorted(sources.images.items()))
        yield sources


def decode_images(
    files: Mapping[str, File],
    decode: Callable[[io.BytesIO], T],
    skipped: dict[str, str],
    *,
    batch_size: int = 64,
    task: str = "Reading images",
    progress: Progress = ignore_progress,
) -> Iterator[dict[str, T]]:
    """Yield non-empty batches of `decode(content)` by file name, in the order of `files`.

    `decode` runs in threads. If it raises `ImageReadError`, the reason is added to `skipped`.
    """
    names = list(files)
    with ThreadPoolExecutor(count_cpu_cores()) as executor:  # Pillow releases the GIL
        for start in range(0, len(names), batch_size):
            futures = {
                name: executor.submit(lambda file: decode(open_in_memory(file)), files[name])
                for name in names[start : start + batch_size]
            }
            batch = {}
            for name, future in futures.items():
                try:
                    batch[name] = future.result()
                except ImageReadError as error:
                    skipped[name] = error.reason
            progress(task, (start + len(futures)) / len(names))
            if batch:
                yield batch


def open_in_memory(file: File) -> io.BytesIO:
    """Return the content of `file` as a stream with a `name`."""
    try:
        with file.open("rb") as stream:  # bounded, because an archive may understate a length
            data = io.BytesIO(stream.read(MAX_FILE_BYTES if isinstance(file, zipfile.Path) else -1))
    except Exception as error:  # each compression method has its own errors
        raise ImageReadError(file, format_read_error(error)) from error
    data.name = file.name
    return data


def make_no_images_error(path: Path, sources: SourceFiles) -> FornoError:
    reasons = [f"{name} ({reason})" for name, reason in sorted(sources.skipped.items())]
    details = f" Skipped: {format_truncated_list(reasons, 5)}." if reasons else ""
    return FornoError(f"{path} contains no readable image.{details}")


def _is_image(file: File) -> bool:
    """Recognize an image by its content."""
    try:
        with file.open("rb") as stream:
            read_image_sides(stream)
    except (OSError, ImageReadError, RuntimeError, zipfile.BadZipFile):
        return False
    return True


def _is_hidden(name: str) -> bool:
    return (name.startswith(".") and name not in (".", "..")) or name.lower() in _SYSTEM_FILES


def _is_output_directory(entries: set[str]) -> bool:
    return any(names <= entries for names in _OUTPUT_MARKERS)


def _iterate_files(
    root: Path, archives: ExitStack, skipped: dict[str, str]
) -> Iterator[tuple[str, File, int]]:
    """Yield the relative path, the file and its length, looking inside zip files."""
    for name, path in _walk_directory(root, skipped) if root.is_dir() else [(root.name, root)]:
        if not path.is_file():
            skipped[name] = "it is a broken link or not an ordinary file"
        elif path.suffix.lower() != ".zip":
            yield name, path, path.stat().st_size
        else:
            try:
                archive = archives.enter_context(_open_zip(path))
            except (OSError, RuntimeError, ValueError, zipfile.BadZipFile) as error:
                skipped[name] = f"it is a corrupt zip file ({error})"
                continue
            yield from _iterate_members(archive, "" if path == root else f"{name}/", skipped)


def _open_zip(path: Path) -> zipfile.ZipFile:
    try:  # many archivers write UTF-8 names without setting the UTF-8 flag
        return zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(path)


def _walk_directory(root: Path, skipped: dict[str, str]) -> Iterator[tuple[str, Path]]:
    def record_error(error: OSError) -> None:
        skipped[Path(error.filename).relative_to(root).as_posix()] = str(error.strerror)

    visited = set()  # links may lead to one directory twice, or form a cycle
    for path, directories, files in os.walk(root, onerror=record_error, followlinks=True):
        directory = Path(path)
        prefix = "".join(f"{part}/" for part in directory.relative_to(root).parts)
        directories[:] = sorted(name for name in directories if not _is_hidden(name))
        if directory.resolve() in visited:
            directories.clear()
        elif prefix and _is_output_directory({*files, *directories}):
            skipped |= {} if MARKER_FILE in files else {prefix: _OUTPUT_REASON}
            directories.clear()
        else:
            visited.add(directory.resolve())
            yield from ((prefix + n, directory / n) for n in sorted(files) if not _is_hidden(n))


def _iterate_members(
    archive: zipfile.ZipFile, prefix: str, skipped: dict[str, str]
) -> Iterator[tuple[str, File, int]]:
    members = archive.infolist()
    if sum(member.file_size for member in members) > MAX_ARCHIVE_BYTES:
        raise FornoError(
            f"{archive.filename} unpacks to over the limit of {MAX_ARCHIVE_BYTES >> 30} GB."
        )
    files, entries = [], defaultdict(set)
    for member in members:
        name = member.filename.replace("\\", "/")
        if not name.endswith("/") and not any(map(_is_hidden, name.split("/"))):
            files.append((prefix + name, member))
            directory = prefix
            for part in name.split("/", _MAX_SEARCH_DEPTH):
                entries[directory].add(part)
                directory += f"{part}/"
    top = ""  # the directory that was zipped is the input, even if it is an output of Forno
    while len(entries.get(top, ())) == 1:
        top += f"{min(entries[top])}/"
    outputs = tuple(d for d, names in entries.items() if d != top and _is_output_directory(names))
    skipped |= {name: _OUTPUT_REASON for name in outputs if MARKER_FILE not in entries[name]}
    for name, member in files:
        if not name.startswith(outputs):
            yield name, zipfile.Path(archive, member.filename), member.file_size
