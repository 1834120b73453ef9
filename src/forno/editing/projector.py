"""GAN inversion: optimize the generator's inputs to reconstruct an image."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from forno.editing.perceptual_loss import PerceptualLoss, downsample
from forno.models.gan import Model
from forno.progress import Progress

COARSE_SIZE = 64  # most steps stop the generator at this resolution
CANDIDATE_COUNT, BATCH_SIZE = 64, 8
STEP_COUNT, FINE_FRACTION = 160, 0.2
DRAFT_STEP_COUNT = 8  # with one batch of candidates, and no steps at full size
RESIDUAL_INTERVAL = 16  # steps between updates of the fine layers' contribution
LEARNING_RATE, WARMUP_STEPS = 0.1, 5
LATENT_PRIOR, NOISE_PRIOR, VALUE_PRIOR = 0.15, 0.05, 0.02


@dataclass(frozen=True, eq=False)
class Latents:
    """The generator's inputs: N×A values, N×num_ws×z_dim latents, and noise maps."""

    values: Tensor
    w: Tensor
    noise: list[Tensor]


def _sample_latents(model: Model, request: Mapping[str, float], seeds: range) -> Latents:
    num_ws = model.require_mpg_generator("Editing").num_ws
    values = model.resolve_requests([request] * len(seeds), seeds).to(model.runtime.device)
    w = model.sample_latents(seeds)[:, None].repeat(1, num_ws, 1)
    return Latents(values, w, model.sample_noise(seeds))


def _synthesize(model: Model, latents: Latents, size: int | None = None) -> Tensor:
    """As `Model.synthesize`, but with gradients, and stopping at `size` pixels."""
    inputs = latents.values, latents.w, latents.noise
    return model.conditions.run_generator(model.generator, *inputs, model.runtime.dtype, size)


@torch.no_grad()
def _find_nearest_sample(
    model: Model, loss: PerceptualLoss, known: Mapping[str, float], count: int
) -> Latents:
    """Return the nearest of `count` images that have the `known` values."""
    batches = [range(start, start + BATCH_SIZE) for start in range(0, count, BATCH_SIZE)]
    candidates = (_sample_latents(model, known, seeds) for seeds in batches)
    distances = [loss(_synthesize(model, batch, COARSE_SIZE)) for batch in candidates]
    best = int(torch.cat(distances).argmin())
    return _sample_latents(model, known, range(best, best + 1))


def project_image(
    model: Model, loss: PerceptualLoss, known: Mapping[str, float], progress: Progress,
    draft: bool = False,
) -> Latents:  # fmt: skip
    """Minimize `loss` over each layer's latent, the noise and the values not in `known`."""
    start = _find_nearest_sample(model, loss, known, BATCH_SIZE if draft else CANDIDATE_COUNT)
    step_count, device = DRAFT_STEP_COUNT if draft else STEP_COUNT, model.runtime.device
    low, high = torch.tensor([(a.low, a.high) for a in model.attributes]).view(-1, 2).T.to(device)
    is_free = torch.tensor([attribute.name not in known for attribute in model.attributes])
    # Offsets are in units of each input's std, so that one learning rate suits all.
    value_std = (is_free * model.conditions.scale / 2).to(device)
    w_std = model.sample_latents(range(CANDIDATE_COUNT)).std(0)
    offsets = [
        torch.zeros_like(x, requires_grad=True) for x in (start.values, start.w, *start.noise)
    ]
    value_offset, w_offset, *noise_offsets = offsets

    def apply_offsets() -> Latents:
        values = (start.values + value_std * value_offset).clamp(low, high)
        noise = [maps + offset for maps, offset in zip(start.noise, noise_offsets, strict=True)]
        return Latents(values, start.w + w_std * w_offset, noise)

    optimizer = torch.optim.Adam(offsets, betas=(0.8, 0.99))
    residual = torch.zeros((), device=device)
    for step in range(step_count):
        fraction, current = step / step_count, apply_offsets()
        progress("Inverting the image", fraction)
        if model.size <= COARSE_SIZE or (fraction >= 1 - FINE_FRACTION and not draft):
            image = _synthesize(model, current)
        else:
            image = _synthesize(model, current, COARSE_SIZE)
            if step % RESIDUAL_INTERVAL == 0:  # the fine layers can also shift the colors
                with torch.no_grad():
                    residual = downsample(_synthesize(model, current), COARSE_SIZE) - image
            image = image + residual
        # Without priors, the latents and noise overfit the image, and attributes lose effect.
        prior = LATENT_PRIOR * w_offset.square().mean() + VALUE_PRIOR * value_offset.square().sum()
        prior = prior + NOISE_PRIOR * sum(offset.square().mean() for offset in noise_offsets)
        (loss(image).sum() + prior).backward(inputs=offsets)
        lr_multiplier = min((step + 1) / WARMUP_STEPS, 1, 2 - 2 * fraction)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * lr_multiplier
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        return apply_offsets()
