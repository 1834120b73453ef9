"""Applying a schema to the columns of label tables, and merging the rows of each image."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from forno.attributes import normalize_name
from forno.data import cells, schema
from forno.data.columns import Field, decode_binary, decode_classes, decode_numbers
from forno.data.dataset import RESERVED_COLUMNS
from forno.data.joining import Record
from forno.data.kind_inference import infer_kind
from forno.data.schema import CLASS_NAME, LIST_NAME, CellError, Column, is_empty
from forno.errors import FornoError

# If a table has the columns of the key, those of the value are an annotation tool's bookkeeping.
_TOOL_COLUMNS = {
    ("annotation_id",): ("annotator", "lead_time", "agreement"),
    ("xmin", "ymin", "xmax", "ymax"): ("xmin", "ymin", "xmax", "ymax", "width", "height"),
}


@dataclass
class DecodeOptions:
    kinds: dict[str, str] = field(default_factory=dict)  # declared by the user
    selection: Collection[str] | None = None  # the columns or attributes to keep
    fill_empty: bool = True  # see `decode_binary`
    is_native: bool = False  # written by Forno: every column of values is an attribute
    has_scores: bool = False  # a unitless column in [0, 1] is binary, true from 0.5


def decode_columns(
    columns: Sequence[Column], records: Sequence[Record], options: DecodeOptions
) -> list[Field]:
    """Return one field per column. Errors in columns that are not selected are suppressed."""
    names = {column.name for column in columns}
    tool_columns = {n for key, value in _TOOL_COLUMNS.items() if {*key} <= names for n in value}
    columns, fields, binary_columns = _merge_tag_slots(columns, options), {}, []
    for column in columns:
        name, selection = column.name, options.selection
        is_selected = selection is not None and name in selection
        if name in RESERVED_COLUMNS:
            if options.kinds.get(name, "ignore") != "ignore":
                raise FornoError(f"An attribute cannot be named {name!r}. Rename the column.")
            fields[name] = Field(name, "ignore", details=["reserved name"])
            continue
        try:
            kind, reason = options.kinds.get(name), None
            if not kind and options.is_native and all(map(cells.is_value, column.counts)):
                kind = "number"
            if not kind and not (is_selected and column.counts):
                reason = schema.find_ignore_reason(column)
                reason = "annotation metadata" if name in tool_columns else reason
            kind = kind or ("ignore" if reason else infer_kind(column, is_selected))
            if kind == "ignore" or not column.counts:
                reason = reason or ("declared" if name in options.kinds else "free text")
                fields[name] = Field(name, "ignore", details=[reason if column.counts else "empty"])
            elif kind in ("category", "tags"):
                if "annotation_id" in names or any('{"choices"' in c for c in column.counts):
                    # Label Studio leaves the cell of a skipped task empty.
                    column = replace(column, cells=[cell or cells.NULL for cell in column.cells])
                fields[name] = decode_classes(column, kind, selection)
            elif selection is not None and not is_selected and not column.vector_length:
                fields[name] = Field(name, "ignore", details=["not selected"])
            elif kind == "binary":
                fields[name] = decode_binary(column, fill_empty=False)
                binary_columns.append(column)
            else:
                fields[name] = _decode_numbers(column, kind, options)
        except CellError:
            words = {*map(normalize_name, re.split(r"\W+", " ".join(column.counts)))}
            if selection is None or is_selected or (words - names) & {*selection}:
                raise
            fields[name] = Field(name, "ignore", details=["not selected"])
    _resolve_binary_conventions(binary_columns, fields, options)
    for column in columns:
        unknown = (i for i, c in enumerate(column.cells) if c != cells.NULL and cells.is_unknown(c))
        if fields[column.name].kind != "ignore" and (index := next(unknown, None)) is not None:
            detail = f"{column.cells[index]!r} is unknown, as on line {records[index].line}"
            fields[column.name].details.append(detail)
    return list(fields.values())


def _merge_tag_slots(columns: Sequence[Column], options: DecodeOptions) -> list[Column]:
    """Replace numbered columns that share values, such as `tag_1` and `tag_2`, with one list."""
    groups: dict[str, list[Column]] = {}
    for column in columns:
        is_named = column.name in options.kinds or column.name in (options.selection or ())
        has_text = not any(map(cells.is_value, column.counts)) and not column.booleans
        if has_text and not is_named and (match := re.fullmatch(r"(\D+?)_?\d\d?", column.name)):
            groups.setdefault(match[1], []).append(column)
    result = {column.name: column for column in columns}
    for name, group in groups.items():
        shares_values = any({*a.counts} & {*b.counts} for a, b in combinations(group, 2))
        if name not in result and shares_values and not schema.find_ignore_reason(group[0]):
            rows = zip(*(column.cells for column in group), strict=True)
            lists = [[c for c in row if not (is_empty(c) or cells.is_unknown(c))] for row in rows]
            pairs = zip(lists, group[0].cells, strict=True)
            texts = [json.dumps(tags) if tags else first_cell for tags, first_cell in pairs]
            result = {n: c for n, c in result.items() if n not in {slot.name for slot in group}}
            result[name] = Column(name, texts, group[0].delimiters)
    return list(result.values())


def _decode_numbers(column: Column, kind: str, options: DecodeOptions) -> Field:
    decoded = decode_numbers(column, kind)
    for values in decoded.values.values() if column.name not in options.kinds else ():
        known = values[~np.isnan(values)]
        if options.has_scores and not decoded.details and ((known >= 0) & (known <= 1)).all():
            values[:] = np.floor(values + 0.5)
            decoded.kind, decoded.details = "binary", ["a score from 0.5 is yes"]
        elif len(decoded.values) == 1 and np.isin(known, (0, 1)).all():
            decoded.kind = "binary"
    return decoded


def _resolve_binary_conventions(
    columns: Sequence[Column], fields: dict[str, Field], options: DecodeOptions
) -> None:
    """Decode empty cells and -1, and reject marks that the table uses in two meanings."""
    has_false = any((v == 0).any() for c in columns for v in fields[c.name].values.values())
    has_false_x = any(c.booleans.get(x) == 0 for c in columns for x in ("x", "X", "×"))
    # -1 means no in a table of 1 and -1, and unknown in one that has both 0 and -1 in a column.
    has_unknown = any({"0", "-1"} <= {t.removesuffix(".0") for t in c.counts} for c in columns)
    for column in columns:
        is_declared = column.name in options.kinds
        marks = {cell.lower().rstrip("\ufe0f") for cell in column.counts}
        has_empty = any(map(is_empty, column.cells))
        is_true_x = any(column.booleans.get(x) for x in ("x", "X", "×"))
        has_two_trues = len(marks) > 1 and set(column.booleans.values()) == {1} and "0" not in marks
        is_ambiguous_x = is_true_x and (has_false_x or (has_two_trues and not has_empty))
        if not is_declared and (is_ambiguous_x or (marks <= cells.CROSS_MARKS and has_empty)):
            crosses = cells.X_MARKS | cells.CROSS_MARKS
            cell = next(cell for cell in column.counts if cell.lower()[0] in crosses)
            meaning = "yes" if column.booleans[cell] else "no"
            message = f"{cell!r} could be yes or no. Write it as a word, unless it is {meaning}."
            raise CellError(column, cell, message, "binary")
        fill_empty = is_declared or (options.fill_empty and not has_false)
        fields[column.name] = decode_binary(column, fill_empty, np.nan if has_unknown else 0)


def merge_rows(
    fields: list[Field], records: list[Record], images: Sequence[str], kinds: Mapping[str, str]
) -> None:
    """Replace each field's values per row with values per image.

    Rows of one image must agree, except in a table with one row per tag.
    """
    image_indices = np.array([record.image_index for record in records], int)
    row_counts = np.bincount(image_indices, minlength=len(images))
    for decoded in fields:
        conflicts, conflict_name = np.zeros(len(images), bool), None
        row_values = dict(decoded.values)
        for name, values in row_values.items():
            low, high = np.full((2, len(images)), np.nan, values.dtype)
            np.fmin.at(low, image_indices, values)
            np.fmax.at(high, image_indices, values)
            decoded.values[name] = high
            if (low < high).any():
                conflicts |= low < high
                conflict_name, conflict_image = name, int((low < high).argmax())
        if conflict_name is None:
            continue
        rows = np.flatnonzero(image_indices == conflict_image)
        values = row_values[conflict_name][rows]
        extremes = rows[np.nanargmin(values)], rows[np.nanargmax(values)]
        first, second = (records[index] for index in sorted(extremes))
        has_classes = decoded.kind in ("category", "tags")
        # A few conflicts are more likely to be mistakes than a table with one row per tag.
        is_long_format = (
            decoded.kind == "category"
            and decoded.name not in kinds
            and (CLASS_NAME.fullmatch(decoded.name) or LIST_NAME.fullmatch(decoded.name))
            and first.table is second.table
            and conflicts.sum() >= 0.05 * (row_counts > 0).sum()
        )
        if is_long_format or kinds.get(decoded.name) == "tags":
            decoded.kind = "tags"
            decoded.details.append(f"one row per tag, as for {images[conflict_image]}")
            continue
        other_table = "" if first.table is second.table else f" of {second.table.name}"
        hint = f", or pass --column {decoded.name}=tags to combine them" if has_classes else ""
        raise FornoError(
            f"{first.table.name}: lines {first.line} and {second.line}{other_table} both label "
            f"{images[conflict_image]}, and disagree about {decoded.name!r}. "
            f"Keep one row per image{hint}."
        )
