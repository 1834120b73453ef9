"""Tables that a spreadsheet opens as text and Forno reads back unchanged."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from forno.errors import FornoError
from forno.storage.atomic import atomic_write, check_overwrite

_FORMULA_PREFIXES = tuple("=+-@\t\r")  # a spreadsheet evaluates cells that start with these


def write_table(path: Path, columns: Mapping[str, Iterable[str]], encoding: str = "utf-8") -> None:
    """Write columns of cells, by name, as CSV."""
    with (
        atomic_write(path) as partial,
        partial.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(format_name_cell, columns))
        writer.writerows(zip(*columns.values(), strict=True))


def check_table_path(path: Path, overwrite: bool, protected: Iterable[Path] = ()) -> None:
    """Reject an invalid output path before the table is computed."""
    if path.is_dir():
        raise FornoError(f"{path} is a directory. Give --out a file name, such as labels.csv.")
    if path.suffix.lower() not in (".csv", ".txt", ""):
        raise FornoError(f"The table is written as CSV, so name it {path.with_suffix('.csv')}.")
    if path.resolve() in (other.resolve() for other in protected):
        raise FornoError(f"{path} is an input and is never changed. Choose another name for --out.")
    check_overwrite([path], overwrite)


def format_name_cell(name: str) -> str:
    return f"'{name}" if name.startswith((*_FORMULA_PREFIXES, "'")) else name


def format_path_cell(path: str) -> str:
    return f"./{path}" if path.startswith((*_FORMULA_PREFIXES, " ", "`")) else path


def format_number_cell(value: float | np.floating) -> str:
    if np.isnan(value):
        return ""
    positional = np.format_float_positional(value or 0.0, trim="-")  # `or` turns -0 into 0
    return positional if len(positional) <= 24 else np.format_float_scientific(value, trim="-")
