"""The base class of the recipes that train the MPG generator."""

import copy
from dataclasses import replace

import torch
from torch import Tensor

from forno.imaging.geometry import Crop
from forno.nets.generator import Generator
from forno.progress import Progress
from forno.runtime.rng import StepRNG
from forno.training.budget import Budget
from forno.training.checkpoint import Checkpointer
from forno.training.codes import choose_component_count
from forno.training.config import RunConfig
from forno.training.losses import to_paper_units
from forno.training.presets import MpgPreset
from forno.training.recipes.base import Recipe, update_ema
from forno.training.sampler import Batch, TrainingSampler
from forno.training.warm_start import adapt_generator_config, copy_parent_weights


class MpgRecipe(Recipe):
    preset: MpgPreset
    generator_ema: Generator

    def __init__(
        self, config: RunConfig, sampler: TrainingSampler, code_prior: bool = False
    ) -> None:
        super().__init__(config, sampler)
        architecture = self.preset.make_generator_config(sampler.full_size, sampler.conditions)
        if config.parent:
            architecture = adapt_generator_config(config.parent, architecture, sampler.conditions)
        # A coordinate map and its object noise determine the layout, as a code would.
        self.fits_prior = code_prior and not architecture.has_coordinate_map
        if self.fits_prior:
            component_count = choose_component_count(len(sampler))
            architecture = replace(architecture, prior_components=component_count)
        self.generator = Generator(architecture).to(self.runtime.device)
        self.generator_ema = copy.deepcopy(self.generator).requires_grad_(False)
        self._forward = config.maybe_compile(self.generator.forward_rgb_outputs)

    def initialize(self, budget: Budget, progress: Progress, checkpointer: Checkpointer) -> None:
        if parent := self.config.parent:
            for generator in (self.generator, self.generator_ema):
                copy_parent_weights(generator, self.sampler.conditions, parent)

    def generate_with_ema(self, batch: Batch, rng: StepRNG) -> Tensor:
        return self.generate(batch.labels.nan_to_num(), batch.view, rng, use_ema=True)[-1]

    def generate(
        self,
        labels: Tensor,
        view: Tensor | None,
        rng: StepRNG,
        crop: Crop | None = None,
        use_ema: bool = False,
        codes: Tensor | None = None,
    ) -> list[Tensor]:
        """Sample latents and noise, and return each block's RGB output.

        The last output is a `crop` of the full size, or else the whole frame at `sampler.size`.
        """
        generator = self.generator_ema if use_ema else self.generator
        count, size = len(labels), None if crop else self.sampler.size
        w = generator.map_latents(rng.normal(count, generator.config.z_dim))
        if probability := self.preset.style_mixing:
            crossover = rng.integers(1, generator.num_ws, 1)
            crossover = torch.where(rng.bernoulli(probability, 1), crossover, generator.num_ws)
            w = generator.mix_styles(w, generator.map_latents(rng.normal(*w.shape)), crossover)
        noise = generator.sample_noise(count * rng.shard_count, rng.generator, size)
        noise = [rng.select_shard(maps) for maps in noise]
        forward = generator.forward_rgb_outputs if use_ema else self._forward
        labels = append_view(labels, view)
        return forward(w, labels, noise, view, self.runtime.dtype, size, crop, codes=codes)

    def update_generator_ema(self, half_life_steps: float) -> None:
        update_ema(self.generator_ema.parameters(), self.generator.parameters(), half_life_steps)


def append_view(labels: Tensor, view: Tensor | None) -> Tensor:
    """Return the input of the label encoders."""
    return labels if view is None else torch.cat([labels, to_paper_units(view)], 1)
