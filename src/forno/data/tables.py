"""Parsing delimited text and workbooks into a header and rows of cells."""

import csv
import io
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from pathlib import Path

from forno.attributes import normalize_name
from forno.data.workbooks import read_sheets
from forno.errors import FornoError

MAX_BYTES = 64 << 20
_HEADER_SEARCH_ROWS = 50
_DELIMITERS = "\t;,|"  # a tie goes to the first, so a one-column table keeps its commas

File = Path | zipfile.Path
Row = tuple[int, list[str]]  # a line number and that line's cells
HeaderTest = Callable[[list[str], list[list[str]]], bool]  # given a row and some rows below it


@dataclass(frozen=True)
class Table:
    """Canonical column names, and rows with a cell for each. A blank line has no cells."""

    name: str
    columns: list[str]
    rows: list[Row]
    delimiter: str = ""  # empty for a typed format
    header: Sequence[str] = ()  # `columns` as written
    sheet: str = ""

    def get_column(self, name: str) -> list[str]:
        """Return the cells under `name`, which are empty if there is no such column."""
        if name not in self.columns:
            return [""] * len(self.rows)
        index = self.columns.index(name)
        return [row[index] if row else "" for _, row in self.rows]

    def make_cell_error(self, line: int, column: str, message: object) -> FornoError:
        """Return an error that points at one cell."""
        return FornoError(f"{self.name}, line {line}, column {column!r}: {message}")


def parse_tables(file: File, data: bytes, *tests: HeaderTest) -> list[Table]:
    """Return the table of a text file, or of each visible sheet that has a header.

    The first of `tests` that finds a header decides.
    """
    if data.startswith(b"PK\x03\x04"):
        sheets = read_sheets(str(file), data)
        for test in tests:
            tables = [
                replace(_build_table(f"{file}, sheet {sheet!r}", rows[start:]), sheet=sheet)
                for sheet, rows in sheets.items()
                if (start := _find_header(rows[:_HEADER_SEARCH_ROWS], test)) is not None
            ]
            if tables:
                return tables
    elif table := parse_text(str(file), decode_text(file, data), *tests):
        return [table]
    raise FornoError(f"{file} has no header row that names its columns, or is empty.")


def parse_text(name: str, text: str, *tests: HeaderTest) -> Table | None:
    """Split text into a table, or return None if none of `tests` finds its header."""
    for test, delimiters in product(tests, (_DELIMITERS, " ")):
        if layout := _find_layout(text, test, delimiters):
            start, delimiter = layout
            try:
                rows = list(_split_rows(text, delimiter, strict=True))[start:]
            except csv.Error as error:
                raise FornoError(f"{name}, {error}. Check its quotation marks.") from error
            rows = _align_rows(name, rows) if delimiter == " " else rows
            return _build_table(name, rows, delimiter)
    return None


def read_bytes(file: File) -> bytes:
    """Return the content of a label file, within the size limit."""
    if not file.exists() or file.is_dir():
        raise FornoError(f"There is no table at {file}.")
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except Exception as error:  # each compression method has its own errors
        if isinstance(file, Path):
            raise
        raise FornoError(f"{file} cannot be read: {format_read_error(error)}.") from error
    if len(data) > MAX_BYTES:
        raise FornoError(f"{file} is larger than the limit for tables, {MAX_BYTES >> 20} MB.")
    return data


def format_read_error(error: Exception) -> str:
    """Return why reading a file or an archive member failed."""
    if "encrypted" in str(error):
        return "it needs a password"
    return getattr(error, "strerror", None) or f"it cannot be unpacked ({error})"


def decode_text(file: File, data: bytes) -> str:
    from bs4 import UnicodeDammit

    # A fixed order, after any byte-order mark: statistical detectors misread short UTF-8 files.
    text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup if data else ""
    if text is None or "\0" in text:
        raise FornoError(f"{file} is not a table that Forno reads. Save it as UTF-8 CSV or xlsx.")
    return text


def _split_rows(text: str, delimiter: str, *, strict: bool) -> Iterator[Row]:
    lines = ("" if line.startswith("```") else line for line in io.StringIO(text, newline=None))
    if delimiter == " ":
        yield from enumerate((line.split() for line in lines), 1)
        return
    # Spaces at the end of a line are padding, so a line of spaces is a blank line.
    trimmed = (line.rstrip(" \n") + "\n" for line in lines)
    reader = csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise csv.Error(f"line {line}: {error}") from error


def _find_layout(text: str, test: HeaderTest, delimiters: str) -> tuple[int, str] | None:
    """Return the header's row index, and the delimiter that splits it into the most names."""
    layouts = []
    for rank, delimiter in enumerate(delimiters):
        rows = _split_rows(text[: 1 << 20], delimiter, strict=False)
        head = list(islice(rows, _HEADER_SEARCH_ROWS))
        if (start := _find_header(head, test)) is not None:
            line, cells = head[start]
            layouts.append((line, -len(cells), rank, start, delimiter))
    return min(layouts)[3:] if layouts else None


def _find_header(head: Sequence[Row], test: HeaderTest) -> int | None:
    grid = [cells for _, cells in head]
    return next((i for i, row in enumerate(grid) if any(row) and test(row, grid[i + 1 :])), None)


def _align_rows(name: str, rows: list[Row]) -> list[Row]:
    """Check space-separated rows, where a missing cell would shift the others."""
    (header_line, header), *body = rows
    if all(len(cells) in (0, len(header) + 1) for _, cells in body):
        header = ["", *header]  # CelebA's lists do not name their first column
    for line, cells in body:
        if cells and len(cells) != len(header):
            raise FornoError(f"{name}, line {line}: {len(cells)} cells, not {len(header)}.")
    return [(header_line, header), *body]


def _build_table(name: str, rows: list[Row], delimiter: str = "") -> Table:
    (header_line, header), *body = rows
    names = [normalize_name(cell.removeprefix("'")) for cell in header]
    for column, count in Counter(names).items():
        if column and count > 1:
            raise FornoError(
                f"{name}, line {header_line}: {count} columns are named {column!r}. "
                "The table needs a header row of distinct names."
            )
    kept_indices = [i for i, column in enumerate(names) if column or i == 0]  # 0: a row index
    unnamed_indices = [i for i, column in enumerate(names) if not column and i]
    for line, cells in body:
        if cells:
            cells += [""] * (len(names) - len(cells))
            extra_cells = [cells[i] for i in unnamed_indices] + cells[len(names) :]
            if extra_cell := next(filter(None, extra_cells), ""):
                raise FornoError(
                    f"{name}, line {line}: {extra_cell!r} is under no name in the header (line "
                    f"{header_line}). Name its column, or quote cells that hold the separator."
                )
            cells[:] = [cells[i] for i in kept_indices]
    header = [header[i] for i in kept_indices]
    return Table(name, [names[i] for i in kept_indices], body, delimiter, header)
