"""Select, correct and join the labels of the datasets that a run trains on."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from forno.attributes import VIEW_RANGES, Attribute
from forno.data.dataset import CORRECTIONS_FILE, Dataset, infer_attribute
from forno.errors import FornoError
from forno.labelling.corrections import Changes, apply_corrections

logger = logging.getLogger("forno")


@dataclass(frozen=True)
class DataConfig:
    """How a run reads its datasets. A checkpoint stores it, with the None fields determined."""

    apply_corrections: bool = True
    detect_flip_sensitivity: bool = True  # from the images, not only from attribute names
    strict_leak_check: bool = True  # also for flipped or smaller copies, and within one dataset
    flip_probability: float | None = None
    normalization: Mapping[str, Sequence[float]] | None = None  # each attribute's center and scale
    keep_attributes: bool = False  # whether the run has a `ReplayDataset`


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ReplayDataset(Dataset):
    """Images that a run's parent generated. They are in memory, and `files` are their indices."""

    images: np.ndarray  # N×size×size×3 uint8
    base_size: int  # the lower resolution of a parent that trained on mixed resolutions
    inherited_names: frozenset[str]  # of the parent's attributes

    def _read_image(self, file: str) -> Image.Image:
        return Image.fromarray(self.images[int(file)])


def correct_labels(dataset: Dataset, config: DataConfig, changes: Changes | None) -> Dataset:
    corrected, path = apply_corrections(dataset, changes), dataset.directory / CORRECTIONS_FILE
    if corrected is dataset:
        return dataset
    if not config.apply_corrections:
        logger.warning(
            "This run began in a release that did not read %s, and resumes without it. "
            "To apply it, start a new run with this one as --init.", path,
        )  # fmt: skip
        return dataset
    logger.info("Applying %s.", path)
    # A first label for an attribute would change the shapes of a resumed run's networks.
    names = config.normalization
    return corrected.filter_attributes(lambda attribute: names is None or attribute.name in names)


def select_views(attributes: Sequence[Attribute], labels: Tensor | np.ndarray) -> Tensor | None:
    """Return the N×4 views among `labels`, if all four columns exist and are within range."""
    names = [attribute.name for attribute in attributes]
    if not set(VIEW_RANGES) <= set(names):
        return None
    views = torch.as_tensor(labels)[:, [names.index(name) for name in VIEW_RANGES]]
    low, high = torch.tensor(list(VIEW_RANGES.values())).T
    return None if ((views < low) | (views > high)).any() else views


def drop_views(dataset: Dataset) -> Dataset:
    if select_views(dataset.attributes, dataset.labels) is None:
        return dataset
    return dataset.filter_attributes(lambda attribute: attribute.name not in VIEW_RANGES)


def keep_binary_attributes(datasets: Sequence[Dataset], preset_name: str) -> list[Dataset]:
    """Drop the continuous attributes, which a text-to-image network cannot represent."""
    filtered = [dataset.filter_attributes(lambda a: a.is_binary) for dataset in datasets]
    if not any((dataset.labels >= 0.5).any() for dataset in filtered):
        raise FornoError(f"{preset_name} needs binary attributes, and no image has one.")
    if dropped := {a.name: a for d in datasets for a in d.attributes if not a.is_binary}:
        logger.warning("%s ignores the continuous attributes %s.", preset_name, ", ".join(dropped))
    return filtered


def join_labels(datasets: Sequence[Dataset], is_used: np.ndarray) -> tuple[list[Attribute], Tensor]:
    """Join attributes by name. Return those with a label in the `is_used` rows, and the labels."""
    kinds: dict[str, str] = {}
    for attribute in (attribute for dataset in datasets for attribute in dataset.attributes):
        if kinds.setdefault(attribute.name, attribute.kind) != attribute.kind:
            raise FornoError(f"{attribute.name} is binary in one dataset, continuous in another.")
    names, tables = list(kinds), []
    for dataset in datasets:
        table = np.full((len(dataset.files), len(names)), np.nan, np.float32)
        table[:, [names.index(attribute.name) for attribute in dataset.attributes]] = dataset.labels
        tables.append(table)
    values = np.concatenate(tables)[is_used]
    columns = np.flatnonzero(~np.isnan(values).all(0))
    categories = {a.name: a.category for d in datasets for a in d.attributes if a.category}
    attributes = [
        infer_attribute(names[i], values[:, i], kinds[names[i]], categories.get(names[i]))
        for i in columns
    ]
    return attributes, torch.from_numpy(values[:, columns])
