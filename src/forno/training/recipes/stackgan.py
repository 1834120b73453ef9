"""StackGAN2 on the retrieval model's text features. With a cycle loss, it is CookGAN."""

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from forno.nets.classifier import Classifier
from forno.progress import Progress
from forno.runtime.rng import StepRNG
from forno.training.budget import Budget
from forno.training.checkpoint import Checkpointer
from forno.training.config import RunConfig
from forno.training.presets import StackGanPreset
from forno.training.recipes import stacked
from forno.training.recipes.base import PRETRAINING_FRACTION, Update, backpropagate
from forno.training.recipes.stacked import fake_loss, kl_loss, make_pyramid, real_loss
from forno.training.retrieval import build_retrieval, fit_retrieval
from forno.training.sampler import Batch, TrainingSampler

KL_WEIGHT = 2


class StackGanRecipe(stacked.StackedRecipe):
    preset: StackGanPreset

    def __init__(self, config: RunConfig, sampler: TrainingSampler) -> None:
        attributes, backbone = sampler.conditions.attributes, config.preset.backbone
        retrieval = build_retrieval(attributes, sampler.size, config.backbones, backbone=backbone)
        super().__init__(config, sampler, retrieval.config.token_counts)
        retrieval.to(self.runtime.device).eval()
        if config.pretrained_weights:
            retrieval.load_state_dict(config.pretrained_weights)
        # Only the encoders that are used after pretraining are registered, and so checkpointed.
        self.generator_ema.text = retrieval.text
        self.image_encoder = retrieval.image if self.preset.cycle_weight else None
        self._fit_retrieval = partial(fit_retrieval, retrieval, sampler, self.runtime)

    def initialize(self, budget: Budget, progress: Progress, checkpointer: Checkpointer) -> None:
        if not self.config.pretrained_weights:
            budget = budget.take_fraction(PRETRAINING_FRACTION)
            self._fit_retrieval(budget, self.config.seed, progress, checkpointer=checkpointer)

    @cached_property
    @torch.no_grad()
    def text_cache(self) -> tuple[Tensor, Tensor]:
        """The distinct label vectors of the training images, and the text feature of each."""
        labels = self.runtime.to_device(self.sampler.labels.nan_to_num().unique(dim=0))
        return labels, torch.cat([self.generator_ema.text(chunk) for chunk in labels.split(64)])

    @cached_property
    def cycle_encoders(self) -> list[Classifier]:
        """The frozen image encoder for each stage, with an input size proportional to its own."""
        assert self.image_encoder is not None
        frozen = copy.deepcopy(self.image_encoder).requires_grad_(False)
        network = frozen.backbone.freeze(self.runtime.dtype).network
        input_size = max(frozen.backbone.input_size, self.sampler.size)
        encoders = [copy.deepcopy(frozen, {id(network): network}) for _ in stacked.STAGE_DIVISORS]
        for encoder, divisor in zip(encoders, stacked.STAGE_DIVISORS, strict=True):
            encoder.backbone.input_size = input_size // divisor
        return encoders

    def compute_gradients(self, batch: Batch, rng: StepRNG, step: int) -> Iterator[Update]:
        generator_optimizer, discriminator_optimizer = self.optimizers
        cached_labels, cached_features = self.text_cache
        text = cached_features[torch.cdist(batch.labels.nan_to_num(), cached_labels).argmin(1)]
        mismatched, differs = self.sample_mismatched(batch, rng, step)
        reals, (z, noise) = make_pyramid(batch.images), self.sample_latents(len(text), rng)
        with self.runtime.autocast():
            fakes, mean, log_variance = self.stages(z, text, noise)
            pyramids = (reals, make_pyramid(mismatched), [x.detach() for x in fakes])
            condition, losses = mean.detach(), []
            for discriminator, (real, mismatch, fake) in self.extract_features(*pyramids):
                losses += [
                    real_loss(discriminator.conditional(real, condition)),
                    (F.softplus(discriminator.conditional(mismatch, condition)) * differs).mean(),
                    fake_loss(discriminator.conditional(fake, condition)),
                    real_loss(discriminator.unconditional(real)),
                    real_loss(discriminator.unconditional(mismatch)),
                    fake_loss(discriminator.unconditional(fake)),
                ]
        loss = torch.stack(losses).sum()
        yield backpropagate(loss, discriminator_optimizer, discriminator=loss)

        with self.runtime.autocast():
            terms = {"generator": self.compute_generator_loss(fakes, mean)}
        terms["kl"] = kl_loss(mean, log_variance)
        loss = terms["generator"] + KL_WEIGHT * terms["kl"]
        if self.preset.cycle_weight:
            terms["cycle"] = self._compute_cycle_loss(fakes, reals)
            loss = loss + self.preset.cycle_weight * terms["cycle"]
        yield backpropagate(loss, generator_optimizer, **terms)

    def on_step_end(self, step: int, losses: dict[str, Tensor]) -> None:
        self.update_generator_ema(0)  # StackGAN2 and CookGAN use no EMA

    def _compute_cycle_loss(self, fakes: Sequence[Tensor], reals: Sequence[Tensor]) -> Tensor:
        stages = zip(self.cycle_encoders, fakes, reals, strict=True)
        cosines = [F.cosine_similarity(encode(fake), encode(real)) for encode, fake, real in stages]
        return (1 - torch.stack(cosines)).mean(1).sum()
