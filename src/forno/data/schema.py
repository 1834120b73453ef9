"""Table columns, the kinds that a user can declare, and the columns that hold no labels."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from forno.attributes import normalize_name
from forno.data import cells
from forno.data.matching import has_image_suffix
from forno.errors import FornoError

DECIMAL_KINDS = {"decimal-point": ".", "decimal-comma": ","}
KINDS = ("binary", "number", "category", "tags", "ignore", *DECIMAL_KINDS)

ColumnKinds = Mapping[str, str] | Iterable[str] | str | None  # by name, or NAME=KIND strings

CLASS_NAME = re.compile(r"(\w+_)?(class|label|category)(_?(id|idx|index|name))?")
LIST_NAME = re.compile(r"(\w+_)?(tags?|labels|classes|categories|keywords|ids)")
PLURAL_NAME = re.compile(r".*(?<![siu])(?<!ie)s|.*categories")
_METADATA_NAME = re.compile(
    r"(\w+_)?(path|url|id|uuid|sku|hash|md5)|(image|photo|file)(id|_?name)|file|index|idx|row|#"
    r"|nr\.?|no\.|unnamed:_\d+|title|description|text|prompt|(note|comment|caption|remark)s?"
)
_DATE_NAME = re.compile(
    r"(\w+_)?(date|timestamp)|\w+_at|date_\w+|datetime|taken|created|modified|updated"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"\d{{1,4}}([-/.:])\d{{1,2}}\1\d{{1,4}}(?!\d)|\d\d?:\d\d|1[3-9]\d{{8}}(\d{{3}})*(\.\d+)?$"
    r"|(19|20)\d\d((0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([T_-]?\d{6})?|-(0[1-9]|1[0-2]))$"
    rf"|{_MONTH}[ -](19|20)?\d\d$"
    rf"|(\w+, )?(\d\d?[ -]{_MONTH}|{_MONTH} \d\d?,?)[ -]\d\d",
    re.IGNORECASE,
)
_NESTED = re.compile(r"\[\s*\[\s*[-\d]|\{\s*[\"'][^\"']*[\"']\s*:")
_BOOLEAN_PAIRS = (("t", "f"), ("j", "n"), ("si", "no"), ("+", "-"), ("o", "x"))


class CellError(ValueError):
    """An invalid or ambiguous `cell`. Declaring one of `kinds` resolves it."""

    def __init__(self, column: "Column", cell: str, message: object, *kinds: str) -> None:
        options = " or ".join(f"--column {column.name}={kind}" for kind in kinds)
        super().__init__(f"{message} Pass {options}." if kinds else str(message))
        self.column, self.row_index = column, column.cells.index(cell)


@dataclass
class Column:
    """A column's cells, and the delimiter of the table that each is from ("" if it is typed)."""

    name: str
    cells: Sequence[str]
    delimiters: Sequence[str]
    header: str = ""  # `name` as written

    @cached_property
    def counts(self) -> Counter[str]:
        """The row count of each cell that is neither empty nor unknown."""
        missing = {cell for cell in set(self.cells) if is_empty(cell) or cells.is_unknown(cell)}
        return Counter(cell for cell in self.cells if cell not in missing)

    @cached_property
    def items(self) -> dict[str, list[str]]:
        """The list items of each cell of `counts`."""
        return {cell: cells.split_list(cell) for cell in self.counts}

    @cached_property
    def booleans(self) -> dict[str, float]:
        """The value of each cell that is a boolean word or mark."""
        words = {cell: cell.lower().rstrip("\ufe0f") for cell in set(self.cells)}
        used = {word for word in words.values() if word and not cells.is_unknown(word)}
        values = {word: cells.parse_boolean(word) for word in used}
        if used & cells.CHECK_MARKS and 0 not in values.values():
            values |= dict.fromkeys(cells.X_MARKS, 0.0)
        for true, false in _BOOLEAN_PAIRS:
            if used == {true, false}:
                values = {true: 1.0, false: 0.0}
        return {c: value for c, word in words.items() if (value := values.get(word)) is not None}

    @cached_property
    def vector_length(self) -> int:
        """The length of the cells if all are bracketed lists of numbers of one length, else 0."""
        if not all(cell.startswith(("[", "(")) for cell in self.counts):
            return 0
        lengths = {len(items) for items in self.items.values()}
        numeric = all(cells.is_value(item) for items in self.items.values() for item in items)
        return lengths.pop() if numeric and len(lengths) == 1 else 0

    def get_fraction(self, matching_cells: Iterable[str]) -> float:
        return sum(self.counts[cell] for cell in matching_cells) / self.counts.total()


def is_empty(cell: str) -> bool:
    return cell in ("", "-", "--", "–", "—")


def parse_kinds(
    declared: ColumnKinds, column_names: Collection[str], allowed: Sequence[str] = KINDS
) -> dict[str, str]:
    """Validate the user's declarations, and return them by canonical column name."""
    if isinstance(declared, Mapping):
        declared = [f"{name}={kind}" for name, kind in declared.items()]
    kinds: dict[str, str] = {}
    for text in [declared] if isinstance(declared, str) else declared or ():
        name, _, kind = text.rpartition("=")
        name, kind = normalize_name(name), kind.strip().lower()
        if not name or kind not in allowed:
            raise FornoError(f"--column takes NAME={'|'.join(allowed)}, got {text!r}.")
        if name not in column_names:
            names = ", ".join(filter(None, column_names)) or "none"
            raise FornoError(f"--column {text}: no column is named {name!r}. Columns: {names}.")
        if kinds.setdefault(name, kind) != kind:
            raise FornoError(f"--column declares {name!r} as both {kinds[name]} and {kind}.")
    return kinds


def find_ignore_reason(column: Column) -> str | None:
    """Return why a column holds no labels, or None if it may."""
    counts = column.counts
    if not counts:
        return "empty"
    if column.get_fraction(filter(_DATE.match, counts)) > 0.5:
        return "dates or times"
    if column.get_fraction(c for c in counts if has_image_suffix(c) or "://" in c) > 0.5:
        return "file names or URLs"
    if any(_NESTED.match(cell) and "choices" not in cell for cell in counts):
        return "nested data"
    is_binary = all(cell in ("0", "1") or cell in column.booleans for cell in counts)
    is_metadata = _METADATA_NAME.fullmatch(column.name) or re.search("[a-z]I[Dd]$", column.header)
    if _DATE_NAME.fullmatch(column.name) and not is_binary and re.search(r"\d", "".join(counts)):
        return "dates or times"
    if is_metadata and not CLASS_NAME.fullmatch(column.name):
        return None if is_binary and counts.total() > 2 else "identifiers or comments"
    return None
