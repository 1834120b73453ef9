"""Converting columns of a known kind to attribute values."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from forno.data import cells, schema
from forno.data.dataset import RESERVED_COLUMNS
from forno.data.kind_inference import split_tags
from forno.data.schema import DECIMAL_KINDS, CellError, Column, is_empty
from forno.errors import FornoError

MAX_ATTRIBUTES = 256


@dataclass
class Field:
    """A decoded column: `values` has one array per attribute, with NaN for unknown."""

    name: str
    kind: str
    values: dict[str, np.ndarray] = field(default_factory=dict)
    details: list[str] = field(default_factory=list)
    alias: str | None = None  # replaces `name` as the category's name and the classes' prefix

    def __str__(self) -> str:
        return f"{self.name}: {self.kind}" + f" ({'; '.join(self.details)})" * bool(self.details)


def parse_numbers(column: Column, kind: str = "number") -> np.ndarray:
    """Return the column's numbers, with 1 and 0 for booleans and NaN for empty cells."""
    keys = list(zip(column.cells, column.delimiters, map(type, column.cells), strict=True))
    distinct = [key for key in dict.fromkeys(keys) if key[0] in column.counts]
    values: dict[tuple[str, str, type], float] = {}
    units = set()
    for delimiter in dict.fromkeys(column.delimiters):
        group = [key for key in distinct if key[1] == delimiter and key[0].lower() != "none"]
        texts = [cell for cell, _, cell_type in group if cell_type is str]
        marks = {DECIMAL_KINDS[kind]} if kind in DECIMAL_KINDS else cells.find_decimal_marks(texts)
        if len(marks) != 1:
            _check_decimal_mark(column, texts, delimiter, bool(marks))
        for key in group:
            if (cell := key[0]) in column.booleans:
                continue
            try:
                values[key] = cells.parse_number(cell, marks)
            except ValueError as error:
                raise CellError(column, cell, error, "category", "ignore") from error
            units.add(cells.get_unit(cell))
            if len(units) > 1:
                raise CellError(column, cell, f"{cell!r} has another unit than the rows above it.")
    return np.array([values.get(key, column.booleans.get(key[0], np.nan)) for key in keys])


def _check_decimal_mark(column: Column, texts: list[str], delimiter: str, is_mixed: bool) -> None:
    """Reject "1,200", and "1.200" where the table or the column suggests digit grouping."""
    has_integers = any(cells.is_number(cell) and not {*cell} & {*".,"} for cell in texts)
    for cell in texts:
        readings = cells.parse_readings(cell)
        if len(set(readings.values())) > 1:
            is_padded = readings[","] % 10 == 0  # "1.200" beside "950" is no fixed-point format
            is_grouped = delimiter == ";" or (has_integers and (is_padded or delimiter != ","))
            if "," in cell or is_grouped or is_mixed:
                message = f"{cell!r} could be {readings['.']:g} or {readings[',']:g}."
                raise CellError(column, cell, message, *DECIMAL_KINDS)


def decode_numbers(column: Column, kind: str) -> Field:
    if column.vector_length:
        values = {}
        for index in range(min(column.vector_length, MAX_ATTRIBUTES + 1)):
            elements = {c: cells.TypedNumber(items[index]) for c, items in column.items.items()}
            texts = [elements.get(cell, "") for cell in column.cells]
            values[f"{column.name}_{index}"] = parse_numbers(replace(column, cells=texts))
        return Field(column.name, "number", values, [f"vector of {column.vector_length}"])
    unit = cells.get_unit(next(iter(column.counts), ""))
    details = [f"unit {unit}"] if unit else []
    return Field(column.name, "number", {column.name: parse_numbers(column, kind)}, details)


def decode_binary(column: Column, fill_empty: bool, minus_one: float = 0) -> Field:
    """With `fill_empty`, empty cells are 0 in a column that has no other way to say 0."""
    if column.vector_length:
        return decode_numbers(column, "number")
    values, details = parse_numbers(column), []
    if (invalid := ~np.isin(values, (-1, 0, 1)) & ~np.isnan(values)).any():
        cell = column.cells[int(invalid.argmax())]
        raise CellError(column, cell, f"{cell!r} is a number, but the column is binary.")
    if (values == -1).any():
        values[values == -1] = minus_one
        details.append(f"-1 is {'unknown' if np.isnan(minus_one) else 'no'}")
    true_marks = {cell.lower()[0] for cell, value in column.booleans.items() if value}
    false_marks = {cell.lower()[0] for cell, value in column.booleans.items() if not value}
    details += [f"{mark} is no" for mark in sorted(false_marks & cells.X_MARKS)]
    empty = np.array([is_empty(cell) for cell in column.cells]) & np.isnan(values)
    if empty.any():
        has_crosses = false_marks & (cells.X_MARKS | cells.CROSS_MARKS)
        has_ticks = true_marks & cells.TICK_MARKS and not has_crosses
        is_false = has_ticks or (fill_empty and not (values == 0).any())
        values[empty] = 0 if is_false else np.nan
        details.append(f"empty is {'no' if is_false else 'unknown'}")
    return Field(column.name, "binary", {column.name: values}, details)


