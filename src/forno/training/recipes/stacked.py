"""The base class of the text-to-image baselines: three generator stages and discriminators."""

import copy
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from forno.errors import FornoError
from forno.nets import stacked
from forno.nets.stacked import StageDiscriminator
from forno.runtime.rng import StepRNG
from forno.training.config import RunConfig
from forno.training.optimizers import make_adam
from forno.training.recipes.base import Recipe, update_ema
from forno.training.sampler import Batch, TrainingSampler

LEARNING_RATE, BETAS = 2e-4, (0.5, 0.999)
STAGE_DIVISORS = (4, 2, 1)  # of the image size


class StackedRecipe(Recipe):
    """Trains `stages`. `generator_ema` holds their EMA, and the only copy of the text encoder."""

    generator_ema: stacked.StackedGenerator

    def __init__(
        self, config: RunConfig, sampler: TrainingSampler, token_counts: tuple[int, ...] = ()
    ) -> None:
        super().__init__(config, sampler)
        size, width, z_dim = sampler.size, self.preset.width, self.preset.z_dim
        assert width is not None
        if config.batch_size < 2 * config.shard_count:
            raise FornoError(
                f"{self.preset.name} has batch norms, which need at least 2 images in each "
                "micro-batch. Raise --batch."
            )
        shape = stacked.StackedConfig(size, width, len(self.is_binary), token_counts, z_dim)
        self.generator_ema = stacked.StackedGenerator(shape).eval()
        stacked.init_orthogonal_weights(self.generator_ema.stages)
        self.stages = copy.deepcopy(self.generator_ema.stages).train()
        self.generator_ema.stages.requires_grad_(False)
        condition_dim = shape.text_dim if shape.has_attention else shape.c_dim
        self.discriminators = nn.ModuleList(
            StageDiscriminator(size // divisor, width, condition_dim) for divisor in STAGE_DIVISORS
        )
        stacked.init_orthogonal_weights(self.discriminators)
        self.discriminators.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.to(self.runtime.device)
        networks = (self.stages, self.discriminators)
        self.optimizers = [make_adam(n.parameters(), LEARNING_RATE, BETAS) for n in networks]

    @torch.no_grad()
    def generate_with_ema(self, batch: Batch, rng: StepRNG) -> Tensor:
        z = rng.normal(len(batch.labels), self.preset.z_dim)
        noise = self.generator_ema.sample_noise(len(z), rng.generator)
        return self.generator_ema(z, batch.labels.nan_to_num(), noise, dtype=self.runtime.dtype)

    def sample_latents(self, count: int, rng: StepRNG) -> tuple[Tensor, Tensor]:
        """Return z, and the noise of the conditioning augmentation."""
        config = self.generator_ema.config
        return rng.normal(count, config.z_dim), rng.normal(count, config.c_dim)

    def extract_features(
        self, *pyramids: Sequence[Tensor]
    ) -> Iterator[tuple[StageDiscriminator, list[Tensor]]]:
        """Yield each stage's discriminator, and its features of that level of each pyramid."""
        for stage, discriminator in enumerate(self.discriminators):
            assert isinstance(discriminator, StageDiscriminator)
            yield discriminator, [discriminator(pyramid[stage]) for pyramid in pyramids]

    def compute_generator_loss(self, fake_pyramid: Sequence[Tensor], condition: Tensor) -> Tensor:
        """Return the adversarial loss, summed over both heads of every stage."""
        terms = [
            real_loss(d.conditional(features, condition)) + real_loss(d.unconditional(features))
            for d, (features,) in self.extract_features(fake_pyramid)
        ]
        return torch.stack(terms).sum()

    def update_generator_ema(self, half_life_steps: float) -> None:
        """Average the batch norm statistics as well as the parameters."""
        ema, current = (
            [tensor for tensor in stages.state_dict().values() if tensor.is_floating_point()]
            for stages in (self.generator_ema.stages, self.stages)
        )
        update_ema(ema, current, half_life_steps)


def make_pyramid(images: Tensor) -> list[Tensor]:
    """Return `images` at the resolution of each stage."""
    sizes = (images.shape[-1] // divisor for divisor in STAGE_DIVISORS[:-1])
    return [*(F.interpolate(images, s, mode="bilinear", antialias=True) for s in sizes), images]


def real_loss(logits: Tensor) -> Tensor:
    """Mean binary cross-entropy with the target 1."""
    return F.softplus(-logits).mean()


def fake_loss(logits: Tensor) -> Tensor:
    return F.softplus(logits).mean()


def kl_loss(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL divergence from N(0, 1), averaged over dimensions."""
    return (mean.square() + log_variance.exp() - log_variance - 1).mean() / 2
