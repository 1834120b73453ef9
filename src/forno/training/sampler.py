"""Sample batches of real images and their labels."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from forno.attributes import VIEW_RANGES, Attribute, group_categories
from forno.data.dataset import Dataset
from forno.errors import FornoError
from forno.imaging import geometry
from forno.imaging.conversion import uint8_to_tensor
from forno.models.conditioning import Conditions
from forno.models.view_reader import ViewReader
from forno.progress import Progress
from forno.runtime.device import Runtime
from forno.runtime.rng import StepRNG
from forno.training.datasets import DataConfig, ReplayDataset, join_labels, select_views
from forno.training.image_store import ImageStore
from forno.training.symmetry import INPUT_SIZE, MAX_IMAGES, find_flip_sensitive_labels

WARP_CANDIDATES = 16  # images from which the best source for a target view is selected
RARE_FREQUENCY = 0.15  # binary attributes below this frequency are oversampled
REPLAY_FRACTION = 0.6  # of each batch, in a run with a `ReplayDataset`

logger = logging.getLogger("forno")


@dataclass(frozen=True)
class Batch:
    images: Tensor
    labels: Tensor  # every attribute but the view, normalized; NaN is unknown
    view: Tensor | None = None  # N×4
    visibility_mask: Tensor | None = None  # N×1×H×W: 0 where a warped image has no source pixel
    crop: geometry.Crop | None = None  # the region of the frame that `images` show, if not all
    high_resolution_crops: "Batch | None" = None  # of full-size images, at mixed resolutions

    def get_tensors(self) -> list[Tensor]:
        tensors = [value for value in vars(self).values() if isinstance(value, Tensor)]
        tensors += [self.crop.offset] if self.crop else []
        crops = self.high_resolution_crops
        return tensors + (crops.get_tensors() if crops else [])


class TrainingSampler:
    """The training split of one or more datasets, whose attributes are joined by name.

    The images have views if the datasets label them, or if a `view_reader` predicts them. Without
    `mixed_resolution`, images below the largest size are excluded.
    """

    def __init__(
        self,
        datasets: Sequence[Dataset],
        view_reader: ViewReader | None,
        progress: Progress,
        *,
        mixed_resolution: bool = True,
        mirror: bool = True,
        config: DataConfig | None = None,
    ) -> None:
        config = config or DataConfig()
        self.store = ImageStore(datasets, mixed_resolution, progress, config.strict_leak_check)
        self.size, self.full_size = self.store.size, self.store.full_size
        attributes, values = join_labels(datasets, self.store.is_used)
        self.views = select_views(attributes, values)
        if view_reader is not None:
            self.views = self._predict_missing_views(attributes, view_reader, progress)
        elif self.views is not None and self.views.isnan().any():
            raise FornoError("Some images have a view and some have none. Add --view.")
        if self.views is not None:
            columns = [i for i, a in enumerate(attributes) if a.name not in VIEW_RANGES]
            attributes = [attributes[i] for i in columns]
            attributes += [Attribute(name, "number", *span) for name, span in VIEW_RANGES.items()]
            values = torch.cat([values[:, columns], self.views], 1)

        conditions = Conditions.fit(attributes, values, self.views is not None)
        self.conditions = conditions = _extend_to_parent_ranges(conditions, datasets)
        normalization = {}
        for index, attribute in enumerate(attributes):
            # Corrected labels must not change the units that a resumed run has learned.
            if stored := (config.normalization or {}).get(attribute.name):
                conditions.center[index], conditions.scale[index] = stored
            center, scale = conditions.center[index], conditions.scale[index]
            normalization[attribute.name] = [center.item(), scale.item()]
        self.categories = list(map(torch.tensor, group_categories(conditions.attributes).values()))
        self.labels = conditions.normalize(values)[:, conditions.content_slice]
        content = attributes[conditions.content_slice]
        self.is_binary = torch.tensor([a.is_binary for a in content], dtype=torch.bool)
        self.has_unknown_labels = bool(self.labels.isnan().any())
        probability = config.flip_probability
        if probability is None:
            mirror &= not config.keep_attributes  # a parent's distribution is not symmetric
            is_symmetric = mirror and self._check_symmetry(content, config.detect_flip_sensitivity)
            probability = 0.5 if is_symmetric else 0
        self.config = replace(config, flip_probability=probability, normalization=normalization)

        binary = self.labels[:, self.is_binary]
        boost = (RARE_FREQUENCY / binary.nanmean(0).clamp(1e-3, RARE_FREQUENCY)) ** 0.7
        weights = torch.cat([binary.nan_to_num() * boost, torch.ones(len(self), 1)], 1).amax(1)
        full_size_weights = weights * torch.tensor(self.store.is_full_size)
        self._uniform_cdf, self._oversampled_cdf, self._full_size_cdf = (
            _compute_cdf(w.double(), torch.tensor(self.store.is_replayed))
            for w in (torch.ones(len(self)), weights, full_size_weights)
        )

    def __len__(self) -> int:
        return len(self.store.is_full_size)

    @property
    def real_count(self) -> int:
        """The number of images that are not replayed."""
        return int((~self.store.is_replayed).sum())

    @property
    def epoch_size(self) -> float:
        """The number of samples that contain each real image once, on average."""
        return self.real_count / (1 - REPLAY_FRACTION * self.config.keep_attributes)

    def sample(
        self,
        count: int,
        rng: StepRNG,
        runtime: Runtime,
        *,
        oversample: bool = False,
        warp_fraction: float = 0,
        crop_count: int = 0,
    ) -> Batch:
        """Sample `count` randomly flipped images with `rng`, which is on the CPU.

        `oversample` favors rare binary attributes. A `warp_fraction` of the images is warped to
        uniformly sampled views. At mixed resolutions, `crop_count` full-size crops are added.
        """
        cdf = self._oversampled_cdf if oversample else self._uniform_cdf
        uniform = rng.uniform(0, 1, count, WARP_CANDIDATES).double()
        candidates = torch.searchsorted(cdf, uniform, right=True)
        if warp_count := round(count * warp_fraction) if self.views is not None else 0:
            batch = self._load_warped(candidates, warp_count, rng, runtime)
        else:
            batch = self.load_batch(candidates[:, 0], self.size, runtime)
        batch = self.flip_batch(batch, rng, runtime)
        if crop_count and self.size < self.full_size:
            crops = self._sample_crops(crop_count, rng, runtime)
            batch = replace(batch, high_resolution_crops=crops)
        return batch

    def load_batch(self, rows: Tensor, size: int, runtime: Runtime) -> Batch:
        images = runtime.to_device(torch.from_numpy(self.store.get_images(rows.tolist(), size)))
        view = None if self.views is None else runtime.to_device(self.views[rows])
        return Batch(uint8_to_tensor(images), runtime.to_device(self.labels[rows]), view)

    def flip_batch(self, batch: Batch, rng: StepRNG, runtime: Runtime) -> Batch:
        """Flip each image and its view horizontally with the run's probability."""
        probability, mask = self.config.flip_probability or 0, batch.visibility_mask
        is_flipped = runtime.to_device(rng.bernoulli(probability, len(batch.images)))
        view = None if batch.view is None else geometry.flip_view(batch.view, is_flipped)
        mask = None if mask is None else geometry.flip_images(mask, is_flipped)
        return Batch(geometry.flip_images(batch.images, is_flipped), batch.labels, view, mask)

    def _load_warped(self, candidates: Tensor, count: int, rng: StepRNG, runtime: Runtime) -> Batch:
        """Warp the first `count` images to random views, each from the best of its `candidates`."""
        assert self.views is not None
        targets = torch.stack([rng.uniform(*span, count) for span in VIEW_RANGES.values()], 1)
        targets[:, 2:] *= rng.uniform(0.5, 1, count, 1)  # large offsets hide most of the object
        best = _compute_warp_cost(self.views[candidates[:count]], targets).argmin(1, keepdim=True)
        candidates[:count, :1] = candidates[:count].gather(1, best)
        batch = self.load_batch(candidates[:, 0], self.size, runtime)
        images, view, targets = batch.images, batch.view, runtime.to_device(targets)
        assert view is not None
        mask = torch.ones_like(images[:, :1])
        images[:count], mask[:count] = geometry.warp_to_view(images[:count], view[:count], targets)
        view[:count] = targets
        return replace(batch, visibility_mask=mask)

    def _sample_crops(self, count: int, rng: StepRNG, runtime: Runtime) -> Batch:
        uniform = rng.uniform(0, 1, count).double()
        rows = torch.searchsorted(self._full_size_cdf, uniform, right=True)
        batch = self.flip_batch(self.load_batch(rows, self.full_size, runtime), rng, runtime)
        # The range is extended and then clamped, so that crops at the border are not rare.
        max_offset, margin = self.size // 2, self.size // 8
        offset = rng.integers(-margin, max_offset + margin + 1, 2).clamp(0, max_offset)
        crop = geometry.Crop(self.size, runtime.to_device(offset))
        return replace(batch, images=crop.apply(batch.images), crop=crop)

    def _check_symmetry(self, attributes: Sequence[Attribute], inspect_images: bool) -> bool:
        """Return False if the images, or `left` or `right` in a name, show that flips mislabel."""
        names = [attribute.name for attribute in attributes]
        sensitive = [name for name in names if {"left", "right"} & set(name.split("_"))]
        rows = np.flatnonzero(~self.labels.isnan().all(1).numpy())
        if inspect_images and len(rows) and not sensitive:
            rows = np.random.default_rng(0).permutation(rows)[:MAX_IMAGES]
            images = (self.store.get_images([row], self.size)[0] for row in rows.tolist())
            reduced = [Image.fromarray(image).reduce(self.size // INPUT_SIZE) for image in images]
            is_sensitive = find_flip_sensitive_labels(np.array(reduced), self.labels[rows])
            sensitive = list(compress(names, is_sensitive))
        if sensitive:
            logger.warning("Horizontal flips are disabled: they would change %s.", sensitive[0])
        return not sensitive

    def _predict_missing_views(
        self, attributes: Sequence[Attribute], view_reader: ViewReader, progress: Progress
    ) -> Tensor:
        if (views := self.views) is None:
            if conflicts := [a.name for a in attributes if a.name in VIEW_RANGES]:
                raise FornoError(
                    f"View control needs the name {conflicts[0]!r}, which the dataset uses for "
                    "another attribute. Rename that column, or train with --no-view."
                )
            views = torch.full((len(self), len(VIEW_RANGES)), torch.nan)
        missing_rows = views.isnan().any(1).nonzero()[:, 0]
        for start in range(0, len(missing_rows), 256):
            rows = missing_rows[start : start + 256]
            predicted = view_reader.read(self.store.get_images(rows.tolist(), self.size))
            views[rows] = torch.where(views[rows].isnan(), torch.from_numpy(predicted), views[rows])
            progress("Predicting views", start / len(missing_rows))
        return views


def _compute_cdf(weights: Tensor, is_replayed: Tensor) -> Tensor:
    """Return the cumulative probabilities of rows. Any replayed rows share REPLAY_FRACTION."""
    replayed, real = weights * is_replayed, weights * ~is_replayed
    if replayed.any() and real.any():
        weights = torch.lerp(real / real.sum(), replayed / replayed.sum(), REPLAY_FRACTION)
    return weights.cumsum(0) / weights.sum()


def _extend_to_parent_ranges(conditions: Conditions, datasets: Sequence[Dataset]) -> Conditions:
    """Replayed labels may not reach the ends of the ranges that the parent accepts."""
    inherited = {a.name: a for d in datasets if isinstance(d, ReplayDataset) for a in d.attributes}
    pairs = ((a, inherited.get(a.name, a)) for a in conditions.attributes)
    attributes = (replace(a, low=min(a.low, b.low), high=max(a.high, b.high)) for a, b in pairs)
    return replace(conditions, attributes=tuple(attributes))


def _compute_warp_cost(sources: Tensor, targets: Tensor) -> Tensor:
    """Score N×K source views for N targets by upsampling, anisotropy and masked area."""
    source, target = sources.flatten(0, 1), targets.repeat_interleave(sources.shape[1], 0)
    zoom = (target[:, 1] / source[:, 1]).log()
    stretch = (target[:, 0].deg2rad().cos() / source[:, 0].deg2rad().cos()).log()
    masked = 1 - geometry.compute_visible_fraction(source, target)
    return (zoom.relu() + 0.5 * stretch.abs() + stretch.relu() + masked).view(sources.shape[:2])
