"""Inferring the kind of a label column from that column alone.

The cells decide. The name only settles what they leave ambiguous; otherwise the user must.
"""

import re
from collections import Counter
from itertools import chain

from forno.data import cells
from forno.data.quantities import find_ambiguity, find_null_code
from forno.data.schema import CLASS_NAME, LIST_NAME, PLURAL_NAME, CellError, Column

_CODE_NAME = re.compile(r"(\w+_)?(target|type|kind|group|species|breed|cluster|code)")
_QUANTITY_NAME = re.compile(
    r"(.+_)?(price|cost|value|amount|count|quantity|total|weight|mass|size|length|width|height|area"
    r"|depth|distance|diameter|volume|age|year|angle|yaw|pitch|roll|scale|speed|score|rating|level"
    r"|mileage|temperature|\w+ness|\w+ity)(_.+)?|(n|num|number_of)_.+"
)
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_INTEGER = re.compile(r"-?\d+(\.0)?")
_INTEGER_LIST = re.compile(r"\d+([ ,;|]+\d+)*")
_WORD_SEPARATOR = re.compile(r"\s+and\s+|[\s/+&]+(?=[^\s/+&])")
_CONJUNCTION = re.compile(r"\s+(?:and|&|\+)\s+")


def infer_kind(column: Column, is_selected: bool = False) -> str:
    """Return the kind that the cells imply, or raise `CellError` if they imply several.

    Free text is `ignore`, unless the user selected the column.
    """
    counts = column.counts
    for error in filter(_SPREADSHEET_ERROR.fullmatch, counts):
        raise CellError(column, error, f"{error!r} is a spreadsheet error. Correct or clear it.")
    if column.vector_length > 1:
        return _infer_vector_kind(column)
    if _has_integer_lists(column):
        return "tags"
    values = [cell for cell in counts if cell in column.booleans or cells.is_number(cell)]
    if not (known := [cell for cell in counts if cell.lower() != "none"]):
        return "tags"
    # A column that is half values has invalid cells; it is not a category.
    if 2 * column.get_fraction(values) >= column.get_fraction(known):
        return _infer_value_kind(column, values)
    names = {cells.format_class_name(item) for items in column.items.values() for item in items}
    mention_count = sum(len(column.items[cell]) * count for cell, count in counts.items())
    is_named = is_selected or CLASS_NAME.fullmatch(column.name) or LIST_NAME.fullmatch(column.name)
    is_prose = column.get_fraction(
        cell for cell, items in column.items.items() if any(i.count(" ") > 3 for i in items)
    )
    is_unique = len(names) > 32 and 2 * len(names) > mention_count
    is_unique |= 1 < len(counts) == counts.total() == mention_count and len(column.cells) > 8
    # Codes such as "AB-17" that differ only in their digits, each on a few rows.
    is_code = len({re.sub(r"\d+", "", name) for name in names}) == 1 and len(names) > 8
    is_unique |= is_code and 4 * len(names) > mention_count
    if not names or (not is_named and (is_unique or is_prose > 0.5)):
        return "ignore"
    if any(len(items) != 1 for items in column.items.values()):
        return "tags"
    if cell := _find_separated_words(column):
        message = f"{cell!r} could be several tags or one class."
        raise CellError(column, cell, message, "tags", "category")
    decimals = [cell for cell in counts if re.search(r"\d[.,]\d", cell)]
    if column.get_fraction(decimals) >= 0.5:
        message = f"{decimals[0]!r} is not a plain number. Correct it if it is one."
        raise CellError(column, decimals[0], message, "category", "ignore")
    return "category"


def split_tags(column: Column) -> dict[str, list[str]]:
    """Return each cell's tags. Spaces separate tags only in a column with no other separator."""
    has_lists = any(len(items) > 1 or cell[0] in "[{" for cell, items in column.items.items())
    words = {cell: _WORD_SEPARATOR.split(cell) for cell in column.counts}
    word_counts = Counter(word.lower() for split in words.values() for word in set(split))
    are_words_tags = LIST_NAME.fullmatch(column.name) or word_counts.total() > len(word_counts)
    are_words_tags = are_words_tags or all(word.isdecimal() for word in word_counts)
    if are_words_tags and not has_lists:
        return words
    # In "a, b and c", the conjunction separates tags if each also occurs alone.
    tags = {item.lower().removeprefix("and ") for item in chain(*column.items.values())}

    def split_conjunction(item: str) -> list[str]:
        parts = _CONJUNCTION.split(item.lower().removeprefix("and "))
        return parts if len(parts) == 1 or tags.issuperset(parts) else [item]

    return {c: [*chain(*map(split_conjunction, items))] for c, items in column.items.items()}


