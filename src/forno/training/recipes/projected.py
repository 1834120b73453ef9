"""A Projected GAN with a jointly trained classifier. docs/training.md describes the objective."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from forno.imaging.augment import jitter_color, jitter_position
from forno.models.gan import StoredClassifier
from forno.nets import projected
from forno.nets.backbones import Backbone
from forno.nets.projected import ProjectedDiscriminator
from forno.progress import Progress
from forno.runtime.device import CPU
from forno.runtime.rng import StepRNG
from forno.training.budget import Budget
from forno.training.checkpoint import Checkpointer
from forno.training.config import RunConfig
from forno.training.initialization import scale_initial_weights
from forno.training.losses import (
    attribute_loss,
    clip_per_sample_gradients,
    impute_labels,
    masked_background_loss,
    view_loss,
)
from forno.training.optimizers import (
    Muon,
    get_parameters,
    make_adam,
    set_learning_rates,
    split_kernels,
)
from forno.training.presets import ProjectedPreset
from forno.training.recipes.base import PRETRAINING_FRACTION, Update
from forno.training.recipes.cuda_graph import CudaGraphStep
from forno.training.recipes.mpg import MpgRecipe
from forno.training.recipes.reconstruction import CodeSampler, RepeatingRNG, compute_code_losses
from forno.training.recipes.semantic import SemanticLoss
from forno.training.sampler import Batch, TrainingSampler
from forno.training.warm_start import copy_parent_classifier

HEAD_LR, PIXEL_LR, CLASSIFIER_LR = 0.001, 0.004, 0.002
# The generator's Muon and Adam learning rates, then their momenta. Reconstruction allows more.
ADVERSARIAL_OPTIONS, RECONSTRUCTION_OPTIONS = (0.01, 0.005, 0.5, 0.0), (0.013, 0.009, 0.8, 0.5)
# The weights of a code prior's loss terms, without and with a semantic backbone.
L1_WEIGHTS = {"reconstruction": 75, "color": 20}
SEMANTIC_WEIGHTS = {"reconstruction": 35, "color": 20, "semantic": 40, "mmd": 60}
SEMANTIC_ATTRIBUTE_GAIN = 1.5  # or the added losses reduce attribute accuracy
PIXEL_WEIGHT, BACKGROUND_WEIGHT, CONSISTENCY_WEIGHT, CROP_WEIGHT = 0.5, 8, 30, 0.7
VIEW_WEIGHTS = (1.5, 7.5)  # it rises as the learning rate decays, which allows more precision
BACKBONE_INPUT_SIZES = {32: 96, 64: 128, 128: 160}  # for each image size; otherwise 224
MAX_TRANSLATION, DROPOUT = 0.1, 0.2
TARGET_HINGE_LOSS, NOISE_STD_STEP, MAX_NOISE_STD = 0.75, 0.003, 0.5  # the loss at chance is 2
INIT_FREEZE_STEPS = 80  # a pretrained generator is frozen while the new discriminator trains
EMA_HALF_LIFE_FRACTION = 0.04  # of the steps so far


class FeatureBatch(NamedTuple):
    """Augmented images, their features and their transformed views."""

    images: Tensor
    features: list[Tensor]
    view: Tensor | None


class ProjectedRecipe(MpgRecipe):
    preset: ProjectedPreset

    def __init__(self, config: RunConfig, sampler: TrainingSampler) -> None:
        super().__init__(config, sampler, cast(ProjectedPreset, config.preset).code_prior)
        size, crop_size = sampler.size, sampler.full_size // 2
        input_size = BACKBONE_INPUT_SIZES.get(size, 224)
        self.discriminator = self._build_discriminator(size, input_size, not self.fits_prior)
        self.crop_discriminator = self.code_sampler = self.semantic_loss = None
        if self.fits_prior:
            backbone = self.discriminator.backbones[0]
            self.code_sampler = CodeSampler(self.generator, backbone, sampler, self.runtime)
            if name := self.preset.semantic_backbone:
                self.semantic_loss = SemanticLoss(name, size, config.backbones, self.runtime)
        if crop_size >= size:
            input_size = min(max(crop_size, 96), 224)
            self.crop_discriminator = self._build_discriminator(crop_size, input_size, True)
        discriminators = [d for d in (self.discriminator, self.crop_discriminator) if d]
        self._extractors = {d: config.maybe_compile(d.extract_features) for d in discriminators}

        def collect_parameters(name: str) -> list[Tensor]:
            modules = filter(None, (getattr(d, name) for d in discriminators))
            return [parameter for module in modules for parameter in module.parameters()]

        kernels, others = split_kernels(self.generator)
        multiplier, betas = self.preset.generator_lr_multiplier, (0.0, 0.99)
        head_lr = HEAD_LR * self.preset.discriminator_lr_multiplier
        options = RECONSTRUCTION_OPTIONS if self.fits_prior else ADVERSARIAL_OPTIONS
        muon_lr, adam_lr, momentum, beta1 = options
        self.generator_optimizers = [
            Muon(kernels, muon_lr * multiplier, momentum, self.runtime.dtype),
            make_adam(others, adam_lr * multiplier, (beta1, 0.99)),
        ]
        self.discriminator_optimizers = [
            make_adam(collect_parameters("heads"), head_lr, betas),
            make_adam(collect_parameters("pixel_discriminator"), PIXEL_LR, betas),
            make_adam(collect_parameters("classifier"), CLASSIFIER_LR, (0.9, 0.99)),
        ]
        self.optimizers = self.generator_optimizers + self.discriminator_optimizers
        self.view_weight = torch.tensor(VIEW_WEIGHTS[0], device=self.runtime.device)
        self._graph_step: CudaGraphStep | None = None

    def compute_objective(
        self, discriminator: ProjectedDiscriminator, batch: Batch, rng: StepRNG
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Return the discriminator's loss, the generator's loss, and their terms by log key."""
        preset, is_binary, autocast = self.preset, self.is_binary, self.runtime.autocast
        code_sampler = None if batch.crop else self.code_sampler
        # Reconstruction needs the same augmentation of each real image and its generated image.
        augmentation_rng = RepeatingRNG(rng) if code_sampler else rng

        # 1. The classifier trains on real images, and imputes their unknown labels.
        real = self.augment_and_extract(discriminator, batch.images, batch, augmentation_rng)
        shape = len(real.images), discriminator.classifier.out.in_features
        mask = rng.bernoulli(1 - DROPOUT, *shape)
        with autocast():
            predictions = discriminator.classify(real.features, mask / (1 - DROPOUT))
        labels = impute_labels(batch.labels, predictions, is_binary, rng, self.categories)
        terms = {"classifier": attribute_loss(predictions, batch.labels, is_binary)}

        # 2. One generated batch, with the same labels, views and mask, serves both losses.
        codes = None
        if code_sampler:
            codes, is_paired = code_sampler.sample_codes(batch.images, labels, rng)
        rgb_outputs = self.generate(labels, batch.view, rng, batch.crop, codes=codes)
        images = rgb_outputs[-1]
        images.register_hook(clip_per_sample_gradients)
        masked = images if batch.visibility_mask is None else images * batch.visibility_mask
        fake = self.augment_and_extract(discriminator, masked, batch, augmentation_rng)

        # 3. The hinge loss of each head and of any pixel discriminator.
        with autocast():
            real_logits = discriminator(real.features, labels, real.view)
            fake_logits = discriminator(fake.features, labels, fake.view)
        pairs = list(zip(real_logits, fake_logits, strict=True))
        terms["generator"] = -cast(Tensor, sum(logits.mean() for logits in fake_logits))
        if network := discriminator.pixel_discriminator:
            dtype = self.runtime.dtype
            pairs.append((network(real.images, dtype), network(fake.images, dtype)))
            terms["generator"] = terms["generator"] - PIXEL_WEIGHT * pairs[-1][1].mean()
        hinge_losses = [F.relu(1 - a).mean() + F.relu(1 + b).mean() for a, b in pairs]
        terms["discriminator"] = torch.stack(hinge_losses).sum()

        # 4. The classifier must recover the labels from the generated images.
        with autocast():
            outputs = discriminator.classify(fake.features)
        negative_weight = preset.negative_label_weight
        terms["attributes"] = attribute_loss(outputs, labels, is_binary, negative_weight)
        weight = preset.attribute_weight * (SEMANTIC_ATTRIBUTE_GAIN if self.semantic_loss else 1)
        loss = terms["generator"] + weight * len(is_binary) * terms["attributes"]

        # 5. The generator's regularizers.
        if codes is not None:
            stage_pairs = zip(fake.features[1:], real.features[1:], strict=True)
            terms |= compute_code_losses(images, batch.images, stage_pairs, codes, is_paired)
            if self.semantic_loss:
                terms |= self.semantic_loss(fake.images, real.images, is_paired)
            weights = SEMANTIC_WEIGHTS if self.semantic_loss else L1_WEIGHTS
            loss = loss + sum(weight * terms[name] for name, weight in weights.items())
        if batch.visibility_mask is not None and batch.view is not None:
            terms["unseen"] = masked_background_loss(images, batch.view, batch.visibility_mask)
            loss = loss + BACKGROUND_WEIGHT * terms["unseen"]
        if batch.crop:  # the high-resolution blocks must preserve what all the images trained
            coarse = rgb_outputs[self.sampler.size.bit_length() - 3].detach()
            downsampled = F.avg_pool2d(images, images.shape[-1] // coarse.shape[-1])
            terms["disagreement"] = (downsampled - coarse).abs().mean()
            loss = CROP_WEIGHT * (loss + CONSISTENCY_WEIGHT * terms["disagreement"])
        elif (view_reader := self.config.view_reader) and batch.view is not None:
            # Every second image, which halves the regressor's cost.
            terms["view"] = view_loss(view_reader.network(images[::2]), batch.view[::2])
            loss = loss + self.view_weight * terms["view"]
        return terms["discriminator"] + terms["classifier"], loss, terms

    def augment_and_extract(
        self, discriminator: ProjectedDiscriminator, images: Tensor, batch: Batch, rng: StepRNG
    ) -> FeatureBatch:
        # With zero padding, a gray border would be indistinguishable from a larger translation.
        images = jitter_color(images, rng)
        images, offsets = jitter_position(images, rng, MAX_TRANSLATION, "reflection")
        images = torch.addcmul(images, rng.normal(*images.shape), discriminator.instance_noise_std)
        if (view := batch.view) is not None:
            view = batch.crop.transform_view(view) if batch.crop else view
            view = view + F.pad(offsets, (2, 0))
        return FeatureBatch(images, self._extractors[discriminator](images), view)

    def sample_batch(self, count: int, rng: StepRNG) -> Batch:
        return self.sampler.sample(
            count, rng, self.runtime, oversample=self.preset.oversample_rare_labels,
            warp_fraction=self.preset.view_warp_fraction, crop_count=max(1, count // 3),
        )  # fmt: skip

    def compute_gradients(self, batch: Batch, rng: StepRNG, step: int) -> Iterator[Update]:
        # A graph replay overwrites the gradients, so it cannot accumulate them.
        use_graph = self.config.compile and batch.images.is_cuda and self.config.accumulate == 1
        if use_graph and not self._graph_step:
            parameters = get_parameters(*self.optimizers)
            self._graph_step = CudaGraphStep(self._backpropagate, parameters, batch, rng)
        yield Update(self.optimizers, (self._graph_step or self._backpropagate)(batch, rng))

    def _backpropagate(self, batch: Batch, rng: StepRNG) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = {}
        for prefix, discriminator in self._get_discriminators().items():
            inputs = batch.high_resolution_crops if prefix else batch
            assert inputs is not None
            d_loss, g_loss, terms = self.compute_objective(discriminator, inputs, rng)
            d_loss.backward(inputs=list(discriminator.parameters()), retain_graph=True)
            g_loss.backward(inputs=get_parameters(*self.generator_optimizers))
            losses |= {prefix + name: term for name, term in terms.items()}
        return losses

    def update_schedules(self, step: int, fraction: float) -> None:
        generator_steps = step + 1.0
        if self.config.parent:
            # The schedule is compressed if INIT_FREEZE_STEPS would exceed `init_warmup_fraction`.
            scaled_steps = INIT_FREEZE_STEPS * fraction / self.preset.init_warmup_fraction
            generator_steps = max(0, max(generator_steps, scaled_steps) - INIT_FREEZE_STEPS)
        code_sampler, image_count = self.code_sampler, step * self.config.batch_size
        if code_sampler and code_sampler.update_schedules(image_count, fraction) > 0.5:
            self.discriminator.instance_noise_std.zero_()  # it would hide blurry reconstructions
        fraction = 0 if self.preset.lr_schedule == "constant" else fraction
        decay, (low, high) = 0.1 + 1.8 * (1 - fraction), VIEW_WEIGHTS
        set_learning_rates(self.generator_optimizers, generator_steps, decay)
        set_learning_rates(self.discriminator_optimizers, step + 1, decay)
        self.view_weight.fill_(low + (high - low) * max(0, 2 * fraction - 1))

    def on_step_end(self, step: int, losses: dict[str, Tensor]) -> None:
        # Raise instance_noise_std while the mean hinge loss is below TARGET_HINGE_LOSS; otherwise
        # lower it. The gradients of a discriminator that overfits outweigh the attribute loss.
        for prefix, discriminator in self._get_discriminators().items():
            target = TARGET_HINGE_LOSS * (
                len(discriminator.heads) + bool(discriminator.pixel_discriminator)
            )
            change = NOISE_STD_STEP * (target - losses[f"{prefix}discriminator"]).sign()
            std = discriminator.instance_noise_std.add_(change).clamp_(0, MAX_NOISE_STD)
            losses[f"{prefix}grain"] = std.clone()
        self.update_generator_ema(max(1, EMA_HALF_LIFE_FRACTION * step))

    @torch.no_grad()
    def initialize(self, budget: Budget, progress: Progress, checkpointer: Checkpointer) -> None:
        """Use a data-dependent initialization, which saves a few hundred steps."""
        batch = self.sampler.sample(64, StepRNG(CPU, self.config.seed), self.runtime, crop_count=64)
        means = self.sampler.labels.nanmean(0).to(self.runtime.device)
        for prefix, discriminator in self._get_discriminators().items():
            inputs = batch.high_resolution_crops if prefix else batch
            assert inputs is not None
            discriminator.normalizer.fit(discriminator.run_backbones(inputs.images))
            if len(means):
                bias = torch.where(self.is_binary, means.logit(1e-3), means)
                discriminator.classifier.out.bias.copy_(bias)
            if parent := self.config.parent:
                conditions, backbone = self.sampler.conditions, self.preset.backbone
                copy_parent_classifier(discriminator.classifier, conditions, parent, backbone)
        if self.semantic_loss:
            self.semantic_loss.fit(batch.images)
        scale_initial_weights(self.generator, self.fits_prior)
        super().initialize(budget, progress, checkpointer)
        if self.code_sampler and self.config.distributed.is_main_process:
            self.code_sampler.fit_prior(budget.take_fraction(PRETRAINING_FRACTION), progress)
            prior_state = self.code_sampler.prior.state_dict()
            self.generator_ema.get_submodule("prior").load_state_dict(prior_state)

    def export_classifier(self) -> StoredClassifier | None:
        if not len(self.is_binary):
            return None
        backbone, sampler = self.discriminator.backbones[0], self.sampler
        tensors = self.discriminator.normalizer.state_dict(prefix="0.")
        tensors = {name: tensor[: sum(backbone.channels)] for name, tensor in tensors.items()}
        tensors |= self.discriminator.classifier.state_dict(prefix="1.")
        size = sampler.size if sampler.size < sampler.full_size else None
        return StoredClassifier("fast", self.preset.backbone, backbone.input_size, tensors, size)

    def _get_discriminators(self) -> dict[str, ProjectedDiscriminator]:
        """Return each discriminator by the prefix of its log keys."""
        discriminators = {"": self.discriminator, "detail_": self.crop_discriminator}
        return {prefix: network for prefix, network in discriminators.items() if network}

    def _build_discriminator(
        self, size: int, input_size: int, use_pixels: bool
    ) -> ProjectedDiscriminator:
        stages: dict[str, tuple[int, ...]] = {self.preset.backbone: projected.BACKBONE_STAGES}
        if self.preset.transformer:
            stages[self.preset.transformer] = projected.TRANSFORMER_STAGES
        backbones = [Backbone(n, input_size, s, self.config.backbones) for n, s in stages.items()]
        frozen = [b.to(self.runtime.device).freeze(self.runtime.dtype) for b in backbones]
        has_view, width = self.sampler.conditions.has_view, self.preset.head_width
        return ProjectedDiscriminator(
            frozen, size, len(self.is_binary), has_view, width, use_pixels
        )
