"""Recognizing numbers that are not quantities: dates, identifiers, class ids and null codes."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

_PLAIN_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_SERIAL_DATE_RANGE = (32874, 54789)  # the years 1990 to 2049, as spreadsheets count days
_YEAR_RANGE = (1500, 2100)
_MIN_CLASS_ROWS = 12  # fewer small integers are no evidence of classes
_NULL_CODES = (-9999, -999, -99, -1, 999, 9999, 99999)


class Ambiguity(NamedTuple):
    cell: str
    reading: str  # the alternative to a quantity
    kinds: tuple[str, ...]  # those that select the alternative


def find_null_code(counts: Counter[str]) -> str | None:
    """Return a cell such as -999 that lies far outside the other values of its column."""
    values = _parse_plain_numbers(counts)
    for cell, value in values.items():
        if value in _NULL_CODES and len(others := set(values.values()) - {value}) > 2:
            is_below = value < 0 and (min(others) > 1 or value < min(10 * min(others), -1))
            if is_below or value > 5 * max(map(abs, others)):
                return cell
    return None


def find_ambiguity(counts: Counter[str]) -> Ambiguity | None:
    """Return what else the numbers could be. `counts` has the cells in row order."""
    cells = _parse_plain_numbers(counts)
    if len(cells) < max(2, len(counts)):
        return None
    first, values = next(iter(cells)), np.array(list(cells.values()))
    low, high, row_count = values.min(), values.max(), counts.total()
    if _SERIAL_DATE_RANGE[0] <= low and high <= _SERIAL_DATE_RANGE[1]:
        return Ambiguity(first, "a spreadsheet's serial date", ("ignore",))
    if (values % 1).any() or not all(re.fullmatch(r"\d+(\.0)?", cell) for cell in cells):
        return None
    is_dense = high - low < 1.5 * len(values)
    if is_dense and low <= 1 and row_count >= max(_MIN_CLASS_ROWS, 3 * len(values)):
        return Ambiguity(first, "a class id", ("category", "ignore"))
    steps = np.diff(values)
    is_sorted = (steps > 0).all() or (steps < 0).all()
    is_year = _YEAR_RANGE[0] <= low and high <= _YEAR_RANGE[1]
    is_identifier = (
        any(re.match(r"0\d", cell) for cell in cells)  # zero-padded
        or (low >= 10_000 and high < 10 * low and (values % 10 != 0).mean() > 0.5)  # a long code
        or (is_dense and low >= 1000 and not is_year)  # serial numbers, with or without repeats
        or (row_count == len(values) >= 8 and (is_sorted or high - low + 1 == row_count))
    )
    return Ambiguity(first, "an identifier", ("ignore", "category")) if is_identifier else None


def _parse_plain_numbers(counts: Counter[str]) -> dict[str, float]:
    return {cell: float(cell.replace(",", ".")) for cell in filter(_PLAIN_NUMBER.fullmatch, counts)}
