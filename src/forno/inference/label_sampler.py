"""Sample the attributes that a request leaves unspecified: from a dataset, or balanced."""

import logging
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from forno.attributes import Attribute, shorten_float32
from forno.data.categories import get_class_names
from forno.data.dataset import Dataset, open_dataset
from forno.errors import FornoError
from forno.labelling.corrections import apply_corrections
from forno.models.conditioning import Conditions, Request
from forno.runtime.rng import derive_seed

NEIGHBOR_FRACTION, MIN_NEIGHBOR_COUNT = 0.1, 10  # the rows that match a continuous value
_LABEL_STREAM = 100  # distinct from the random streams of `Model`

logger = logging.getLogger("forno")


class LabelSampler:
    """Completes requests. A result depends only on the request and the seed.

    With `like`, the values come from one row of that dataset's training split, so correlations
    between attributes are kept. With `balance`, consecutive seeds cycle through groups of rows.
    """

    def __init__(
        self, conditions: Conditions, like: Dataset | Path | str | None, balance: bool
    ) -> None:
        if not isinstance(like, Dataset | Path | str | None):
            raise FornoError(f"like must be a dataset or its path, got {type(like).__name__}.")
        self.conditions, self.attributes, self.balance = conditions, conditions.attributes, balance
        self.is_binary = np.array([attribute.is_binary for attribute in self.attributes], bool)
        if balance and not self.is_binary.any():
            raise FornoError("--balance needs a model with binary attributes or classes.")
        self.labels = None if like is None else self._load_labels(like)

    def sample(self, request: Request, seed: int) -> Mapping[str, float]:
        specified = self.conditions.validate_request(request)
        if self.labels is None and not self.balance:
            return specified
        rng = np.random.default_rng(derive_seed(seed, _LABEL_STREAM))
        if self.labels is None:
            return self._sample_uniformly(specified, seed, rng) | specified
        groups = _group_rows(self, tuple((name, float(x)) for name, x in specified.items()))
        row = zip(self.attributes, self.labels[rng.choice(groups[seed % len(groups)])], strict=True)
        excluded = get_requested_categories(self.attributes, specified)
        sampled = {
            a.name: a.clamp(shorten_float32(x))
            for a, x in row
            if not (np.isnan(x) or a.category in excluded)
        }
        return self.conditions.apply_changes(sampled, specified)

    def _sample_uniformly(
        self, specified: Mapping[str, float], seed: int, rng: np.random.Generator
    ) -> dict[str, float]:
        """Select a class of each category, and one or none of the other binary attributes."""
        choices: list[list[str | None]] = []
        for category, names in get_class_names(self.attributes).items():
            if category not in get_requested_categories(self.attributes, specified):
                choices.append([name for name in names if name not in specified])
        independent = [a.name for a in self.attributes if a.is_binary and not a.category]
        choices.append([*(name for name in independent if name not in specified), None])
        cycled, *others = sorted(filter(None, choices), key=len, reverse=True)
        selected = [cycled[seed % len(cycled)], *(c[rng.integers(len(c))] for c in others)]
        return {name: 1.0 for name in selected if name}

    def _load_labels(self, like: Dataset | Path | str) -> np.ndarray:
        """Return N×A labels in the model's order. Attributes that `like` lacks are NaN."""
        dataset = apply_corrections(like if isinstance(like, Dataset) else open_dataset(like))
        names = [attribute.name for attribute in dataset.attributes]
        columns = dict(zip(names, dataset.labels[~dataset.held_out].T, strict=True))
        labels = np.full(((~dataset.held_out).sum(), len(self.attributes)), np.nan, np.float32)
        rng = np.random.default_rng(0)
        for attribute, column in zip(self.attributes, labels.T, strict=True):
            column[:] = columns.get(attribute.name, np.nan)
            is_unknown = np.isnan(column)
            # An unknown label would become 0. An unknown class is sampled by the model.
            if not (attribute.category or is_unknown.all()):
                column[is_unknown] = rng.choice(column[~is_unknown], is_unknown.sum())
        if np.isnan(labels).all():
            raise FornoError(
                f"The training split of {dataset.directory} has no label for the model's "
                f"attributes: {', '.join(attribute.name for attribute in self.attributes)}."
            )
        return labels


def get_requested_categories(
    attributes: Sequence[Attribute], request: Mapping[str, float]
) -> set[str]:
    """Return the categories of which `request` includes a class. The model completes those."""
    return {a.category for a in attributes if a.category and request.get(a.name)}


@lru_cache(maxsize=32)
def _group_rows(sampler: LabelSampler, items: tuple[tuple[str, float], ...]) -> list[np.ndarray]:
    """Return the indices of the rows that best match the specified `items`, in groups.

    Balancing is class-aware sampling (Shen 2016): there is a group for each class, one for the
    rarer value of each other binary attribute, and one for the remaining rows.
    """
    assert sampler.labels is not None
    labels, attributes, is_binary = sampler.labels, sampler.attributes, sampler.is_binary
    target = np.array([dict(items).get(attribute.name, np.nan) for attribute in attributes])
    is_comparable = ~np.isnan(target) & ~np.isnan(labels).all(0)
    is_mismatch = np.isnan(labels) | ((labels > 0) != (target > 0))
    mismatch_counts = is_mismatch[:, is_comparable & is_binary].sum(1)
    if mismatch_counts.min():
        text = ", ".join(f"{name}={value:g}" for name, value in items)
        logger.warning("No row of --like has %s, so the closest rows are used.", text)
    rows = np.flatnonzero(mismatch_counts == mismatch_counts.min())
    if (is_continuous := is_comparable & ~is_binary).any():
        offsets = (labels[rows] - target) / sampler.conditions.scale.numpy()
        distances = np.square(offsets[:, is_continuous]).sum(1)
        neighbor_count = max(MIN_NEIGHBOR_COUNT, round(NEIGHBOR_FRACTION * len(rows)))
        rows = rows[distances <= np.sort(distances)[:neighbor_count][-1]]
    if not sampler.balance:
        return [rows]
    masks = []
    for index in np.flatnonzero(is_binary & np.isnan(target)):
        is_present = labels[rows, index] >= 0.5
        if is_present.any() and not is_present.all():
            is_rare = attributes[index].category or is_present.mean() <= 0.5
            masks.append(is_present if is_rare else ~is_present)
    masks.append(~np.any([np.zeros(len(rows), bool), *masks], 0))
    return [rows[mask] for mask in masks if mask.any()]
