"""Validation, sampling and normalization of the attribute values that condition a generator."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from forno.attributes import (
    VIEW_RANGES,
    Attribute,
    find_attribute_index,
    group_categories,
    normalize_name,
    parse_names,
    shorten_float32,
)
from forno.data.categories import (
    SUM_TOLERANCE,
    check_class_sums,
    drop_invalid_categories,
    find_class,
    get_class_names,
)
from forno.data.regions import (
    Region,
    RegionalAmount,
    find_region_name,
    parse_region,
    split_into_cells,
)
from forno.data.request_text import parse_request_text
from forno.errors import FornoError
from forno.imaging.geometry import PAPER_VIEW_UNITS
from forno.models.quantiles import MIN_GROUP_SIZE, QUANTILE_COUNT, summarize_labels

Request = Mapping[str, float | Region] | Iterable[str] | str
"""Values, classes or regions by name; the names of present attributes; or a request in words."""


@dataclass(frozen=True, eq=False)
class Conditions:
    """A model's attributes, and their distribution in the training split.

    Values are rows in the attributes' order and units. With `has_view`, the last four are the
    view. Continuous attributes follow a Gaussian copula over smoothed quantiles.
    """

    attributes: tuple[Attribute, ...]
    has_view: bool
    center: Tensor  # A: the generator reads (value − center) ÷ scale
    scale: Tensor  # A
    quantiles: Tensor  # C×QUANTILE_COUNT, for C continuous attributes
    correlation_cholesky: Tensor  # C×C: correlates independent normal samples
    frequencies: Tensor  # A: each class's probability within its category, and 0 elsewhere

    def __post_init__(self) -> None:
        attribute_count, continuous = len(self.attributes), len(self.continuous_indices)
        shapes = [tensor.shape for tensor in self.get_tensors().values()]
        if shapes != [
            (attribute_count,),
            (attribute_count,),
            (continuous, QUANTILE_COUNT),
            (continuous, continuous),
            (attribute_count,),
        ]:
            raise ValueError("the attributes do not match their tables")

    @classmethod
    def fit(cls, attributes: Sequence[Attribute], values: Tensor, has_view: bool) -> "Conditions":
        """Summarize the N×A training `values`, in which NaN is unknown.

        The ranges of continuous attributes, other than the view, are replaced by rounded ones.
        """
        attributes = drop_invalid_categories(attributes, values.numpy())
        continuous = [i for i, attribute in enumerate(attributes) if not attribute.is_binary]
        center, scale = torch.zeros(len(attributes)), torch.ones(len(attributes))
        quantiles = torch.zeros(len(continuous), QUANTILE_COUNT)
        scores = torch.zeros(len(continuous), len(values), dtype=torch.float64)
        for row, column in enumerate(continuous):
            known = ~values[:, column].isnan()
            labels = values[known, column]
            ordered = labels.sort().values
            low, high, smoothed = summarize_labels(labels.numpy())
            if column < len(attributes) - len(VIEW_RANGES) * has_view:
                attributes[column] = replace(attributes[column], low=low, high=high)
            limits = attributes[column].low, attributes[column].high
            quantiles[row] = torch.from_numpy(smoothed).clamp(*limits)
            # The mean and std of two values would determine them.
            is_revealing = len(labels) < MIN_GROUP_SIZE and len(labels.unique()) <= 2
            sample = quantiles[row] if is_revealing else labels
            center[column] = sample.mean()
            scale[column] = 2 * float(sample.std(correction=0)) or 1  # a binary std is at most 0.5
            ranks = sum(
                torch.searchsorted(ordered, labels, right=is_right) for is_right in (False, True)
            )
            scores[row, known] = torch.special.ndtri(ranks / (2 * len(labels))).double()
        if has_view:
            view = slice(-len(VIEW_RANGES), None)
            center[view], scale[view] = 0, torch.tensor(PAPER_VIEW_UNITS)
        scores = F.normalize(scores, dim=1)
        correlation = (0.9999 * scores @ scores.T).fill_diagonal_(1)
        cholesky = torch.linalg.cholesky(correlation).float()
        frequencies = torch.zeros(len(attributes))
        for indices in group_categories(attributes).values():
            frequencies[indices] = F.normalize(values[:, indices].nansum(0), p=1, dim=0)
        return cls(tuple(attributes), has_view, center, scale, quantiles, cholesky, frequencies)

    @property
    def continuous_indices(self) -> list[int]:
        """The indices of the continuous attributes."""
        return [i for i, attribute in enumerate(self.attributes) if not attribute.is_binary]

    @property
    def content_slice(self) -> slice:
        """The indices of the attributes that are not the view."""
        return slice(len(self.attributes) - len(VIEW_RANGES) * self.has_view)

    def to_dict(self, values: Tensor) -> dict[str, float]:
        """Return A `values` by attribute name."""
        pairs = zip(self.attributes, values.numpy(force=True), strict=True)
        return {attribute.name: shorten_float32(value) for attribute, value in pairs}

    def get_tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def validate_request(self, request: Request) -> dict[str, float]:
        """Return a request's values by attribute name, or reject an invalid name or value."""
        specified: dict[str, float] = {}
        for item in self._list_items(request):
            name, value = self.parse_item(*item)
            if specified.setdefault(name, value) != value:
                raise FornoError(f"{name} is given twice, with different values.")
        plain = {name: v for name, v in specified.items() if not isinstance(v, RegionalAmount)}
        for amounts in (plain, *(amounts for _, amounts in split_into_cells(specified))):
            check_class_sums(amounts, self.attributes)
        return specified

    def _list_items(self, request: Request) -> Iterable[tuple[str, float | Region | None]]:
        if isinstance(request, Mapping):
            return request.items()
        if not isinstance(request, Iterable):
            raise FornoError(f"A request is text, a list of names or a dict, not {request!r}.")
        names = parse_names(request)
        if isinstance(request, str) and not self._names.issuperset(map(normalize_name, names)):
            return parse_request_text(request, self.attributes)
        return [(name, None) for name in names]

    def parse_item(
        self, name: str, value: float | Region | None, mask_directory: Path | None = None
    ) -> tuple[str, float]:
        """Validate one value. `name` may end in ":REGION", which may be in `mask_directory`."""
        if not isinstance(name, str):
            raise FornoError(f"An attribute name must be a string, not {name!r}.")
        region = None
        if ":" in name and normalize_name(name) not in self._names:
            name, _, text = name.partition(":")
            region = parse_region(text, mask_directory)
        elif isinstance(value, RegionalAmount):
            region, value = value.region, float(value)
        elif isinstance(value, Image.Image | PathLike) or (
            isinstance(value, str)
            and find_region_name(value)
            and normalize_name(name) not in self._class_names
        ):
            region, value = value, None
        name, amount = self._parse_value(name, value)
        if region is None:
            return name, amount
        if not self.attributes[find_attribute_index(name, self.attributes)].is_binary:
            raise FornoError(f"{name} is a number, so it cannot have a region.")
        return name, RegionalAmount(region, amount)

    def _parse_value(self, name: str, value: Any) -> tuple[str, float]:
        if classes := self._class_names.get(category := normalize_name(name)):
            if value is not None and (selected := find_class(category, value, classes)):
                return selected, 1.0
            if all(attribute.name != category for attribute in self.attributes):
                actual = "" if value is None else f", not {value!r}"
                raise FornoError(f"Set {category} to one of {', '.join(classes)}{actual}.")
        attribute = self.attributes[find_attribute_index(name, self.attributes)]
        limits = f"from {attribute.low:g} to {attribute.high:g}"
        if value is None and not attribute.is_binary:
            raise FornoError(f"{attribute.name} is a number: set it to a value {limits}.")
        try:
            value = 1.0 if value is None else float(value)
        except (TypeError, ValueError):
            raise FornoError(
                f"{attribute.name} must be a number {limits}, not {value!r}."
            ) from None
        nearest = attribute.clamp(value)
        if not math.isclose(value, nearest, rel_tol=1e-5):  # limits are shown rounded
            raise FornoError(f"{attribute.name} must be {limits}, not {value:g}.")
        return attribute.name, nearest

    @cached_property
    def _class_names(self) -> dict[str, list[str]]:
        return get_class_names(self.attributes)

    @cached_property
    def _names(self) -> set[str]:
        return {attribute.name for attribute in self.attributes} | self._class_names.keys()

    def apply_changes(self, values: Mapping[str, float], changes: Request) -> dict[str, float]:
        """Return `values` with `changes`. Unchanged classes are rescaled to make their sum 1.

        If those classes are all 0, they are omitted, so that `resolve_request` samples one.
        """
        changed, result = self.validate_request(changes), dict(values)
        for names in self._class_names.values():
            remainder = max(0, 1 - sum(changed.get(name, 0) for name in names))
            unchanged = {n: result.pop(n) for n in names if n in result and n not in changed}
            if total := sum(unchanged.values()):
                result |= {name: value / total * remainder for name, value in unchanged.items()}
        return result | changed

    def resolve_request(self, request: Request, rng: torch.Generator) -> Tensor:
        """Return the A values of a request. With regions, each is the maximum over the image."""
        values, masks = self.resolve_cells(request, rng)
        return (values[1:] if masks else values).amax(0)

    def resolve_cells(
        self, request: Request, rng: torch.Generator
    ) -> tuple[Tensor, list[np.ndarray]]:
        """Return the K masks that a request's regions partition the image into, and (1+K)×A values.

        The first row is the request without its regional attributes, completed by `fill_unknown`.
        """
        specified = self.validate_request(request)
        plain = {name: v for name, v in specified.items() if not isinstance(v, RegionalAmount)}
        for names in self._class_names.values():
            if any(name not in specified for name in names):  # keep a regional class in its region
                plain |= {n: 0.0 for n in names if n not in plain and specified.get(n)}
        base, cells = self.fill_unknown(self._to_row(plain), rng), split_into_cells(specified)
        rows = [self._to_row(self.apply_changes(self.to_dict(base), a)) for _, a in cells]
        rows = [self.fill_unknown(row, rng) for row in rows]
        return torch.stack([base, *rows]), [mask for mask, _ in cells]

    def _to_row(self, values: Mapping[str, float]) -> Tensor:
        return torch.tensor([values.get(attribute.name, math.nan) for attribute in self.attributes])

    def fill_unknown(self, values: Tensor, rng: torch.Generator) -> Tensor:
        """Replace NaN among A `values`: sample continuous values and classes; the rest are 0."""
        sampled = torch.zeros(len(self.attributes))
        levels = torch.special.ndtr(
            self.correlation_cholesky @ torch.randn(len(self.correlation_cholesky), generator=rng)
        )
        columns = (levels * (QUANTILE_COUNT - 1)).round().long()
        sampled[self.continuous_indices] = self.quantiles[torch.arange(len(columns)), columns]
        for indices in group_categories(self.attributes).values():
            # Gumbel-max sampling: excluding one class leaves the order of the others unchanged.
            gumbel = -(-torch.rand(len(indices), generator=rng).clamp(min=1e-9).log()).log()
            scores = self.frequencies[indices].clamp(min=1e-20).log() + gumbel
            selected = scores.masked_fill(~values[indices].isnan(), -math.inf).argmax()
            remainder = 1 - values[indices].nansum()
            sampled[indices[selected]] = remainder if remainder > SUM_TOLERANCE else 0
        return torch.where(values.isnan(), sampled, values)

    def run_generator(
        self, generator: Callable[..., Tensor], values: Tensor, w: Tensor, noise: Sequence[Tensor],
        *options: Any, **named: Any,
    ) -> Tensor:  # fmt: skip
        """Call `generator` on N×A `values` in users' units. `options` start with its dtype."""
        view = self.select_view(values)
        return generator(w, self.normalize(values), noise, view, *options, **named)

    @property
    def view_slice(self) -> slice:
        """The indices of the view attributes, which come last. Empty without a view."""
        return slice(self.content_slice.stop, len(self.attributes))

    def select_view(self, values: Tensor) -> Tensor | None:
        """Return the N×4 views among N×A values, if the model has views."""
        return values[:, self.view_slice] if self.has_view else None

    def normalize(self, values: Tensor) -> Tensor:
        """Return N×A values in the networks' units."""
        return (values - self.center.to(values.device)) / self.scale.to(values.device)
