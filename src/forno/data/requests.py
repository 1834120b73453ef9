"""Request tables: one image to generate per row."""

import difflib
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from forno.attributes import Attribute, find_attribute_index, get_aliases, normalize_name
from forno.data import cells, schema
from forno.data.columns import parse_numbers
from forno.data.dataset import RESERVED_COLUMNS
from forno.data.formats import read_tables
from forno.data.regions import RegionalAmount, find_region_name, parse_region, replace_amount
from forno.data.request_text import parse_request_text
from forno.data.schema import CellError, Column, ColumnKinds
from forno.data.splitting import IS_TEST_SPLIT
from forno.data.tables import Row, Table
from forno.errors import FornoError

_REQUEST_COLUMNS = ("request", "prompt", "with")  # never ignored as free text
_NEGATION = re.compile(
    r"(^|_)(without|w/o|no|not|exclu\w+|remov\w+|omit\w*|avoid\w*|absent|negatives?|minus|except"
    r"|hold|skip|drop|unwanted|dislikes?|allerg\w+|ohne|sans|sin|senza)(_|$)"
)


def read_requests(
    path: Path | str,
    attributes: Sequence[Attribute],
    *,
    columns: ColumnKinds = None,
    report: Callable[[str], object] | None = None,
) -> list[dict[str, float]]:
    """Return each row's values by attribute name, omitting empty cells.

    `columns` declares the kinds of columns by name. `report` receives the schema that was used.
    """
    known = {attribute.name: attribute for attribute in attributes}
    categories, aliases = {a.category for a in attributes}, get_aliases(attributes)

    def has_attribute_names(row: list[str], below: list[list[str]]) -> bool:
        # A name with no value under it may be an item in a list of tags.
        indices = [i for i, cell in enumerate(row) if normalize_name(cell) in aliases]
        texts = (other[i] for other in below for i in indices if i < len(other))
        has_values = any(cells.is_value(text) or find_region_name(text) for text in texts)
        return has_values or (len(row) > 1 and not categories.isdisjoint(map(normalize_name, row)))

    tables = read_tables(Path(path), has_attribute_names, lambda row, below: True)
    names = {name: 0 for table in tables for name in table.columns}
    kinds = schema.parse_kinds(columns, names, (*schema.KINDS, "without"))
    requests = []
    for table in tables:
        table_requests, used_kinds = _read_table(table, known, kinds, Path(path).parent)
        clamped_count = _clamp_test_rows(table, table_requests, known)
        requests += table_requests
        if report:
            report(f"Schema of {table.name}: {', '.join(used_kinds)}.")
        if report and clamped_count:
            report(f"Clamped {clamped_count:,} values of test rows to the model's training range.")
    return requests


def _clamp_test_rows(
    table: Table, requests: list[dict[str, float]], known: dict[str, Attribute]
) -> int:
    """Clamp the numbers of held-out rows, which a model's range omits. Return their count."""
    splits, clamped_count = replace(table, rows=_select_rows(table)).get_column("split"), 0
    for split, request in zip(splits, requests, strict=True):
        for name, value in request.items() if IS_TEST_SPLIT.get(split.lower()) else ():
            request[name] = value if known[name].is_binary else known[name].clamp(value)
            clamped_count += request[name] != value
    return clamped_count


def _read_table(
    table: Table, known: dict[str, Attribute], kinds: dict[str, str], directory: Path
) -> tuple[list[dict[str, float]], list[str]]:
    rows = _select_rows(table)
    if not rows:
        raise FornoError(f"{table.name} has a header but no rows. Each row requests one image.")
    requests: list[dict[str, float]] = [{} for _ in rows]
    used_kinds = {}
    for index, name in enumerate(table.columns):
        texts = [row[index] if row else "" for _, row in rows]
        column = Column(name, texts, [table.delimiter] * len(rows))
        try:
            used_kinds[name] = kind = kinds.get(name) or _infer_kind(column, known, table)
            if kind == "ignore":
                continue
            read = _read_lists if kind in ("category", "tags", "without") else _read_values
            updates = read(column, kind, known, directory)
            for (line, _), request, update in zip(rows, requests, updates, strict=True):
                for attribute, value in update.items():
                    if request.setdefault(attribute, value) != value:
                        message = f"another column gives {attribute!r} a different value."
                        raise table.make_cell_error(line, name, message)
        except CellError as error:
            raise table.make_cell_error(rows[error.row_index][0], name, error) from error
    if known and set(used_kinds.values()) <= {"ignore"}:
        raise FornoError(
            f"{table.name} has no usable column among {', '.join(table.columns)}. Name a column "
            f"after an attribute ({', '.join(known)}), or pass --column NAME=tags."
        )
    return requests, [f"{name}={kind}" for name, kind in used_kinds.items() if name]


def _select_rows(table: Table) -> list[Row]:
    """Keep the empty rows that request a default image, and drop those that are only layout."""
    rows = list(table.rows)
    while rows and not rows[-1][1]:
        rows.pop()
    if len(table.columns) > 1:  # with one column, a blank line is how an empty cell is saved
        rows = [(line, row) for line, row in rows if row]
    end = max((i + 1 for i, (_, row) in enumerate(rows) if any(row)), default=len(rows))
    return rows[:end] if len(rows) - end > 1 else rows  # spreadsheets leave runs of ",,,"


