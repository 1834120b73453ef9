"""Inexpensive quality metrics and samples during training."""

import logging
import time
from functools import cached_property

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from forno.imaging.conversion import tensor_to_images, uint8_to_tensor
from forno.imaging.grid import format_caption, make_image_grid
from forno.metrics.distances import frechet_distance
from forno.metrics.diversity import (
    COLLAPSE_THRESHOLD,
    compute_structural_diversity,
    make_thumbnails,
)
from forno.models.gan import Model
from forno.nets.backbones import Backbone
from forno.runtime.device import CPU
from forno.runtime.rng import StepRNG
from forno.storage.atomic import atomic_write
from forno.storage.run_directory import is_collapsed
from forno.training.budget import Budget
from forno.training.recipes.base import Recipe
from forno.training.sampler import Batch

BATCH_SIZE, BATCH_COUNT, DIVERSITY_GROUP_COUNT = 16, 8, 3
MAX_TIME_FRACTION = 0.025  # of the run
GRID_ROWS, GRID_COLUMNS = 4, 10

logger = logging.getLogger("forno")


class Monitor:
    """Compares generated with real images, in the middle stages of the preset's backbone.

    Training uses that backbone too, so the metrics are comparable only within one run.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.run_directory = recipe, recipe.config.run_directory
        backbone = Backbone(recipe.preset.backbone, 96, (2, 3), recipe.config.backbones)
        self.backbone = backbone.to(recipe.runtime.device).freeze(recipe.runtime.dtype)
        self.batch_count = BATCH_COUNT if recipe.sampler.size <= 128 else 2
        self.image_count = 2 * BATCH_SIZE * self.batch_count  # generated for one evaluation
        self.next_time = self.duration = 0.0

    @cached_property
    def real_features(self) -> np.ndarray:
        batches = map(self._sample_batch, range(2 * self.batch_count))
        return np.concatenate([self._extract_features(batch.images) for batch in batches])

    def compute_metrics(self, is_last_save: bool, budget: Budget) -> dict[str, float]:
        """Return the Fréchet `distance` and the diversity `variety`, or nothing if time is short.

        `variety` is the squared distance between two images of one request, divided by that
        between two real images.
        """
        start_time, pairs = time.monotonic(), []
        if start_time < self.next_time and not (is_last_save and self.duration < 1.5):
            return {}
        for index in range(self.batch_count):
            if budget.remaining_seconds <= (time.monotonic() - start_time) / max(index, 1):
                return {}
            batch, rng = self._sample_batch(index), StepRNG(self.recipe.runtime.device, index)
            images = (self.recipe.generate_with_ema(batch, rng) for _ in range(2))
            pairs.append(list(map(self._extract_features, images)))
        mean, std = self.real_features.mean(0), self.real_features.std(0) + 1e-6
        std += 0.1 * std.mean()
        features = (self.real_features, *np.concatenate(pairs, 1))
        real, first, second = (((x - mean) / std).clip(-9, 9) for x in features)
        distance = frechet_distance(real, np.concatenate([first, second]))
        diversity = np.square(first - second).mean() / (2 * real.var(0).mean() + 1e-9)
        metrics = {"distance": distance, "variety": float(diversity)}
        if (structural_diversity := self._compute_structural_diversity()) is not None:
            metrics["diversity"] = structural_diversity
        self.duration = time.monotonic() - start_time
        self.next_time = start_time + self.duration / MAX_TIME_FRACTION
        return metrics

    def report_metrics(self, model: Model) -> None:
        """Plot the log, warn of mode collapse, and save `model` if its entry is the best."""
        *earlier, latest = history = [e for e in self.run_directory.read_log() if "distance" in e]
        if all(latest["distance"] < entry["distance"] for entry in earlier):
            model.save(self.run_directory.best_model_path)
        if is_collapsed(latest, COLLAPSE_THRESHOLD):
            logger.warning(
                "Mode collapse: images of one request differ only %.0f%% as much as real images. "
                "%s holds the best model so far.",
                100 * min(latest["variety"], latest.get("diversity", 1)),
                self.run_directory.best_model_path,
            )  # fmt: skip
        figure = Figure((8, 3))
        figure.subplots_adjust(0.07, 0.16, 0.98, 0.9)
        titles = {"distance": "Fréchet distance (lower is better)", "variety": "Diversity"}
        for axes, (name, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
            axes.plot([e["images"] / 1000 for e in history], [e[name] for e in history], "o-")
            axes.set(title=title, xlabel="kimg", ylim=(0, None))
        with atomic_write(self.run_directory.plot_path, durable=False) as path:
            figure.savefig(path)

    @torch.no_grad()
    def _compute_structural_diversity(self) -> float | None:
        """Compare groups of real images of similar labels with images generated for those."""
        sampler, runtime, generated, real = self.recipe.sampler, self.recipe.runtime, [], []
        labels, views = sampler.labels.nan_to_num(), sampler.views
        for index in range(min(self.batch_count, DIVERSITY_GROUP_COUNT)):
            order = torch.randperm(len(labels), generator=StepRNG(CPU, index).generator)
            distances = (labels[order] - labels[order[0]]).square().sum(1)
            rows = order[distances.argsort(stable=True)[:BATCH_SIZE]]
            images = sampler.store.get_images(rows.tolist(), sampler.size)
            view = None if views is None else runtime.to_device(views[rows])
            inputs = uint8_to_tensor(torch.from_numpy(images)), runtime.to_device(labels[rows])
            fake = self.recipe.generate_with_ema(
                Batch(*inputs, view), StepRNG(runtime.device, index)
            )
            generated.append(make_thumbnails(np.array(tensor_to_images(fake))))
            real.append(make_thumbnails(images))
        return compute_structural_diversity(generated, real)

    def _sample_batch(self, index: int) -> Batch:
        return self.recipe.sampler.sample(BATCH_SIZE, StepRNG(CPU, index), self.recipe.runtime)

    @torch.no_grad()
    def _extract_features(self, images: Tensor) -> np.ndarray:
        pooled = [x.float().mean((2, 3)) for x in self.backbone(images.clamp(-1, 1))]
        return torch.cat(pooled, 1).cpu().double().numpy()


def make_sample_grid(model: Model, budget: Budget) -> Image.Image:
    """Use fixed seeds, and a column for each attribute's maximum and each continuous minimum."""
    columns = [{a.name: a.high} for a in model.attributes]
    columns += [{a.name: a.low} for a in model.attributes if not a.is_binary]
    columns = (columns + [{}] * GRID_COLUMNS)[:GRID_COLUMNS]
    images, captions = [], []
    for seed, request in enumerate(columns * (GRID_ROWS if model.size <= 256 else 1)):
        images.append(model.generate(request, seed=seed))
        captions.append(format_caption(model.attributes, request))
        if budget.remaining_seconds <= 0:
            break
    return make_image_grid(images, captions, GRID_COLUMNS)
