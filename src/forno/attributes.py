"""Attribute names, kinds and ranges."""

import difflib
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, SupportsFloat

from forno.errors import FornoError

VIEW_RANGES = {"angle": (0.0, 75.0), "scale": (1.0, 3.0), "dx": (-0.5, 0.5), "dy": (-0.5, 0.5)}
"""The view attributes, in the order of every view tensor, with their ranges."""
NEGATIONS = {"no", "not", "non", "without"}  # `beard` is not a short name of `no_beard`


@dataclass(frozen=True)
class Attribute:
    """A binary attribute (kind `flag`, 0 to 1) or a continuous one (`number`, `low` to `high`).

    Binary attributes with the same `category` are mutually exclusive classes.
    """

    name: str
    kind: Literal["flag", "number"] = "flag"
    low: float = 0.0
    high: float = 1.0
    category: str | None = None

    def __post_init__(self) -> None:
        is_valid = isinstance(self.name, str) and self.kind in ("flag", "number")
        is_valid &= self.category is None or (isinstance(self.category, str) and self.is_binary)
        if not (is_valid and math.isfinite(self.high - self.low) and self.low <= self.high):
            raise FornoError(f"This is not a usable attribute: {self}.")

    @property
    def is_binary(self) -> bool:
        return self.kind == "flag"

    def clamp(self, value: float) -> float:
        return min(max(value, self.low), self.high)


def shorten_float32(value: SupportsFloat) -> float:
    """Return a NumPy float32 as its shortest decimal: 0.1, not 0.10000000149."""
    return float(str(value))


def group_categories(attributes: Sequence[Attribute]) -> dict[str, list[int]]:
    """Return the indices of each category's classes, by category name."""
    groups: dict[str, list[int]] = {}
    for index, attribute in enumerate(attributes):
        if attribute.category:
            groups.setdefault(attribute.category, []).append(index)
    return groups


def normalize_name(name: str) -> str:
    """Return the stored spelling: "Fresh Basil" and "fresh-basil" are `fresh_basil`."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).lower()).strip("_")


def parse_names(names: Iterable[str] | str) -> list[str]:
    """Return the names in a list, or in a string such as "lid,long spout"."""
    if isinstance(names, str):
        return [name for name in names.split(",") if name.strip()]
    return list(names)


def get_aliases(attributes: Sequence[Attribute]) -> dict[str, str]:
    """Return the attribute name for each full name, and for each unique short name.

    A short name is the last words of a name, or their singular: `olive` for `black_olives`.
    """
    candidates = defaultdict(set)
    for attribute in attributes:
        words = attribute.name.split("_")
        for start in range(len(words)):
            short = "_".join(words[start:])
            if short[:1].isalpha() and NEGATIONS.isdisjoint(words[:start]):
                for alias in (short, re.sub(r"(?<=o)es$|(?<=\w[^s])s$", "", short)):
                    candidates[alias].add(attribute.name)
    categories = {attribute.category for attribute in attributes}
    unique = {a: min(n) for a, n in candidates.items() if len(n) == 1 and a not in categories}
    return unique | {attribute.name: attribute.name for attribute in attributes}


def find_attribute_index(name: str, attributes: Sequence[Attribute]) -> int:
    """Return the index of a full or short `name`, or raise an error that lists the valid names."""
    names, key = [attribute.name for attribute in attributes], normalize_name(name)
    if key in names:
        return names.index(key)
    if key in (aliases := get_aliases(attributes)):
        return names.index(aliases[key])
    close = [other for other in names if other.endswith((f"_{key}", f"_{key}s"))]
    cutoff = 0.66 if len(key) < 6 else 0.75  # one wrong letter is much of a short name
    close = close or [aliases[a] for a in difflib.get_close_matches(key, aliases, 1, cutoff)]
    hint = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
    known = f"The attributes are: {', '.join(names)}." if names else "There are no attributes."
    raise FornoError(f"Unknown attribute {name!r}.{hint} {known}")
