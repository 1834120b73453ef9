"""The 2020 discriminator, both papers' ablations, and adaptive augmentation."""

from dataclasses import replace

import pytest
import torch
from helpers import reference
from helpers.comparison import assert_close_to, assert_same_gradients, pair_with_reference
from helpers.datasets import write_discs
from helpers.models import build_untrained_model
from helpers.recipes import build_recipe, make_small_preset, spy
from helpers.reference import softplus
from helpers.synchronization import HostReadDetector

import forno
from forno import FornoError
from forno.imaging.ada import AdaptiveAugment
from forno.nets.discriminator import Discriminator
from forno.nets.generator import Generator
from forno.runtime.device import CPU
from forno.runtime.rng import StepRNG
from forno.training.losses import r1_penalty
from forno.training.presets import PRESETS
from forno.training.recipes import stylegan2

MPG_PRESETS = [name for name in PRESETS if name.startswith("mpg")]


def count_parameters(network, without="encoders"):
    return sum(p.numel() for n, p in network.named_parameters() if not n.startswith(without))


@pytest.mark.parametrize(("name", "weights"), [("mpg2020", 51_791_748), ("mpg2021", 28_864_129)])
def test_at_256_px_the_presets_have_the_published_parameter_counts(discs, name, weights):
    preset, conditions = PRESETS[name], build_untrained_model(forno.open_dataset(discs)).conditions
    config = preset.make_generator_config(256, conditions)
    with torch.device("meta"):
        assert count_parameters(Generator(config)) == 28_459_426
        assert count_parameters(stylegan2.build_discriminator(preset, config)) == weights


def test_the_conditional_branch_and_its_r1_follow_the_equations():
    network, exact, _ = pair_with_reference(Discriminator((12, 10, 8, 6), 5), torch.float64)
    images = torch.randn(4, 3, 32, 32).double().requires_grad_()
    embeddings = list(torch.rand(4, 4, 5).double())
    expected = reference.discriminator(exact, images, embeddings)
    (gradient,) = torch.autograd.grad(expected.sum(), images, create_graph=True)
    penalty = r1_penalty(lambda x: network(x, embeddings=embeddings), images)
    actual = network(images, embeddings=embeddings)
    assert_close_to(actual, expected, 1e-10)
    exact_loss = expected.sum() + gradient.square().sum() / 4
    assert_same_gradients(actual.sum() + penalty, network, exact_loss, exact, 1e-9)


@pytest.mark.parametrize("name", ["mpg2020", "mpg2020-no-uncond", "mpg2021"])
def test_the_losses_are_the_papers(discs, monkeypatch, name):
    recipe = build_recipe(make_small_preset(name), discs)
    ((batch, rng),) = recipe.sample_micro_batches(0)
    generated, mismatched = (
        spy(monkeypatch, recipe, "generate"),
        spy(monkeypatch, recipe, "sample_mismatched"),
    )
    backward_calls = spy(monkeypatch, stylegan2, "backpropagate")
    list(recipe.compute_gradients(batch, rng, 0))  # no optimizer steps, so the weights stay

    p, g = (
        {k: v.double() for k, v in n.state_dict().items()}
        for n in (recipe.discriminator, recipe.generator)
    )
    labels, real = batch.labels.double(), batch.images.double().requires_grad_()
    t = [torch.stack([reference.embedding(g, j, row) for row in labels]) for j in range(4)]
    branches = {"mpg2020": [None, t], "mpg2020-no-uncond": [t], "mpg2021": [None]}[name]
    first, second = (outputs[-1].detach() for _, outputs in generated)
    d_loss = r1 = g_loss = 0
    for branch in branches:
        on_real, on_first, on_second = (
            reference.discriminator(p, x.double(), branch) for x in (real, first, second)
        )
        d_loss += softplus(-on_real).mean() + softplus(on_first).mean()
        g_loss += softplus(-on_second).mean()
        gradient = torch.autograd.grad(on_real.sum(), real)[0]
        r1 += (160 if name == "mpg2021" else 80) * gradient.square().sum() / 4
    if name != "mpg2021":
        d_loss += softplus(reference.discriminator(p, mismatched[0][1][0].double(), t)).mean()
    logit, value = recipe.frozen_classifier(second).double().T
    g_loss += (softplus(logit) - labels[:, 0] * logit + 8 * (value - labels[:, 1]) ** 2).mean() / 2
    for (arguments, _), expected in zip(backward_calls, (d_loss, r1, g_loss), strict=True):
        assert_close_to(arguments[0], expected, 1e-3)


def test_the_label_encoders_learn_through_the_conditional_branch(discs, monkeypatch):
    recipe = build_recipe(make_small_preset("mpg2020-no-cr"), discs)
    ((batch, rng),) = recipe.sample_micro_batches(0)
    monkeypatch.setattr(recipe, "generate", lambda *_: [batch.images])  # removes the path through G
    updates, weight = recipe.compute_gradients(batch, rng, 1), recipe.generator.encoders[0].weight
    next(updates)
    assert weight.grad is None
    next(updates)
    assert weight.grad.any()


def test_a_mismatched_image_has_other_labels(discs):
    recipe = build_recipe(
        make_small_preset("attngan", batch=32), discs
    )  # which keeps only the binary attribute
    ((batch, rng),) = recipe.sample_micro_batches(0)
    images, differs = recipe.sample_mismatched(batch, rng, 0)
    red = images[:, 0].mean((1, 2)) > images[:, 2].mean((1, 2))
    assert differs.sum() >= 30
    assert torch.equal(red[differs], batch.labels[differs, 0] == 0)
    unknown = replace(batch, labels=batch.labels * torch.nan)
    assert not recipe.sample_mismatched(unknown, rng, 0)[1].any()


