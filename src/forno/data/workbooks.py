"""Reading the cells of xlsx workbooks."""

import io
import re
import zipfile
from typing import Any

from forno.data.cells import format_value
from forno.errors import FornoError

MAX_WORKBOOK_BYTES = 512 << 20  # uncompressed
_MERGED_RANGE = re.compile(rb"<(?:\w+:)?mergeCell\s+ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")


def read_sheets(name: str, data: bytes) -> dict[str, list[tuple[int, list[str]]]]:
    """Return the numbered rows of each visible sheet, by sheet name."""
    from openpyxl import load_workbook

    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise FornoError(f"{name} unpacks to over the {MAX_WORKBOOK_BYTES >> 20} MB limit.")
        # Read twice: a formula that was never calculated would be read as an empty cell.
        books = [load_workbook(io.BytesIO(data), read_only=True, data_only=v) for v in (1, 0)]
        sheets = {}
        for values, formulas in zip(*(book.worksheets for book in books), strict=True):
            if values.sheet_state != "visible":
                continue
            values.reset_dimensions()  # some programs write incorrect dimensions
            formulas.reset_dimensions()
            rows = [
                [_format_cell(*pair) for pair in zip(*cells, strict=True)] or [""]
                for cells in zip(values.rows, formulas.values, strict=True)
            ]
            while rows and not any(rows[-1]):
                rows.pop()
            # In read-only mode, which bounds memory, openpyxl does not expose merged ranges.
            _fill_merged_cells(rows, archive.read(values._worksheet_path))
            sheets[values.title] = list(enumerate(rows, 1))
    except FornoError:
        raise
    except Exception as error:  # openpyxl has no single exception type for a corrupt file
        message = f"{name} cannot be read as an xlsx workbook ({error}). Save it as xlsx or CSV."
        raise FornoError(message) from error
    return sheets


def _format_cell(cell: Any, formula: object) -> str:
    if cell.value is None and formula is not None and cell.data_type != "str":
        raise ValueError(f"the formula in {cell.coordinate} has never been calculated")
    return "" if cell.value is None else format_value(cell.value)


def _fill_merged_cells(rows: list[list[str]], sheet_xml: bytes) -> None:
    """Copy the value of each merged range to its cells. A range from column A is a title."""
    from openpyxl.utils import range_boundaries

    width = max(map(len, rows), default=0)
    for reference in _MERGED_RANGE.findall(sheet_xml):
        left, top, right, bottom = range_boundaries(reference.decode())
        right = 1 if left == 1 else min(right, width)
        if top <= len(rows) and left <= len(rows[top - 1]):
            value = rows[top - 1][left - 1]
            for row in rows[top - 1 : bottom]:
                row += [""] * (right - len(row))
                row[left - 1 : right] = [value] * (right - left + 1)
