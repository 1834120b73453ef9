"""Pair generated images with real ones through their codes, and compute reconstruction losses."""

from collections.abc import Iterable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from forno.imaging.conversion import uint8_to_tensor
from forno.nets.backbones import Backbone
from forno.nets.generator import Generator
from forno.nets.prior import COLOR_CHANNELS, RANK, encode_colors
from forno.progress import Progress
from forno.runtime.device import CPU, Runtime
from forno.runtime.rng import StepRNG
from forno.training.budget import Budget
from forno.training.codes import encode_images, fit_prior, fit_projection, pool_features
from forno.training.sampler import TrainingSampler

MAX_FITTED_IMAGES, PROJECTION_IMAGES, ENCODING_BATCH_SIZE = 3072, 128, 32
PAIRED_FRACTION = 0.85
PAIRED_EPOCHS = 30  # pairing then decays to 0 over as many epochs, which limits memorization
FULL_CODE_IMAGES = 8000  # until then some codes are not projected, which teaches texture faster
CODE_NOISE_STD = 0.3


class RepeatingRNG(StepRNG):
    """Samples from `rng`, but repeats the first result for a call with equal arguments."""

    def __init__(self, rng: StepRNG) -> None:
        vars(self).update(vars(rng))
        for name in ("uniform", "normal", "integers"):
            setattr(self, name, cache(getattr(rng, name)))


class CodeSampler:
    """Fits the prior of `generator`, and provides the codes of each training batch."""

    def __init__(
        self, generator: Generator, backbone: Backbone, sampler: TrainingSampler, runtime: Runtime
    ) -> None:
        assert generator.prior
        self.prior, self.select_labels = generator.prior, generator.select_labels
        self.backbone, self.sampler, self.runtime = backbone, sampler, runtime
        self.paired_probability, self.full_code_probability = torch.ones(2, device=runtime.device)

    def fit_prior(self, budget: Budget, progress: Progress) -> None:
        """Fit to the codes of as many training images as `budget` allows."""
        sampler, prior = self.sampler, self.prior
        rows = torch.randperm(len(sampler), generator=StepRNG(CPU, 0).generator)[:MAX_FITTED_IMAGES]
        batches = map(self._load_images, rows[:PROJECTION_IMAGES].split(ENCODING_BATCH_SIZE))
        fit_projection(prior, torch.cat([self._extract_features(images) for images in batches]))
        codes: list[Tensor] = []
        for images in map(self._load_images, rows.split(ENCODING_BATCH_SIZE)):
            flips = [images, images.flip(3)] if sampler.config.flip_probability else [images]
            codes.extend(torch.stack([self._encode_images(x) for x in flips], 1).flatten(2).cpu())
            progress("Fitting the prior", len(codes) / len(rows))
            if budget.remaining_seconds <= 0:
                break
        labels = self.select_labels(sampler.labels[rows[: len(codes)]])
        is_class = torch.zeros(labels.shape[1], dtype=torch.bool)
        for columns in sampler.categories:
            is_class[columns] = True
        fit_prior(prior, torch.stack(codes), labels, is_class)

    def update_schedules(self, image_count: int, fraction: float) -> float:
        """Return the probability of pairing, relative to its initial value."""
        decay = min(max(2 - image_count / (PAIRED_EPOCHS * self.sampler.epoch_size), 0), 1)
        self.paired_probability.fill_(PAIRED_FRACTION * decay)
        self.full_code_probability.fill_(1 - max(image_count / FULL_CODE_IMAGES, 2 * fraction))
        return decay

    @torch.no_grad()
    def sample_codes(self, images: Tensor, labels: Tensor, rng: StepRNG) -> tuple[Tensor, Tensor]:
        """Return a code for each image, and whether it encodes that image or samples the prior."""
        prior, count, labels = self.prior, len(images), self.select_labels(labels)
        full = self._encode_images(images)
        weights, z = prior.project(labels, full)
        z = (1 - CODE_NOISE_STD**2) ** 0.5 * z + CODE_NOISE_STD * rng.normal(*z.shape)
        is_paired = rng.uniform(0, 1, count, 1, 1, 1) < self.paired_probability
        is_full = rng.uniform(0, 1, count, 1, 1, 1) < self.full_code_probability
        paired = full.where(is_full, prior.decode(labels, weights, z))
        sampled = prior(labels, rng.normal(count, RANK + len(prior.means)))
        return paired.where(is_paired, sampled), is_paired.flatten()

    def _load_images(self, rows: Tensor) -> Tensor:
        images = torch.from_numpy(self.sampler.store.get_images(rows.tolist(), self.sampler.size))
        return uint8_to_tensor(self.runtime.to_device(images))

    def _extract_features(self, images: Tensor) -> Tensor:
        return pool_features(self.backbone(images)[1:3])

    def _encode_images(self, images: Tensor) -> Tensor:
        return encode_images(images, self._extract_features(images), self.prior)


def compute_code_losses(
    fake: Tensor, real: Tensor, stage_pairs: Iterable[tuple[Tensor, Tensor]], codes: Tensor,
    is_paired: Tensor,
) -> dict[str, Tensor]:  # fmt: skip
    """Return the L1 losses of paired images and of unpaired images, by log key."""
    pixel_errors = _compute_l1(*(F.avg_pool2d(x, x.shape[-1] // 32) for x in (fake, real)))
    feature_errors = torch.stack([_compute_l1(*pair) for pair in stage_pairs]).mean(0)
    # Without a real target, this term prevents the generator from ignoring its code.
    color_errors = _compute_l1(encode_colors(fake), codes[:, :COLOR_CHANNELS])
    return {
        "reconstruction": ((pixel_errors + feature_errors) * is_paired).mean(),
        "color": (color_errors * ~is_paired).mean(),
    }


def _compute_l1(first: Tensor, second: Tensor) -> Tensor:
    return (first - second).abs().mean((1, 2, 3), dtype=torch.float32)
