"""A whole step of StackGAN2 and CookGAN against float64 equations, and the path of z."""

from dataclasses import replace

import pytest
import torch
from helpers import reference
from helpers.comparison import assert_close_to
from helpers.recipes import build_recipe, make_small_preset, spy

from forno import Model
from forno.training.recipes import stackgan
from forno.training.sampler import Batch


@pytest.fixture
def recipe(discs, monkeypatch):
    for module in ("bert", "retrieval"):
        monkeypatch.setattr(f"forno.nets.{module}.HIDDEN_SIZE", 16)
    return build_recipe(make_small_preset("cookgan", backbone="test_resnet.r160_in1k"), discs)


def discriminate(p, stage, images, conditions):
    """Return the conditional and the unconditional probability that each image is real."""

    def activate(x):
        return torch.maximum(x, 0.2 * x)

    weight = p[f"{stage}.body.0.0.weight"]
    x = activate(torch.stack([reference.correlate(image, weight, 1, 2) for image in images]))
    for block in range(1, stage + 1):  # stage 0 has 8 px
        x = activate(reference.normed(p, f"{stage}.body.{block}.0", x, 2))
    tiled = conditions[..., None, None].repeat(1, 1, 4, 4)
    fused = activate(reference.normed(p, f"{stage}.fuse.0", torch.cat([x, tiled], 1)))
    return [
        ((p[f"{head}.weight"] * features).sum((1, 2, 3)) + p[f"{head}.bias"]).sigmoid()
        for head, features in (
            (f"{stage}.conditional_head", fused),
            (f"{stage}.unconditional_head", x),
        )
    ]


def cross_entropy(probabilities, target):
    return -(probabilities if target else 1 - probabilities).log().mean()


def encode_images(images):
    """A differentiable substitute for the retrieval model's image encoder."""
    return images.sin().mean(3).flatten(1)


@pytest.mark.parametrize("cycle_weight", [0, 1], ids=["stackgan2", "cookgan"])
def test_a_step_has_the_gradients_of_the_equations(recipe, monkeypatch, cycle_weight):
    recipe.preset = replace(recipe.preset, cycle_weight=cycle_weight)
    networks = recipe.stages.double(), recipe.discriminators.double()
    g, d = (
        {k: v.detach().clone().requires_grad_() for k, v in n.named_parameters()} for n in networks
    )
    real, mismatched = torch.rand(2, 4, 3, 32, 32).double() * 2 - 1
    z, noise, features = (torch.randn(*shape).double() for shape in ((4, 8), (4, 128), (2, 16)))
    labels = torch.tensor([[1.0], [0], [0], [1]])
    recipe.text_cache = torch.tensor([[0.0], [1]]), features
    recipe.cycle_encoders = [encode_images] * 3
    monkeypatch.setattr(recipe, "sample_latents", lambda *_: (z, noise))
    monkeypatch.setattr(recipe, "sample_mismatched", lambda *_: (mismatched, torch.ones(4).bool()))
    pyramids, calls = (spy(monkeypatch, stackgan, n) for n in ("make_pyramid", "backpropagate"))
    list(recipe.compute_gradients(Batch(real, labels), None, 0))  # the weights stay unchanged

    text = features[labels[:, 0].long()]
    projected = text @ g["conditioning_augmentation.0.weight"].T
    mean, log_variance = reference.glu(projected + g["conditioning_augmentation.0.bias"]).chunk(
        2, 1
    )
    d_loss, g_loss = 0, 2 * -0.5 * (1 + log_variance - mean**2 - log_variance.exp()).mean()
    for stage, fake in enumerate(reference.stages(g, z, text, noise)):
        real, mismatched = (pyramid[stage] for _, pyramid in pyramids)
        on_real, on_mismatched, on_fake = (
            discriminate(d, stage, images, mean) for images in (real, mismatched, fake)
        )
        d_loss += sum(map(cross_entropy, on_real + on_mismatched + on_fake, (1, 1, 0, 1, 0, 0)))
        g_loss += sum(map(cross_entropy, on_fake, (1, 1)))
        similarity = sum(map(reference.cosine, encode_images(fake), encode_images(real))) / 4
        g_loss += cycle_weight * (1 - similarity)
    checks = zip(calls, (d_loss, g_loss), networks[::-1], (d, g), strict=True)
    for (arguments, _), loss, network, exact in checks:
        assert_close_to(arguments[0], loss, 1e-10)
        expected = torch.autograd.grad(loss, list(exact.values()), retain_graph=True)
        actual = tuple(parameter.grad for parameter in network.parameters())
        torch.testing.assert_close(actual, expected, rtol=1e-7, atol=1e-9)


def test_every_dimension_of_a_seeds_z_reaches_the_image(recipe):
    model = Model(recipe.generator_ema, recipe.sampler.conditions, recipe.runtime, {})
    z, noise = model.sample_latents(range(16)), model.sample_noise(range(16))
    assert torch.linalg.matrix_rank(z) == 8 and z.std() == pytest.approx(1, abs=0.2)
    assert not noise[0].any()  # as in the authors' code, c is its mean after training
    stages, text = model.generator.stages.double(), model.generator.text(torch.ones(9, 1)).double()
    shifted = z[:1].double() + 1e-5 * torch.eye(9, 8).double()
    images = stages(shifted, text, noise[0][:9].double())[0][-1].flatten(1)
    singular_values = torch.linalg.svdvals(images[:8] - images[8])
    assert singular_values[-1] > 0.2 * singular_values[0] > 0