def decode_classes(column: Column, kind: str, selection: Collection[str] | None = None) -> Field:
    """Return a 0/1 array per class or tag, or for those in `selection` if there are too many."""
    lists = {cell: items if cell[0] in "[{" else [cell] for cell, items in column.items.items()}
    lists = split_tags(column) if kind == "tags" else lists
    names = {c: [*filter(None, map(cells.format_class_name, v))] for c, v in lists.items()}
    classes = list(dict.fromkeys(name for cell_names in names.values() for name in cell_names))
    details = []
    non_ids = [name for name in classes if not name.isdecimal()]
    if non_ids == ["minus_1"] and max(map(int, {*classes} - {*non_ids}), default=0) > 1:
        classes.remove("minus_1")
        names = {cell: value for cell, value in names.items() if value != non_ids}
        details.append("-1 is unknown")
    if all(name.isdecimal() for name in classes):
        classes.sort(key=int)
    if len(classes) > MAX_ATTRIBUTES:
        details = [f"{len(classes):,} distinct values, over the limit of {MAX_ATTRIBUTES}"]
        selected = set(selection or ())
        classes = [c for c in classes if {c, f"{column.name}_{c}", f"class_{c}"} & selected]
        if not classes:
            return Field(column.name, "ignore", details=details)
    if empty_cells := set(filter(is_empty, set(column.cells))):
        # An empty list has no tags, but an empty category was never labelled.
        is_none = kind == "tags" or schema.PLURAL_NAME.fullmatch(column.name)
        names |= {cell: [] for cell in empty_cells if is_none}
        details.append(f"empty is {'none' if is_none else 'unknown'}")
    values = {name: np.zeros(len(column.cells), np.float32) for name in classes}
    for row_index, cell in enumerate(column.cells):
        for name in names.get(cell, ()):
            if name in values:
                values[name][row_index] = 1
    is_unknown = np.array([cell not in names for cell in column.cells])
    for array in values.values():
        array[is_unknown] = np.nan
    return Field(column.name, kind, values, details)


def name_attributes(fields: Sequence[Field]) -> None:
    """Prefix classes and tags with their column's name where they would be ambiguous."""
    class_fields = [f for f in fields if f.kind in ("category", "tags")]
    use_counts = Counter([*RESERVED_COLUMNS, *(n for f in fields for n in f.values)])
    use_counts.update(decoded.name for decoded in class_fields)
    numbered = [f for f in fields if f.kind == "category" and all(map(str.isdecimal, f.values))]
    numbered = [decoded for decoded in numbered if schema.CLASS_NAME.fullmatch(decoded.name)]
    if len(numbered) == 1 and "class" not in use_counts:
        numbered[0].alias = "class"
    for decoded in class_fields:
        prefix = decoded.alias or decoded.name
        decoded.values = {
            f"{prefix}_{name}" if use_counts[name] > 1 or name[0].isdigit() else name: values
            for name, values in decoded.values.items()
        }
    for name, count in Counter(n for f in fields for n in f.values).items():
        if count > 1:
            raise FornoError(f"{count} columns produce the attribute {name!r}. Rename one.")


def is_one_hot(values: Mapping[str, np.ndarray]) -> bool:
    """Return whether there are several classes, and each labelled row has exactly one."""
    totals = np.sum(list(values.values()), axis=0)
    return len(values) > 1 and bool((totals[~np.isnan(totals)] == 1).all())


def check_attribute_count(count: int, origin: str) -> None:
    if count > MAX_ATTRIBUTES:
        raise FornoError(
            f"{origin}: {count} attributes is over the limit of {MAX_ATTRIBUTES}. "
            "Choose some with --attributes, or none with --no-labels."
        )
