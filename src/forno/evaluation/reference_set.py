"""The real images that a model is measured against."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from forno.attributes import VIEW_RANGES
from forno.data.dataset import Dataset
from forno.errors import FornoError
from forno.evaluation.feature_cache import BATCH_SIZE, extract_features, load_images
from forno.evaluation.features import Extractor
from forno.metrics.diversity import make_thumbnails
from forno.models.gan import Model
from forno.progress import Progress, ignore_progress

MIN_IMAGE_COUNT, MIN_HELD_OUT = 16, 3
Predict = Callable[[np.ndarray, np.ndarray], np.ndarray]  # (images_uint8, features) → N×C


@dataclass(frozen=True, eq=False)
class ReferenceSet:
    """`labels` is N×A in the order of the model's attributes, with NaN for unknown.

    `held_out` masks the images that the judge is not fitted on: those outside the training split
    and, if they are fewer than `MIN_HELD_OUT`, a random fifth.
    """

    files: list[Path]
    features: np.ndarray
    labels: np.ndarray
    in_training_split: np.ndarray
    held_out: np.ndarray
    size: int  # the resolution at which real and generated images are compared

    @cached_property
    def thumbnails(self) -> np.ndarray:
        extractor = Extractor("thumbnails", make_thumbnails, key="standardized thumbnails 1")
        return extract_features(self.files, self.size, extractor, "", ignore_progress)

    def predict(self, predict: Predict, indices: np.ndarray, progress: Progress) -> np.ndarray:
        """Apply `predict` to the images at `indices`, in batches."""
        outputs = []
        for start in range(0, len(indices), BATCH_SIZE):
            progress("Scoring held-out images", start / len(indices))
            batch = indices[start : start + BATCH_SIZE]
            images_uint8 = load_images([self.files[index] for index in batch], self.size)
            outputs.append(predict(images_uint8, self.features[batch]))
        return np.concatenate(outputs)


def load_reference_set(
    dataset: Dataset, model: Model, extractor: Extractor, size: int, limit: int, progress: Progress
) -> ReferenceSet:
    """Extract the features of `dataset`, or of a random subset of `limit` images."""
    rng = np.random.default_rng(0)  # not the report's seed, so that every seed hits the cache
    indices = np.sort(rng.permutation(len(dataset.files))[: max(limit, 0)])
    if len(indices) < MIN_IMAGE_COUNT:
        raise FornoError(f"Evaluation needs at least {MIN_IMAGE_COUNT} images, got {len(indices)}.")
    held_out, is_training = dataset.held_out[indices], ~dataset.held_out[indices]
    if not is_training.any():
        raise FornoError(f"{dataset.directory} has no training split to fit the judge on.")
    if held_out.sum() < MIN_HELD_OUT:
        held_out |= rng.permutation(len(indices)) < len(indices) // 5
    files = [dataset.directory / dataset.files[index] for index in indices]
    features = extract_features(files, size, extractor, "Reading real images", progress)
    labels = _align_labels(model, dataset)[indices]
    return ReferenceSet(files, features, labels, is_training, held_out, size)


def _align_labels(model: Model, dataset: Dataset) -> np.ndarray:
    labels = np.full((len(dataset.files), len(model.attributes)), np.nan, np.float32)
    columns = {(a.name, a.kind): column for column, a in enumerate(dataset.attributes)}
    for index, attribute in enumerate(model.attributes):
        if (column := columns.get((attribute.name, attribute.kind))) is not None:
            # A column may have the name of a view attribute, but another meaning and range.
            source, is_view = dataset.attributes[column], attribute.name in VIEW_RANGES
            in_range = attribute.low <= source.low <= source.high <= attribute.high
            if in_range or not (is_view and model.conditions.has_view):
                labels[:, index] = dataset.labels[:, column]
    return labels