def _find_separated_words(column: Column) -> str | None:
    """Return a cell whose words are likely to be separate tags."""
    words = {cell: set(_WORD_SEPARATOR.split(cell.lower())) for cell in column.counts}
    word_counts = Counter(word for split in words.values() for word in split)
    single_words = {word for split in words.values() if len(split) == 1 for word in split}
    is_named, is_plural = LIST_NAME.fullmatch(column.name), PLURAL_NAME.fullmatch(column.name)
    for cell, split in words.items():
        shared = {word for word in split if word_counts[word] > 1}
        is_list = is_named or (shared and is_plural)
        if len(split) > 1 and (is_list or shared == split or split & single_words or "_" in cell):
            return cell
    return None


def _infer_vector_kind(column: Column) -> str:
    vectors = list(column.items.values())
    elements = {element for vector in vectors for element in vector}
    has_repeats = any(len(set(vector)) < len(vector) for vector in vectors)
    if has_repeats or elements <= {"0", "1"} or not all(map(str.isdecimal, elements)):
        return "number"
    cell = next(iter(column.counts))
    message = f"{cell!r} could be a list of class ids or a vector."
    raise CellError(column, cell, message, "tags", "number", "ignore")


def _has_integer_lists(column: Column) -> bool:
    """Return whether the cells are lists of class ids. "1,2" may also be a decimal number."""
    if not all(map(_INTEGER_LIST.fullmatch, column.counts)):
        return False
    lists = {cell: re.findall(r"\d+", cell) for cell in column.counts if not cell.isdecimal()}
    if not lists:
        return False
    name = column.name
    is_named = LIST_NAME.fullmatch(name) or CLASS_NAME.fullmatch(name) or _CODE_NAME.fullmatch(name)
    non_numbers = [cell for cell in lists if not cells.is_number(cell)]
    has_repeats = any(len(set(items)) < len(items) for items in lists.values())
    if non_numbers and all(set(items) <= {"0", "1"} for items in lists.values()):
        message = f"{non_numbers[0]!r} could be class ids or a vector. Write vectors in brackets."
        raise CellError(column, non_numbers[0], message, "tags")
    if is_named and non_numbers and not has_repeats:
        return True
    first_items = {re.split(r"\D", cell)[0] for cell in column.counts}
    overlaps = any(items[1] in first_items for items in lists.values()) and not has_repeats
    may_be_list = ";" not in column.delimiters or PLURAL_NAME.fullmatch(name)
    if is_named or non_numbers or (overlaps and may_be_list):
        cell = (non_numbers or list(lists))[0]
        message = f"{cell!r} could be a list of class ids or a number."
        raise CellError(column, cell, message, "tags", "number")
    return False


def _infer_value_kind(column: Column, values: list[str]) -> str:
    if column.booleans:
        return "binary"
    if all(map(_INTEGER.fullmatch, values)):
        integers = {float(cell) for cell in values}
        if -1 in integers and 0 in integers and max(integers) <= 1:
            cell = next(cell for cell in values if float(cell) == -1)
            message = f"{cell!r} beside 0 could be an unknown binary label, a number or a class."
            raise CellError(column, cell, message, "binary", "number", "category")
        if integers <= {-1, 0, 1}:
            return "binary"
        if CLASS_NAME.fullmatch(column.name) or LIST_NAME.fullmatch(column.name):
            return "category"
        if _CODE_NAME.fullmatch(column.name):
            message = f"{values[0]!r} could be a class id or a number."
            raise CellError(column, values[0], message, "category", "number")
    if code := find_null_code(column.counts):
        message = (
            f"{code!r} could be a number or a code for unknown. Clear it, unless it is a number."
        )
        raise CellError(column, code, message, "number")
    is_quantity = _QUANTITY_NAME.fullmatch(column.name) or PLURAL_NAME.fullmatch(column.name)
    if not is_quantity and (ambiguity := find_ambiguity(column.counts)):
        message = f"{ambiguity.cell!r} could be {ambiguity.reading} or a quantity."
        raise CellError(column, ambiguity.cell, message, *ambiguity.kinds, "number")
    return "number"
