"""Joining the rows of label tables to images."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from forno.data.formats import FILE_COLUMN_NAME
from forno.data.matching import ImageIndex, has_image_suffix
from forno.data.summary import format_truncated_list
from forno.data.tables import Table
from forno.errors import FornoError

_PREPARED_FILE = re.compile(r"images/\d{6}\.png")
_DATASET_KEYS = ("source", "file_name")
_GENERIC_NAMES = ("id", "name", "source")


class NoMatchError(FornoError):
    """A table that names none of the images."""


class Record(NamedTuple):
    """A table row and the index of the image that it names."""

    table: Table
    line: int
    cells: list[str]
    image_index: int


def is_dataset_table(table: Table) -> bool:
    """Return whether `table` is from a prepared dataset: it names numbered files and sources."""
    has_columns = set(_DATASET_KEYS) <= set(table.columns)
    return has_columns and any(map(_PREPARED_FILE.fullmatch, table.get_column("file_name")))


def find_file_column(
    table: Table, index: ImageIndex, declared: str | None, excluded: Collection[str], example: str
) -> str:
    """Return the column that names the images. `example` is an image path for error messages."""
    if not any(any(row) for _, row in table.rows):
        raise NoMatchError(f"{table.name} has a header but no rows.")
    for name in table.header:
        is_image = index.find(name) and not FILE_COLUMN_NAME.fullmatch(name.lower())
        if has_image_suffix(name) or (is_image and name == table.header[0]):
            raise FornoError(
                f"{table.name} has no header: {name!r} is an image. Add a first line such as "
                "file_name,label."
            )
    if declared is not None and declared not in table.columns:
        listed = ", ".join(table.columns)
        raise FornoError(f"--file-column: {table.name} has no {declared!r}. Columns: {listed}.")
    if declared is None and is_dataset_table(table):
        # Exact matches only: a guess would take images/000001.png for the image 1.jpg.
        counts = {n: sum(map(bool, map(index.find, table.get_column(n)))) for n in _DATASET_KEYS}
        declared = max(counts, key=counts.__getitem__)
    eligible = [name for name in table.columns if name not in excluded] or table.columns
    names = eligible if declared is None else [declared]
    texts = {name: set(table.get_column(name)) - {""} for name in names}
    # Integers match numbered images by coincidence, so they never beat a column of file names.
    paths = [n for n in names if 2 * sum(map(has_image_suffix, texts[n])) > len(texts[n])]
    integers = [name for name in names if all(map(str.isdecimal, texts[name]))]

    def count_images(name: str) -> int:
        return len({i for text in texts[name] for i in index.find(text) or index.guess(text)})

    counts = {name: count_images(name) for name in paths}
    if 2 * max(counts.values(), default=0) <= len(table.rows):
        counts |= {n: count_images(n) for n in names if not (paths and n in (*paths, *integers))}
    if not any(counts.values()):
        name = next(iter([*paths, *filter(FILE_COLUMN_NAME.fullmatch, names), *names]))
        raise NoMatchError(
            f"{table.name} names none of the images, such as {example!r}: column {name!r} has "
            f"{next(filter(None, table.get_column(name)), '')!r}. "
            "Choose a column with --file-column."
        )
    candidates = [name for name in counts if 2 * counts[name] > max(counts.values())]
    key_names = [name for name in counts if counts[name] and FILE_COLUMN_NAME.fullmatch(name)]
    specific_names = [name for name in key_names if name not in _GENERIC_NAMES]
    if not set(candidates) - set(integers):  # a label column of integers may match the most
        candidates = specific_names or [n for n in counts if n in (*candidates, *key_names)]
    for preferred in (paths, ["file_name"], specific_names):
        candidates = [name for name in candidates if name in preferred] or candidates
    first, *others = candidates
    for other in others:
        if index.match(table.get_column(first)) != index.match(table.get_column(other)):
            raise FornoError(
                f"{table.name}: columns {first!r} and {other!r} both name images, and disagree. "
                "Choose one with --file-column NAME."
            )
    is_row_index = declared is None and first in integers and "0" in texts[first]
    if is_row_index and not index.find("0") and index.find(str(len(texts[first]))):
        raise FornoError(
            f"{table.name}: column {first!r} counts from 0, but no image is numbered 0, so every "
            f"label may be off by one. Add a file_name column, or pass --file-column {first!r}."
        )
    return first


def match_rows(
    table: Table, file_column: str, index: ImageIndex, images: Sequence[str], notes: list[str]
) -> list[Record]:
    """Return the rows that name an image, and add the others to `notes`."""
    key = table.columns.index(file_column)
    rows = [(line, row) for line, row in table.rows if any(row)]
    records, unmatched = [], []
    for (line, row), matches in zip(rows, index.match([row[key] for _, row in rows]), strict=True):
        if len(matches) > 1:
            options = " or ".join(images[match] for match in matches[:2])
            message = f"{row[key]!r} could be {options}. Give its path."
            raise table.make_cell_error(line, file_column, message)
        if matches:
            records.append(Record(table, line, row, matches[0]))
        else:
            unmatched.append(f"{row[key]!r} (line {line})")
    if listed := format_truncated_list(unmatched, 5):
        notes.append(f"Ignored rows of {table.name} that name no image: {listed}.")
    return records
