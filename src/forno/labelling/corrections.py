"""Corrections to a dataset's labels, stored in its directory or read from a table."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import filelock
import numpy as np

from forno.attributes import Attribute, find_attribute_index, normalize_name
from forno.data import cells, csv_writer
from forno.data.categories import expand_class_corrections, get_other_classes
from forno.data.dataset import CORRECTIONS_FILE, Dataset, infer_attribute
from forno.data.matching import ImageIndex
from forno.data.summary import format_truncated_list
from forno.data.tables import Table, parse_tables, read_bytes
from forno.errors import FornoError, check_version

VERSION = 1

Changes = dict[tuple[str, str], float]  # by file name and attribute name; NaN is unknown


class Corrections:
    """The corrections in a dataset's directory, keyed by source, which survives renumbering."""

    def __init__(self, dataset: Dataset) -> None:
        self.path, self._dataset = dataset.directory / CORRECTIONS_FILE, dataset
        self._sources = dict(zip(dataset.files, dataset.source_names, strict=True))
        self._files = {source: file for file, source in self._sources.items()}
        self._cache: tuple[bytes | None, Changes] = (None, {})

    def __repr__(self) -> str:
        return f"<Corrections of {self._dataset!r}>"

    def read(self) -> Changes:
        """Return the latest correction of each label that the dataset has."""
        data, names = self._dataset, {attribute.name for attribute in self._dataset.attributes}
        changes = {
            (self._files[source], name): value
            for (source, name), value in self._read_stored().items()
            if source in self._files and name in names
        }
        return expand_class_corrections(changes, data.files, data.attributes, data.labels)

    def record(self, file_name: str, attribute: str, value: float) -> None:
        """Save one correction. Safe to call from several threads and processes."""
        if file_name not in self._sources:
            raise FornoError(f"The dataset has no image named {file_name!r}.")
        source, attributes = self._sources[file_name], self._dataset.attributes
        target = attributes[find_attribute_index(attribute, attributes)]
        if message := _find_value_error(target, value):
            raise FornoError(message)
        with filelock.FileLock(self.path.with_name(f".{CORRECTIONS_FILE}.lock")):
            stored = self._read_stored() | {(source, target.name): value}
            for name in get_other_classes(target.name, attributes) if value == 1 else ():
                stored.pop((source, name), None)
            format_value = cache(csv_writer.format_number_cell)
            columns = {
                "source": [csv_writer.format_path_cell(source) for source, _ in stored],
                "attribute": [csv_writer.format_name_cell(name) for _, name in stored],
                "correction": [format_value(value) or "unknown" for value in stored.values()],
                "version": [str(VERSION)] * len(stored),
            }
            csv_writer.write_table(self.path, columns)

    def _read_stored(self) -> Changes:
        if not self.path.exists():
            return {}
        # The studio calls this per request. Compare content: mtime is too coarse to show changes.
        data, (cached_data, stored) = read_bytes(self.path), self._cache
        if data != cached_data:
            rows = _iterate_corrections(_parse_table(self.path, data))
            stored = {(source, name): value for _, source, name, value in rows}
            self._cache = data, stored
        return stored


def apply_corrections(dataset: Dataset, changes: Changes | None = None) -> Dataset:
    """Return `dataset` with `changes` applied: by default, its stored corrections."""
    changes = Corrections(dataset).read() if changes is None else changes
    if not changes:
        return dataset
    rows: dict[str, list[int]] = {}
    for row, file in enumerate(dataset.files):
        rows.setdefault(file, []).append(row)
    labels, names = dataset.labels.copy(), [attribute.name for attribute in dataset.attributes]
    for (file, name), value in changes.items():
        labels[rows[file], names.index(name)] = value
    columns = zip(dataset.attributes, labels.T, strict=True)
    attributes = tuple(infer_attribute(a.name, values, a.kind, a.category) for a, values in columns)
    return replace(dataset, attributes=attributes, labels=labels)


def read_corrections(path: Path, dataset: Dataset, notes: list[str]) -> Changes:
    """Read the filled cells in the `correction` column of a table, such as an audit's."""
    table = _parse_table(path, read_bytes(path))
    key = _get_key(table)
    index = ImageIndex(dataset.source_names if key == "source" else dataset.files)
    attributes = {attribute.name: attribute for attribute in dataset.attributes}
    changes: Changes = {}
    lines: dict[tuple[str, str], int] = {}
    unmatched = []
    for line, image, name, value in _iterate_corrections(table):
        if len(matches := index.find(image)) > 1:
            message = f"{image!r} matches several images. Give its full path."
            raise table.make_cell_error(line, key, message)
        if not matches or name not in attributes:
            unmatched.append(f"{image!r}, {name!r} (line {line})")
            continue
        if value_error := _find_value_error(attributes[name], value):
            raise table.make_cell_error(line, "correction", value_error)
        label = dataset.files[matches[0]], name
        if not np.array_equal(changes.setdefault(label, value), value, equal_nan=True):
            message = f"lines {lines[label]} and {line} disagree about {name!r} in {image}."
            raise FornoError(f"{path}: {message}")
        lines[label] = line
    if (listed := format_truncated_list(unmatched, 5)) and not changes:
        raise FornoError(f"{path} corrects none of this dataset's labels: {listed}.")
    if listed:
        notes.append(f"Ignored corrections to labels that the dataset lacks: {listed}.")
    if not changes:
        notes.append(f"The 'correction' column of {path} is empty. No other column is applied.")
    return expand_class_corrections(changes, dataset.files, dataset.attributes, dataset.labels)


def _parse_table(path: Path, data: bytes) -> Table:
    def is_header(row: list[str], below: list[list[str]]) -> bool:
        return {"attribute", "correction"} <= set(map(normalize_name, row))

    table = parse_tables(path, data, is_header, lambda row, below: True)[0]
    if not {_get_key(table), "attribute", "correction"} <= set(table.columns):
        raise FornoError(
            f"{path} is not a table of corrections. It needs the columns source (or file_name), "
            "attribute and correction, as `forno audit` writes them."
        )
    for cell in filter(str.isdecimal, set(table.get_column("version"))):
        check_version(path, int(cell), VERSION)
    return table


def _get_key(table: Table) -> str:
    return "source" if "source" in table.columns else "file_name"


def _iterate_corrections(table: Table) -> Iterator[tuple[int, str, str, float]]:
    """Yield the line, image, attribute name and value of each row that has a correction."""
    images, names, texts = map(table.get_column, (_get_key(table), "attribute", "correction"))
    # Cached, because thousands of rows share a few names and values.
    parse = cache(partial(_parse_correction, marks=cells.find_decimal_marks(texts)))
    normalize = cache(normalize_name)
    for (line, _), image, name, cell in zip(table.rows, images, names, texts, strict=True):
        if cell:
            try:
                yield line, image.removeprefix("./"), normalize(name.removeprefix("'")), parse(cell)
            except ValueError as error:
                raise table.make_cell_error(line, "correction", error) from error


def _parse_correction(cell: str, marks: set[str]) -> float:
    if cell.lower() in cells.TICK_MARKS:
        raise ValueError(f"{cell!r} could mean yes, right or wrong. Write yes, no or unknown.")
    return math.nan if cells.is_unknown(cell) else cells.parse_value(cell, marks)


def _find_value_error(attribute: Attribute, value: float) -> str | None:
    if attribute.is_binary and value not in (0, 1) and not math.isnan(value):
        return f"{attribute.name!r} is yes (1), no (0) or unknown, not {value:g}."
    return f"{value:g} is too large." if abs(value) > cells.MAX_LABEL_VALUE else None