@pytest.fixture(scope="module")
def components(tmp_path_factory):
    """What a preset's step uses: the shapes of the weights that it moves, and its losses."""
    data = write_discs(tmp_path_factory.mktemp("viewed") / "discs", 8, views=True)
    reader = forno.load_view_reader(device="cpu", precision="float32")

    def list_components(name):
        recipe = build_recipe(
            make_small_preset(name, mapping_layers=min(2, PRESETS[name].mapping_layers)),
            data,
            reader,
        )
        actual = {}
        for update in recipe.compute_gradients(*recipe.sample_micro_batches(0)[0], 0):
            actual |= dict.fromkeys(update.losses)
        moved = {n: w.shape for n, w in recipe.named_parameters() if w.grad is not None}
        return actual | {
            ".".join(n.split(".")[:3]).removesuffix(".weight").removesuffix(".bias"): s[0]
            for n, s in moved.items()
        }

    return {name: list_components(name) for name in MPG_PRESETS}


LATER_ENCODERS = {f"generator.encoders.{level}" for level in (1, 2, 3)}
MAPPING = {"generator.mapping.0", "generator.mapping.1"}
PLAIN_BRANCH = {"discriminator.from_rgb", *(f"discriminator.blocks.{i}" for i in range(3))}


@pytest.mark.parametrize(
    ("name", "removed", "widened"),
    [
        ("mpg2020-no-mapping", MAPPING, set()),
        ("mpg2020-no-sle", LATER_ENCODERS, set()),
        ("mpg2020-no-sle-star", LATER_ENCODERS, MAPPING),
        ("mpg2020-no-cr", {"attributes"}, set()),
        ("mpg2020-no-uncond", PLAIN_BRANCH, set()),
        ("mpg2021-no-msmae", LATER_ENCODERS, set()),
        ("mpg2021-no-msmae-star", LATER_ENCODERS, MAPPING),
        ("mpg2021-no-ar", {"attributes", "view"}, set()),
    ],
)
@pytest.mark.slow
def test_each_ablation_removes_exactly_its_components(components, name, removed, widened):
    baseline, ablated = components[name.partition("-")[0]], components[name]
    assert baseline.keys() ^ ablated.keys() == removed
    assert removed <= baseline.keys()
    assert {key for key in ablated if ablated[key] != baseline[key]} == widened


@pytest.mark.parametrize("name", ["mpg2020-no-mapping", "mpg2020-no-sle-star", "mpg2021-no-msmae"])
@pytest.mark.slow
def test_an_ablated_generator_trains_loads_and_generates(train, tmp_path, name):
    model = train(preset=make_small_preset(name, attribute_weight=0), kimg=0.008)
    assert model.generator.config.encoder == PRESETS[name].encoder
    images = [model.generate("red", seed=1), model.generate(seed=1), model.generate("red", seed=2)]
    images.append(model.generate("red", seed=1, mix_seed=2, mix_from=16))
    assert len({image.tobytes() for image in images}) == 4
    assert len(forno.sefa(model, directions=1, steps=2).images) == 2


def test_an_ablation_rejects_a_parent_with_the_removed_component(train, discs):
    for name in ("mpg2020-no-mapping", "mpg2021-no-msmae"):
        with pytest.raises(FornoError, match="but the preset requires"):
            train(
                preset=make_small_preset(name),
                init=build_untrained_model(forno.open_dataset(discs)),
                width=None,
            )


def test_augmentation_is_the_identity_at_probability_0_and_changes_every_image_at_1():
    augment, images = AdaptiveAugment(), torch.rand(64, 3, 16, 16).requires_grad_()
    torch.testing.assert_close(augment(images, StepRNG(CPU, 0)), images, atol=1e-5, rtol=0)
    fractions = []
    for probability in (0.05, 1):
        augment.probability.fill_(probability)
        changed = augment(images, StepRNG(CPU, 0))
        fractions.append(((changed - images).abs().amax((1, 2, 3)) > 1e-3).float().mean())
    assert 0.2 < fractions[0] < 0.6
    assert fractions[1] == 1
    assert torch.autograd.grad(changed.square().sum(), images)[0].any()
    gray = augment(images[:, :1].expand(-1, 3, -1, -1), StepRNG(CPU, 0))
    assert gray.std(1).max() < 1e-4  # hue and saturation turn about the gray axis


def test_the_augmentation_probability_follows_overfitting():
    augment = AdaptiveAugment()
    for sign, steps, image_count in ((1, 96, 768), (0.5, 32, 512), (-1, 128, 0)):
        for step in range(steps):
            augment.update_probability(torch.tensor(sign), 8, step)
        assert augment.probability == pytest.approx(1.2e-6 * image_count, rel=1e-4)


def test_an_augmented_step_stays_on_the_device_and_classifies_unaugmented_images(
    discs, monkeypatch
):
    recipe = build_recipe(make_small_preset("mpg2020", augment=True), discs)
    recipe.augment.probability.fill_(1)
    generated, classified = (
        spy(monkeypatch, recipe, "generate"),
        spy(monkeypatch, recipe.frozen_classifier, "forward"),
    )
    changed, discriminated = (
        spy(monkeypatch, n, "forward") for n in (recipe.augment, recipe.discriminator)
    )
    batch = recipe.sample_micro_batches(0)
    with HostReadDetector() as reads:
        losses = recipe.train_step(batch, 0, 0)
    assert reads.operations == []
    assert losses["augment"] == 1 and losses["r1"] > 0
    assert classified[0][0][0] is generated[-1][1][-1]
    assert all(any(torch.equal(x, y) for _, y in changed) for (x,), _ in discriminated)
    assert "networks.augment.probability" in recipe.state_dict(prefix="networks.")