def _infer_kind(column: Column, known: dict[str, Attribute], table: Table) -> str:
    name = column.name
    has_values = any(cell in column.booleans or cells.is_number(cell) for cell in column.counts)
    has_regions = any(map(find_region_name, column.counts))
    is_reserved = name in RESERVED_COLUMNS or any(a.category == name for a in known.values())
    if (has_values or has_regions) and not is_reserved:
        name = get_aliases(list(known.values())).get(name, name)
    if name in known and (
        has_regions or has_values or not any(_split_names(c, "", known) for c in column.counts)
    ):
        return "binary" if known[name].is_binary else "number"
    if any(attribute.category == name for attribute in known.values()):
        return "category"
    is_misspelt = not has_values and difflib.get_close_matches(name, known, cutoff=0.85)
    is_request = _split_names(name, "", known) or _is_request_text(name, known)
    if name and (is_request or cells.is_value(name) or is_misspelt):
        raise FornoError(
            f"{table.name} has no header: {name!r} looks like a request. Add a first line such as "
            f"`with`, or pass --column {name}=tags if it is one."
        )
    if name in _REQUEST_COLUMNS and not has_values:
        return "tags"
    if not name or name in RESERVED_COLUMNS or schema.find_ignore_reason(column):
        return "ignore"
    if has_values and not all(_split_names(cell, name, known) for cell in column.counts):
        return "number"  # a misspelt attribute, which `_read_values` reports
    return "without" if _NEGATION.search(name) else "tags"


def _is_request_text(text: str, known: dict[str, Attribute]) -> bool:
    with suppress(FornoError):
        return bool(parse_request_text(text, [*known.values()]))
    return False


def _split_names(cell: str, column_name: str, known: dict[str, Attribute]) -> list[str] | None:
    """Return the attributes that `cell` lists, or None if any is unknown."""
    prefixes = [f"{column_name}_", "", *["class_"] * bool(schema.CLASS_NAME.fullmatch(column_name))]
    for items in ([cell], cells.split_list(cell), re.split(r"\s+and\s+|[\s,/+&]+", cell)):
        names = [
            next((prefix + name for prefix in prefixes if prefix + name in known), "")
            for name in filter(None, map(cells.format_class_name, items))
        ]
        if all(names):
            return names
    return None


def _parse_cell(cell: str, attributes: list[Attribute], directory: Path) -> list[tuple[str, float]]:
    """Parse a request in words, or a list in which some items are NAME:MASK_FILE."""
    items, words = [], []
    for item in re.split("[,;|\n]", cell):
        name, _, text = item.partition(":")
        if isinstance(path := parse_region(text, directory), Path):
            items.append(
                (attributes[find_attribute_index(name, attributes)].name, RegionalAmount(path))
            )
        else:
            words.append(item)
    return items + parse_request_text(",".join(words), attributes)


def _read_lists(
    column: Column, kind: str, known: dict[str, Attribute], directory: Path
) -> list[dict[str, float]]:
    if kind == "category" and any(a.category == column.name for a in known.values()):
        known = {a.name: a for a in known.values() if a.category == column.name}
    updates: dict[str, dict[str, float]] = {}
    for cell in column.counts:
        try:
            names = _split_names(cell, column.name, known)
            items = [(name, 1.0) for name in names or ()]
            items = _parse_cell(cell, [*known.values()], directory) if names is None else items
        except FornoError as error:
            raise CellError(column, cell, error, "ignore") from error
        updates[cell] = {}
        for name, value in items:
            if not known[name].is_binary and (names or kind == "without"):
                raise CellError(column, cell, f"{name!r} is a number. Give it a column of its own.")
            value = replace_amount(value, 0.0) if kind == "without" else value
            if updates[cell].setdefault(name, value) != value:
                raise CellError(column, cell, f"{name} is given twice, with different values.")
    return [updates.get(cell, {}) for cell in column.cells]


def _read_values(
    column: Column, kind: str, known: dict[str, Attribute], directory: Path
) -> list[dict[str, float]]:
    attributes = list(known.values())
    try:
        attribute = attributes[find_attribute_index(column.name, attributes)]
    except FornoError as error:
        raise CellError(column, column.cells[0], error, "ignore") from error
    name, is_binary, texts = attribute.name, attribute.is_binary, column.cells
    regions = {t: RegionalAmount(t) for t in column.counts if is_binary and find_region_name(t)}
    column = replace(column, cells=["" if text in regions else text for text in texts])
    # A binary value is at most 1, so "1.000" cannot be a thousand.
    is_plain = is_binary and kind not in schema.DECIMAL_KINDS and "," not in "".join(column.counts)
    values = parse_numbers(column, "decimal-point" if is_plain else kind)
    for cell, value in dict(zip(column.cells, values.tolist(), strict=True)).items():
        if not is_binary and cell in column.booleans:
            raise CellError(column, cell, f"{cell!r} is not a number.")
        if cells.get_unit(cell).isalpha():  # a model stores no units to convert to
            raise CellError(column, cell, f"write {cell!r} as a plain number.")
        if is_binary and value != -1 and (value < 0 or value > 1):
            raise CellError(column, cell, f"{cell!r} is not yes, no or a value from 0 to 1.")
    values = np.maximum(values, 0) if is_binary else values
    amounts = [regions.get(text, value) for text, value in zip(texts, values.tolist(), strict=True)]
    return [{} if np.isnan(amount) else {name: amount} for amount in amounts]
