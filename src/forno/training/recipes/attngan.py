"""AttnGAN, and the pretraining of its image-text similarity model (DAMSM)."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from forno.imaging.geometry import make_pixel_grid, sample_grid
from forno.nets.backbones import Backbone
from forno.nets.damsm import MAX_WORDS, RegionEncoder, TextFeatures
from forno.progress import Progress
from forno.runtime.device import CPU
from forno.runtime.rng import StepRNG, fork_seeded_rng
from forno.training.budget import Budget
from forno.training.checkpoint import Checkpointer
from forno.training.config import RunConfig
from forno.training.optimizers import make_adam
from forno.training.recipes import stacked
from forno.training.recipes.base import EMA_RAMP_UP, PRETRAINING_FRACTION, Update, backpropagate
from forno.training.recipes.stacked import fake_loss, kl_loss, make_pyramid, real_loss
from forno.training.sampler import Batch, TrainingSampler
from forno.training.supervised import SupervisedTrainer, limit_batch_size

DAMSM_WEIGHT, DAMSM_BATCH_SIZE, DAMSM_EPOCHS, DAMSM_INPUT_SIZE = 5, 32, 150, 299
MAX_TEXT_GRADIENT_NORM = 0.25
REGION_GAMMA, WORD_GAMMA, BATCH_GAMMA = 4, 5, 10  # the paper's γ1, γ2, γ3: inverse temperatures
CROP_FRACTION = 256 / 304
EMA_HALF_LIFE_STEPS = math.log(0.5) / math.log(0.999)


class AttnGanRecipe(stacked.StackedRecipe):
    def __init__(self, config: RunConfig, sampler: TrainingSampler) -> None:
        super().__init__(config, sampler)
        input_size, device = min(DAMSM_INPUT_SIZE, 2 * sampler.size), self.runtime.device
        backbone = Backbone(self.preset.backbone, input_size, (-2, -1), config.backbones)
        # A bound method, unlike a submodule, is excluded from checkpoints.
        self.run_backbone = backbone.to(device).freeze(self.runtime.dtype).forward
        self.region_encoder = RegionEncoder(backbone.channels).to(device)

    def initialize(self, budget: Budget, progress: Progress, checkpointer: Checkpointer) -> None:
        """Train DAMSM for the paper's epochs, or for its fraction of the budget."""
        seed, text_encoder = self.config.seed, self.generator_ema.text
        budget = budget.take_fraction(PRETRAINING_FRACTION)
        batch_size = limit_batch_size(DAMSM_BATCH_SIZE, budget)

        def compute_loss(step: int, fraction: float) -> Tensor:
            batch = self.sampler.sample(batch_size, StepRNG(CPU, seed, step), self.runtime)
            rng = StepRNG(self.runtime.device, seed, step, 1)
            features = self.region_encoder(self.run_backbone(crop_and_flip(batch.images, rng)))
            with fork_seeded_rng(seed, step):  # for dropout
                return damsm_loss(self._encode_text(batch, rng), *features)

        def clip_gradients(*_: object) -> None:
            torch.nn.utils.clip_grad_norm_(text_encoder.parameters(), MAX_TEXT_GRADIENT_NORM)

        damsm = nn.ModuleList([text_encoder.train(), self.region_encoder])
        optimizer = make_adam(damsm.parameters(), stacked.LEARNING_RATE, stacked.BETAS)
        optimizer.register_step_pre_hook(clip_gradients)
        SupervisedTrainer(
            "Training DAMSM", compute_loss, damsm, [optimizer], batch_size, checkpointer
        ).train(budget.limit_images(DAMSM_EPOCHS * len(self.sampler)), progress)
        text_encoder.eval()

    def compute_gradients(self, batch: Batch, rng: StepRNG, step: int) -> Iterator[Update]:
        generator_optimizer, discriminator_optimizer = self.optimizers
        reals = make_pyramid(crop_and_flip(batch.images, rng))
        with torch.no_grad():
            text = self._encode_text(batch, rng)
        sentence, losses, (z, noise) = text.sentence, [], self.sample_latents(len(reals[0]), rng)
        with self.runtime.autocast():
            fakes, mean, log_variance = self.stages(z, text, noise)
            for d, (real, fake) in self.extract_features(reals, [x.detach() for x in fakes]):
                positive = (d.conditional(real, sentence), d.unconditional(real))
                negative = [d.conditional(fake, sentence), d.unconditional(fake)]
                negative.append(d.conditional(real[:-1], sentence[1:]))  # mismatched pairs
                losses += [real_loss(logits) / 2 for logits in positive]
                losses += [fake_loss(logits) / 3 for logits in negative]
        loss = torch.stack(losses).sum()
        yield backpropagate(loss, discriminator_optimizer, discriminator=loss)

        with self.runtime.autocast():
            adversarial = self.compute_generator_loss(fakes, sentence)
        kl = kl_loss(mean, log_variance)
        damsm = damsm_loss(text, *self.region_encoder(self.run_backbone(fakes[-1])))
        loss = adversarial + kl + DAMSM_WEIGHT * damsm
        yield backpropagate(loss, generator_optimizer, generator=adversarial, kl=kl, damsm=damsm)

    def on_step_end(self, step: int, losses: dict[str, Tensor]) -> None:
        self.update_generator_ema(min(EMA_HALF_LIFE_STEPS, EMA_RAMP_UP * step))

    def _encode_text(self, batch: Batch, rng: StepRNG) -> TextFeatures:
        return self.generator_ema.text(subsample_labels(batch.labels.nan_to_num(), rng), MAX_WORDS)


def subsample_labels(labels: Tensor, rng: StepRNG) -> Tensor:
    """Keep a random `MAX_WORDS` of the positive labels of each row."""
    ranks = (rng.uniform(1, 2, *labels.shape) * labels).argsort(1, descending=True).argsort(1)
    return labels * (ranks < MAX_WORDS)


def crop_and_flip(images: Tensor, rng: StepRNG) -> Tensor:
    """Resize a random crop of each image, and flip half of them vertically."""
    grid = CROP_FRACTION * make_pixel_grid(images.shape[-1], images)
    grid = grid + rng.uniform(CROP_FRACTION - 1, 1 - CROP_FRACTION, len(images), 1, 1, 2)
    grid[..., 1] *= 1 - 2 * rng.integers(0, 2, len(images), 1, 1)
    return sample_grid(images, grid, "bilinear", "border")


def damsm_loss(text: TextFeatures, global_features: Tensor, regions: Tensor) -> Tensor:
    """A symmetric contrastive loss between captions i and images j, by words t and by sentence."""
    words, bias = text.words[:, None], text.attention_bias[:, None]
    attention = (torch.einsum("itd,jrd->ijtr", text.words, regions) + bias[..., None]).softmax(2)
    contexts = torch.einsum("ijtr,jrd->ijtd", (REGION_GAMMA * attention).softmax(3), regions)
    by_word = (WORD_GAMMA * F.cosine_similarity(words, contexts, dim=3) + bias).logsumexp(2)
    by_sentence = F.cosine_similarity(text.sentence[:, None], global_features, dim=2)
    scores = BATCH_GAMMA * torch.stack([by_word, by_word.T, by_sentence, by_sentence.T])
    return -scores.log_softmax(2).diagonal(dim1=1, dim2=2).mean(1).sum()
