"""Categories: groups of mutually exclusive binary attributes, whose values sum to 1."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from forno.attributes import Attribute, group_categories, normalize_name
from forno.errors import FornoError

SUM_TOLERANCE = 1e-4

logger = logging.getLogger("forno")


def get_class_names(attributes: Sequence[Attribute]) -> dict[str, list[str]]:
    """Return the attribute names of each category's classes, by category name."""
    groups = group_categories(attributes).items()
    return {category: [attributes[i].name for i in indices] for category, indices in groups}


def get_other_classes(name: str, attributes: Sequence[Attribute]) -> list[str]:
    """Return the classes that exclude the attribute `name`. Most attributes have none."""
    groups = [names for names in get_class_names(attributes).values() if name in names]
    return [other for names in groups for other in names if other != name]


def find_class(category: str, value: object, names: Sequence[str]) -> str | None:
    """Return the class among `names` that `value` selects: size=2 selects `size_2`."""
    text = normalize_name(f"{value:g}" if isinstance(value, float) else str(value))
    return next((name for name in (f"{category}_{text}", text) if name in names), None)


def check_class_sums(values: Mapping[str, float], attributes: Sequence[Attribute]) -> None:
    """Reject `values` if a category cannot sum to 1, whatever its unspecified classes get."""
    for category, names in get_class_names(attributes).items():
        specified = {name: values[name] for name in names if name in values}
        total = sum(specified.values())
        if total > 1 + SUM_TOLERANCE:
            listed = ", ".join(f"{name}={value:g}" for name, value in specified.items() if value)
            raise FornoError(
                f"An image has one {category}, but the request has {listed}. "
                "Choose one class, or blend them with values that sum to 1."
            )
        if not total and len(specified) == len(names):
            raise FornoError(f"An image has one {category}, but the request excludes every class.")


def drop_invalid_categories(attributes: Sequence[Attribute], labels: np.ndarray) -> list[Attribute]:
    """Make a category's classes independent if a row of the N×A `labels` has several or none."""
    result = list(attributes)
    for category, indices in group_categories(attributes).items():
        classes = labels[:, indices]
        invalid = (np.nansum(classes, 1) > 1 + SUM_TOLERANCE) | (classes == 0).all(1)
        if invalid.any():
            logger.warning(
                "%d training images have several classes of %r or none, so its classes are "
                "treated as independent yes/no attributes.", invalid.sum(), category,
            )  # fmt: skip
            for index in indices:
                result[index] = replace(result[index], category=None)
    return result


def expand_class_corrections(
    changes: Mapping[tuple[str, str], float],
    files: Sequence[str],
    attributes: Sequence[Attribute],
    labels: np.ndarray,
) -> dict[tuple[str, str], float]:
    """Add what `changes`, by file and attribute name, imply for the other classes.

    A class set to 1 sets the others to 0. Removing an image's class makes the others unknown.
    """
    rows = {file: index for index, file in enumerate(files)}
    columns = {attribute.name: index for index, attribute in enumerate(attributes)}
    others = {name: get_other_classes(name, attributes) for name in {name for _, name in changes}}
    implied: dict[tuple[str, str], float] = {}
    for (file, name), value in changes.items():
        for other in others[name]:
            if value == 1 and changes.get((file, other)) == 1:
                raise FornoError(f"The corrections make {file} both {name} and {other}. Keep one.")
            if value == 1:
                implied[file, other] = 0.0
            elif labels[rows[file], columns[name]] == 1:
                implied.setdefault((file, other), math.nan)
    return implied | dict(changes)
