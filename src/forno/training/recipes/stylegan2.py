"""The recipe of both MPG papers: StyleGAN2 with lazy R1, a frozen classifier and a regressor."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from forno.imaging.ada import AdaptiveAugment
from forno.models.gan import StoredClassifier
from forno.nets.backbones import WeightSource
from forno.nets.classifier import Classifier, choose_input_size
from forno.nets.discriminator import Discriminator
from forno.nets.generator import GeneratorConfig
from forno.progress import Progress
from forno.runtime.rng import StepRNG
from forno.training.budget import Budget
from forno.training.checkpoint import Checkpointer
from forno.training.classifier import fit_classifier
from forno.training.config import RunConfig
from forno.training.losses import attribute_loss, impute_labels, r1_penalty, to_paper_units
from forno.training.optimizers import make_adam
from forno.training.presets import StyleGan2Preset
from forno.training.recipes.base import EMA_RAMP_UP, PRETRAINING_FRACTION, Update, backpropagate
from forno.training.recipes.mpg import MpgRecipe, append_view
from forno.training.sampler import Batch, TrainingSampler

R1_INTERVAL, R1_WEIGHT = 16, 10
VIEW_WEIGHT = 32  # the authors sum over four attributes and their batch of eight
EMA_HALF_LIFE_STEPS = 10_000 / 32
CLASSIFIER_IMAGE_COUNT = 320_000  # the paper's 5,000 steps


def build_discriminator(preset: StyleGan2Preset, config: GeneratorConfig) -> Discriminator:
    embedding_dim = config.embedding_dim if preset.conditional else 0
    return Discriminator(config.channels, embedding_dim, unconditional=preset.unconditional)


def build_classifier(sampler: TrainingSampler, backbone: str, weights: WeightSource) -> Classifier:
    return Classifier(backbone, choose_input_size(sampler.size), len(sampler.is_binary), weights)


class StyleGan2Recipe(MpgRecipe):
    preset: StyleGan2Preset

    def __init__(self, config: RunConfig, sampler: TrainingSampler) -> None:
        super().__init__(config, sampler)
        self.discriminator = build_discriminator(self.preset, self.generator.config)
        self._discriminate = config.maybe_compile(self.discriminator.__call__)
        self.augment = AdaptiveAugment() if self.preset.augment else None
        self.classifier = None
        if len(self.is_binary) and self.preset.attribute_weight:
            self.classifier = build_classifier(sampler, self.preset.backbone, config.backbones)
        self.to(self.runtime.device)
        # The correction for lazy regularization. The authors apply it to the unregularized G too.
        self.optimizers = [
            make_adam(network.parameters(), 0.002 * ratio, (0.0, 0.99**ratio))
            for network, ratio in ((self.generator, 4 / 5), (self.discriminator, 16 / 17))
        ]

    def initialize(self, budget: Budget, progress: Progress, checkpointer: Checkpointer) -> None:
        super().initialize(budget, progress, checkpointer)
        if self.classifier and self.config.pretrained_weights:
            self.classifier.load_state_dict(self.config.pretrained_weights)
        elif self.classifier:
            budget = budget.take_fraction(PRETRAINING_FRACTION).limit_images(CLASSIFIER_IMAGE_COUNT)
            fit_classifier(
                self.classifier, self.sampler, self.runtime, budget, self.config.seed, progress,
                checkpointer=checkpointer,
            )  # fmt: skip

    @cached_property
    def frozen_classifier(self) -> Classifier | None:
        """A copy with fused batch norms. Checkpoints store the original."""
        frozen = copy.deepcopy(self.classifier)
        if frozen is not None:
            frozen.backbone.freeze(self.runtime.dtype)
        return frozen

    def export_classifier(self) -> StoredClassifier | None:
        if self.classifier is None:
            return None
        input_size, tensors = self.classifier.backbone.input_size, self.classifier.state_dict()
        return StoredClassifier("paper", self.preset.backbone, input_size, tensors)

    def compute_gradients(self, batch: Batch, rng: StepRNG, step: int) -> Iterator[Update]:
        generator_optimizer, discriminator_optimizer = self.optimizers
        preset, classifier, labels = self.preset, self.frozen_classifier, batch.labels.nan_to_num()

        def augment(images: Tensor) -> Tensor:
            return self.augment(images, rng) if self.augment else images

        with torch.no_grad():
            if classifier and self.sampler.has_unknown_labels:
                logits = classifier(batch.images)
                labels = impute_labels(batch.labels, logits, self.is_binary, rng, self.categories)
            fake_images = augment(self.generate(labels, batch.view, rng)[-1])
            real_images = augment(batch.images)
            # The label encoders are trained only with G.
            branches = self._bind_branches(self._discriminate, labels, batch.view)

        real_logits = torch.stack([branch(real_images) for branch in branches])
        fake_logits = torch.stack([branch(fake_images) for branch in branches])
        loss = (F.softplus(-real_logits) + F.softplus(fake_logits)).mean(1).sum()
        terms = {"discriminator": loss}
        if preset.conditional and preset.mismatch_weight:
            mismatched, differs = self.sample_mismatched(batch, rng, step)
            terms["mismatch"] = (F.softplus(branches[-1](augment(mismatched))) * differs).mean()
            loss = loss + preset.mismatch_weight * terms["mismatch"]
        if self.augment:
            terms["real_sign"] = real_logits[0].sign().mean()
        yield backpropagate(loss, discriminator_optimizer, **terms)
        if step % R1_INTERVAL == 0:
            # The gradient is taken after augmentation, which is thus never differentiated twice.
            with torch.no_grad():
                branches = self._bind_branches(self.discriminator, labels, batch.view)
            r1 = torch.stack([r1_penalty(branch, real_images) for branch in branches]).sum()
            weight = R1_WEIGHT / 2 if preset.conditional else R1_WEIGHT  # as in each paper's code
            yield backpropagate(R1_INTERVAL * weight * r1, discriminator_optimizer, r1=r1)

        images = self.generate(labels, batch.view, rng)[-1]
        fake_images = augment(images)
        branches = self._bind_branches(self._discriminate, labels, batch.view)
        self.discriminator.requires_grad_(False)  # or compiled code computes its gradients too
        fake_logits = torch.stack([branch(fake_images) for branch in branches])
        self.discriminator.requires_grad_(True)
        loss = F.softplus(-fake_logits).mean(1).sum()
        terms = {"generator": loss}
        if classifier:
            terms["attributes"] = attribute_loss(classifier(images), labels, self.is_binary)
            loss = loss + preset.attribute_weight * terms["attributes"]
        if (reader := self.config.view_reader) and batch.view is not None and preset.view_weight:
            terms["view"] = to_paper_units(reader.network(images) - batch.view).square().mean()
            loss = loss + preset.view_weight * VIEW_WEIGHT * terms["view"]
        yield backpropagate(loss, generator_optimizer, **terms)

    def on_step_end(self, step: int, losses: dict[str, Tensor]) -> None:
        limit = EMA_RAMP_UP * step if self.preset.ema_ramp_up else math.inf
        self.update_generator_ema(min(EMA_HALF_LIFE_STEPS, limit))
        if self.augment:
            self.augment.update_probability(losses["real_sign"], self.config.batch_size, step)
            losses["augment"] = self.augment.probability.clone()

    def _bind_branches(
        self, discriminate: Callable[..., Tensor], labels: Tensor, view: Tensor | None
    ) -> list[Callable[[Tensor], Tensor]]:
        """Return the discriminator's branches as functions of images, the unconditional first."""
        branch = partial(discriminate, dtype=self.runtime.dtype)
        branches: list[Callable[[Tensor], Tensor]] = [branch] if self.preset.unconditional else []
        if self.preset.conditional:
            embeddings = self.generator.embed_labels(append_view(labels, view))
            branches.append(partial(branch, embeddings=embeddings))
        return branches
