"""Parsing one cell as a boolean, a number or a list."""

import json
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from forno.attributes import normalize_name

CHECK_MARKS = frozenset("✓✔☑☒✅√○◯〇")
X_MARKS = frozenset("x×")  # true on their own, false beside `CHECK_MARKS`
CROSS_MARKS = frozenset("✗✘✕✖❌❎")
TICK_MARKS = CHECK_MARKS | X_MARKS | {"✔\ufe0f"}
_TRUE = (*TICK_MARKS, "yes", "y", "true", "ja", "wahr", "oui", "vrai", "sí", "sì")
_FALSE = (*CROSS_MARKS, "no", "n", "false", "nein", "falsch", "non", "faux", "☐")
_BOOLEANS = dict.fromkeys(_TRUE, 1.0) | dict.fromkeys(_FALSE, 0.0)
NULL = "null"
_UNKNOWN = frozenset({NULL, "n/a", "#n/a", "n.a.", "na", "<na>", "nan", "\\n", "?", "unknown"})
MAX_LABEL_VALUE = 3e38  # labels are float32

_NUMBERS = {
    decimal: re.compile(
        rf"[+-]?(([1-9]\d{{0,2}}([{group} '’]\d{{3}})+|\d+)([{decimal}]\d*)?|[{decimal}]\d+)"
        r"(e[+-]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}
_QUANTITY = re.compile(r"([$€£¥₹]?) ?([+-]?[.,]?\d[\d.,'’ ]*?(?:e[+-]?\d+)?) ?([$€£¥₹%°]|[a-z]*)")


class TypedNumber(str):
    """The text of a numeric xlsx or JSON value, to which no decimal mark inference applies."""

    __slots__ = ()


def format_value(value: object) -> str:
    """Return the cell for a value of a typed format."""
    if value is None:
        return NULL
    if isinstance(value, float):
        return TypedNumber(int(value) if value.is_integer() else value)
    return json.dumps(value) if isinstance(value, list | dict) else str(value).strip()


def parse_boolean(cell: str) -> float | None:
    """Return 1 or 0 for a boolean word or mark, and None for anything else."""
    return _BOOLEANS.get(cell.lower())


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number, with or without a unit."""
    return bool(parse_readings(cell))


def is_value(cell: str) -> bool:
    return parse_boolean(cell) is not None or is_number(cell)


def is_unknown(cell: str) -> bool:
    return cell.lower() in _UNKNOWN


def get_unit(cell: str) -> str:
    """Return the text around a number: "$" for "$9.50"."""
    return _split_quantity(cell)[1]


@lru_cache(1 << 17, typed=True)  # inference and decoding each parse every cell
def parse_readings(cell: str) -> dict[str, float]:
    """Return the value of `cell` under each decimal mark that makes it a number."""
    digits, unit = _split_quantity(cell)
    divisor = 100 if unit == "%" else 1
    return {
        mark: float(re.sub(rf"[^\de+{mark}-]", "", digits).replace(",", ".")) / divisor
        for mark in ("." if isinstance(cell, TypedNumber) else ".,")
        if _NUMBERS[mark].fullmatch(digits)
    }


def find_decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the decimal marks that the text cells use unambiguously."""
    readings = map(parse_readings, {cell for cell in cells if not isinstance(cell, TypedNumber)})
    return {mark for values in readings if len(values) == 1 for mark in values}


def parse_number(cell: str, marks: set[str]) -> float:
    """Parse `cell`. The decimal `marks` of its column resolve "1,234"."""
    readings = parse_readings(cell)
    if not readings:
        raise ValueError(f"{cell!r} is not a number, yes or no. Correct it or leave it empty.")
    if len(set(readings.values())) == 1:
        value = min(readings.values())
    elif len(marks) == 1:
        value = readings[min(marks)]
    elif "." in cell:
        value = readings["."]
    else:
        raise ValueError(f"{cell!r} could be {readings['.']:g} or {readings[',']:g}.")
    if abs(value) > MAX_LABEL_VALUE:
        raise ValueError(f"{cell!r} is too large.")
    return value


def parse_value(cell: str, marks: set[str]) -> float:
    """Parse a boolean as 1 or 0, and anything else as a number."""
    return _BOOLEANS[cell.lower()] if cell.lower() in _BOOLEANS else parse_number(cell, marks)


def split_list(cell: str) -> list[str]:
    """Return the items of "a, b", "a|b", "['a', 'b']" or a JSON value."""
    if cell.startswith(("[", "{")):
        with suppress(RecursionError, ValueError):
            return _flatten_json(json.loads(cell))
    text = unicodedata.normalize("NFKC", cell).replace('"', "")
    if text.startswith("["):  # NumPy prints arrays without commas
        text = re.sub(r"(?<=[\d.']) +(?=[-\d'])", ",", text)
    if text[:1] + text[-1:] in ("()", "{}"):
        text = text[1:-1]
    return [item for part in re.split(r"[,;|\n、]", text) if (item := part.strip("[]' "))]


def normalize_class_name(text: str) -> str:
    """Apply `normalize_name`, but keep "A-" distinct from "A"."""
    return normalize_name(re.sub(r"(?<=\w)-$", "_minus", text))


def format_class_name(text: str) -> str:
    """Return the canonical name of a class or tag. "2.0" is `2`, and "none" is empty."""
    text = unicodedata.normalize("NFKC", text)
    name = normalize_class_name(re.sub(r"^(\d+)\.0*$", r"\1", text).rstrip("."))
    return "" if name == "none" else f"minus_{name}" if re.match(r"-\d", text) else name


def _flatten_json(value: object) -> list[str]:
    if isinstance(value, dict):  # a Label Studio result: the labels, without their geometry
        return _flatten_json([v for k, v in value.items() if k.endswith(("choices", "labels"))])
    if isinstance(value, list):
        return [item for element in value for item in _flatten_json(element)]
    return [format_value(value)]


def _split_quantity(cell: str) -> tuple[str, str]:
    """Return the digits and the unit of a cell."""
    match = _QUANTITY.fullmatch(unicodedata.normalize("NFKC", cell[:64]).lower().replace("−", "-"))
    return (match[2], match[1] + match[3]) if match and len(cell) <= 64 else ("", "")
