"""Parsing a dataset's `metadata.csv`, whose columns need no inference."""

import math
from dataclasses import replace
from pathlib import Path

from forno.attributes import normalize_name
from forno.data import cells
from forno.data.tables import Table, parse_text
from forno.errors import FornoError


def read_metadata(path: Path) -> Table:
    directory, hint = path.parent, format_prepare_hint(path.parent)
    if not directory.exists():
        raise FornoError(f"There is no dataset at {directory}.")
    if not path.is_file():
        raise FornoError(f"{directory} is not a dataset: no {path.name}. {hint}")
    try:  # not `read_bytes`: the size limit does not apply to what Forno wrote
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise FornoError(f"{path} is not UTF-8 text. Save it as UTF-8 CSV.") from error
    table = parse_text(str(path), text, lambda row, below: "file_name" in map(normalize_name, row))
    if table is None:
        raise FornoError(f"{path} has no file_name column. {hint}")
    if not (rows := [(line, row) for line, row in table.rows if any(row)]):
        raise FornoError(f"{path} lists no images.")
    return replace(table, rows=rows)


def read_values(table: Table, name: str, kind: str | None) -> list[float]:
    texts = table.get_column(name)
    marks, values = cells.find_decimal_marks(texts), {"": math.nan}
    for cell in filter(None, dict.fromkeys(texts)):
        try:
            values[cell] = cells.parse_value(cell, marks)
            if kind == "flag" and not 0 <= values[cell] <= 1:
                raise ValueError(f"{cell!r} is not yes, no or a value from 0 to 1.")
        except ValueError as error:
            line = table.rows[texts.index(cell)][0]
            hint = "" if kind else " " + format_prepare_hint(Path(table.name).parent)
            raise table.make_cell_error(line, name, f"{error}{hint}") from error
    return [values[cell] for cell in texts]


def format_prepare_hint(directory: Path) -> str:
    return f"Create a dataset with `forno prepare {directory} --out DATASET`."
