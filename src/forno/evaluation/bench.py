"""The state that all measurements share: model, reference set, feature extractor and judges."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from forno.attributes import group_categories
from forno.data.dataset import open_dataset
from forno.data.photos import resize_to_square
from forno.errors import FornoError
from forno.evaluation.feature_cache import BATCH_SIZE
from forno.evaluation.features import Extractor, load_extractor
from forno.evaluation.judges import Judge, fit_probe_judges, load_network_judges
from forno.evaluation.realism import check_sample_count
from forno.evaluation.reference_set import ReferenceSet, load_reference_set
from forno.imaging.conversion import tensor_to_images
from forno.labelling.corrections import Changes, apply_corrections
from forno.metrics.diversity import make_thumbnails
from forno.models.gan import Model, resolve_model
from forno.progress import Progress, ignore_progress
from forno.runtime.cpu import retain_freed_memory
from forno.runtime.rng import derive_seed


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """The requested values, features, thumbnails and predictions of generated images."""

    values: np.ndarray  # N×A
    features: np.ndarray
    thumbnails: np.ndarray
    predictions: dict[Judge, np.ndarray]


@dataclass(frozen=True, eq=False)
class Evaluator:
    """Image i of every sample has the same seed, so samples differ only in their requests."""

    model: Model
    reference: ReferenceSet
    extractor: Extractor
    judges: list[Judge]
    seed: int
    progress: Progress

    def __repr__(self) -> str:
        return f"Evaluator({len(self.reference.files)} real images, {self.extractor.name})"

    def describe_sample(self, count: int) -> dict[str, Any]:
        """Return the settings that are needed to reproduce a score of `count` images."""
        return {"features": self.extractor.name, "count": count, "seed": self.seed}

    def derive_seeds(self, indices: Iterable[int]) -> list[int]:
        return [derive_seed(self.seed, int(index)) for index in indices]

    def requests(self, count: int) -> np.ndarray:
        """Return N×A completed labels of random real images, each used once before any repeats."""
        check_sample_count(count)
        order = np.random.default_rng(self.seed).permutation(len(self.reference.files))
        return self.complete_labels(self.reference.labels[np.resize(order, count)])

    def complete_labels(self, labels: np.ndarray) -> np.ndarray:
        """Clip N×A `labels` to the model's ranges, and replace NaN as `generate` would."""
        low, high = np.array([(a.low, a.high) for a in self.model.attributes]).reshape(-1, 2).T
        values = torch.tensor(labels.clip(low, high), dtype=torch.float32)
        return self.model.fill_unknown(values, self.derive_seeds(range(len(labels)))).numpy()

    def generate_images(self, values: np.ndarray, indices: Sequence[int]) -> list[Image.Image]:
        """Generate the images at `indices` of the sample for N×A `values`."""
        model, seeds = self.model, self.derive_seeds(indices)
        requested = torch.tensor(values[indices], dtype=torch.float32)
        images = model.synthesize(requested, model.sample_latents(seeds), model.sample_noise(seeds))
        if not images.isfinite().all():
            raise FornoError("The model is corrupt: its images contain NaN or infinity.")
        return tensor_to_images(images)

    def sample(self, values: np.ndarray, judges: Sequence[Judge], task: str = "") -> Sample:
        """Generate and score an image for each row of `values`. With a `task`, report progress."""
        features, thumbnails, predictions = [], [], []
        for start in range(0, len(values), BATCH_SIZE):
            images = self.generate_images(values, range(len(values))[start : start + BATCH_SIZE])
            images_uint8 = np.array([resize_to_square(x, self.reference.size) for x in images])
            features.append(self.extractor.extract(images_uint8))
            thumbnails.append(make_thumbnails(images_uint8))
            predictions.append([judge.predict(images_uint8, features[-1]) for judge in judges])
            if task:
                self.progress(task, start / len(values))
        columns = map(np.concatenate, zip(*predictions, strict=True))
        by_judge = dict(zip(judges, columns, strict=True))
        return Sample(values, np.concatenate(features), np.concatenate(thumbnails), by_judge)

    def sweep_attribute(
        self, base: np.ndarray, column: int, points: np.ndarray, judges: Sequence[Judge], task: str
    ) -> Iterator[Sample]:
        """Yield the sample for `base` with the attribute at `column` set to each of `points`."""
        for index, point in enumerate(points):
            self.progress(f"{task} {self.model.attributes[column].name}", index / len(points))
            values = base.copy()
            if category := self.model.attributes[column].category:  # resample its other classes
                values[:, group_categories(self.model.attributes)[category]] = np.nan
            values[:, column] = point
            yield self.sample(self.complete_labels(values) if category else values, judges)


def open_bench(
    dataset: Path | str,
    model: Model | Path | str | None = None,
    *,
    features: str | Extractor = "dinov2",
    photos: int = 10_000,
    seed: int = 0,
    view_model: Path | str | None = None,
    backbones: Path | str | None = None,
    inception_weights: Path | str | None = None,
    corrections: Changes | None = None,
    progress: Progress = ignore_progress,
) -> Evaluator:
    """Extract features of at most `photos` images of `dataset`, and fit the independent judge."""
    derive_seed(seed)  # rejects an invalid seed before feature extraction
    corrected = apply_corrections(open_dataset(dataset), corrections)
    model = resolve_model(model)
    retain_freed_memory()
    judges = load_network_judges(model, backbones, view_model)
    size = min(corrected.size, model.size)  # upsampling either would count its blur as a difference
    extractor = load_extractor(features, size, model.runtime, backbones, inception_weights)
    reference = load_reference_set(corrected, model, extractor, size, photos, progress)
    progress("Fitting the judge", 0)
    judges = sorted(fit_probe_judges(model, reference) + judges, key=lambda j: not j.independent)
    return Evaluator(model, reference, extractor, judges, seed, progress)
