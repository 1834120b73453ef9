"""The Projected GAN objective, against a direct statement of its equations in docs/training.md."""

import pytest
import torch
import torch.nn.functional as F
from helpers.datasets import write_discs
from helpers.recipes import build_recipe, make_small_preset, spy

from forno.imaging.geometry import VIEW_ERROR_UNITS
from forno.training.losses import clip_per_sample_gradients, masked_background_loss
from forno.training.recipes import projected

OFFSET = torch.tensor([2 / 32, 0])


def augment(images):
    """A deterministic substitute for the random color and position jitter."""
    return 0.9 * images.roll(2, 3)


def predict_views(images):
    return images.mean((2, 3)) @ torch.linspace(-1, 2, 12).view(3, 4)


def run_reference_discriminator(network, images, labels, view):
    """Return the logits of the heads and of the pixel discriminator, and the classifier's."""
    images = augment(images)
    stages = network.normalizer(network.backbones[0](images))
    inputs = [3 * F.adaptive_avg_pool2d(images, 8), *stages]
    logits = [head(x, labels, view) for head, x in zip(network.heads, inputs, strict=True)]
    return [*logits, network.pixel_discriminator(images)], network.classifier(stages[2:])


def compute_reference_attribute_loss(outputs, labels, negative_weight):
    """The mean over one binary and one continuous attribute."""
    probability, is_red = outputs[:, 0].double().sigmoid(), labels[:, 0]
    likelihood = (
        is_red * probability.log() + negative_weight * (1 - is_red) * (-probability).log1p()
    )
    return (8 * (outputs[:, 1] - labels[:, 1]) ** 2 - likelihood).mean() / 2


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    root = tmp_path_factory.mktemp("projected")
    return [write_discs(root / str(size), 8, size, views=True, seed=size) for size in (32, 64)]


@pytest.mark.parametrize("is_crop", [False, True])
def test_the_objective_and_its_gradients_follow_the_equations(datasets, monkeypatch, is_crop):
    monkeypatch.setattr(projected, "DROPOUT", 0)
    monkeypatch.setattr(projected, "jitter_color", lambda images, rng: images)
    monkeypatch.setattr(projected, "jitter_position", lambda x, *_: (augment(x), OFFSET[None]))
    preset = make_small_preset("fast", batch=9, negative_label_weight=0.25, attribute_weight=0.7)
    recipe = build_recipe(preset, datasets)
    view_reader = type("ViewReader", (), {"network": staticmethod(predict_views)})
    object.__setattr__(recipe.config, "view_reader", view_reader)
    ((batch, rng),) = recipe.sample_micro_batches(0)
    batch = batch.high_resolution_crops if is_crop else batch
    network = recipe.crop_discriminator if is_crop else recipe.discriminator
    network.normalizer.fit(network.run_backbones(batch.images))
    network.classifier.out.weight.data.normal_(std=0.1)  # it is initialized to zero
    generated = spy(monkeypatch, recipe, "generate")
    actual_d_loss, actual_g_loss, _ = recipe.compute_objective(network, batch, rng)

    ((_, rgb_outputs),) = generated
    images, labels = rgb_outputs[-1].detach().requires_grad_(), batch.labels
    view = (batch.crop.transform_view(batch.view) if is_crop else batch.view) + F.pad(
        OFFSET, (2, 0)
    )
    masked = images if is_crop else images * batch.visibility_mask
    real, real_outputs = run_reference_discriminator(network, batch.images, labels, view)
    fake, fake_outputs = run_reference_discriminator(network, masked, labels, view)
    d_loss = compute_reference_attribute_loss(real_outputs, labels, 1)
    d_loss += sum((1 - x).clamp(min=0).mean() for x in real)
    d_loss += sum((1 + x).clamp(min=0).mean() for x in fake)
    g_loss = 0.7 * 2 * compute_reference_attribute_loss(fake_outputs, labels, 0.25)
    g_loss -= sum(x.mean() for x in fake[:-1]) + 0.5 * fake[-1].mean()
    if is_crop:
        difference = F.adaptive_avg_pool2d(images, 16) - rgb_outputs[-2].detach()
        g_loss = 0.7 * (g_loss + 30 * difference.abs().mean())
    else:
        error = (predict_views(images) - batch.view)[::2] / torch.tensor(VIEW_ERROR_UNITS)
        g_loss += 1.5 * (error**2 + 0.01).sqrt().mean()
        g_loss += 8 * masked_background_loss(images, batch.view, batch.visibility_mask)
    assert actual_d_loss.item() == pytest.approx(d_loss.item(), rel=1e-5)
    assert actual_g_loss.item() == pytest.approx(g_loss.item(), rel=1e-5)

    parameters = list(network.parameters())
    actual, expected = (
        torch.cat([g.flatten() for g in torch.autograd.grad(loss, parameters, retain_graph=True)])
        for loss in (actual_d_loss, d_loss)
    )
    assert (actual - expected).norm() < 1e-4 * expected.norm()
    (actual,), (gradient,) = map(
        torch.autograd.grad, (actual_g_loss, g_loss), (rgb_outputs[-1], images)
    )
    limit = 2 * gradient.flatten(1).norm(dim=1).median()
    assert (actual - gradient.renorm(2, 0, limit)).norm() < 1e-4 * gradient.norm()


def test_gradient_clipping_scales_only_the_outliers():
    gradient = torch.tensor([1.0, -2, 30]).view(3, 1, 1, 1)
    assert clip_per_sample_gradients(gradient).flatten().tolist() == pytest.approx([1, -2, 4])


def test_the_background_loss_is_the_masked_backgrounds_distance_from_the_visible_one():
    images, mask = torch.full((1, 3, 32, 32), 0.5), torch.ones(1, 1, 32, 32)
    images[..., :4], mask[..., :4] = -0.3, 0  # a masked strip, outside a small central object
    loss = masked_background_loss(images, torch.tensor([[0.0, 1, 0, 0]]), mask)
    assert loss.item() == pytest.approx(0.8 * 4 / 32, rel=1e-4)
