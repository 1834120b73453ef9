"""A view of a dataset in which Hugging Face's `imagefolder` loader finds the splits.

That loader takes splits from directory names and rejects paths that leave a split's directory,
so each split gets hard links to its images, and a table of its own.
"""

import shutil
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np

from forno.data import csv_writer
from forno.data.dataset import METADATA_FILE, Dataset

DIRECTORY, MARKER_FILE = "imagefolder", "forno-imagefolder.txt"
_SPLITS = ("train", "test")
_MARKER_TEXT = "Hard links to ../images for Hugging Face's imagefolder. Forno never reads them.\n"


def write_imagefolder(dataset: Dataset) -> None:
    """Add the view to the directory of `dataset`, if it has a test split."""
    if not dataset.held_out.any():
        return
    # The loader infers types per split and requires them to agree, so NaN anywhere means float.
    is_integer = (dataset.labels == dataset.labels.round()).all(axis=0)
    for split in _SPLITS:
        subset, directory = dataset.get_split(split), dataset.directory / DIRECTORY / split
        directory.mkdir(parents=True)
        columns = {"file_name": [PurePosixPath(file).name for file in subset.files]}
        for file, name in zip(subset.files, columns["file_name"], strict=True):
            try:
                (directory / name).hardlink_to(dataset.directory / file)
            except OSError:  # the file system has no hard links
                shutil.copyfile(dataset.directory / file, directory / name)
        for index, attribute in enumerate(dataset.attributes):
            format_value = csv_writer.format_number_cell if is_integer[index] else _format_float
            columns[attribute.name] = [*map(format_value, subset.labels[:, index])]
        columns["source"] = [*map(csv_writer.format_path_cell, subset.source_names)]
        csv_writer.write_table(directory / METADATA_FILE, columns)
    (dataset.directory / DIRECTORY / MARKER_FILE).write_text(_MARKER_TEXT, encoding="utf-8")


def remove_imagefolder(directory: Path, files: tuple[str, ...]) -> None:
    """Remove the view of the dataset of `files` in `directory`, but no file that a user added."""
    if not (marker := directory / DIRECTORY / MARKER_FILE).exists():
        return
    for split in _SPLITS:
        for file in (*files, METADATA_FILE):
            (marker.parent / split / PurePosixPath(file).name).unlink(missing_ok=True)
    marker.unlink()
    for path in (*(marker.parent / split for split in _SPLITS), marker.parent):
        with suppress(OSError):  # not empty
            path.rmdir()


def _format_float(value: np.float32) -> str:
    return "" if np.isnan(value) else str(value)
