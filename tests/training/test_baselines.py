"""StackGAN2, CookGAN and AttnGAN."""

import os
import shutil
import signal

import pytest
import safetensors.torch
import torch
from helpers import reference
from helpers.comparison import assert_close_to, assert_same_gradients, pair_with_reference
from helpers.recipes import build_recipe, copy_backbones_with_bert, make_small_preset, spy
from helpers.reference import cosine, softplus
from helpers.synchronization import HostReadDetector
from torch import nn

import forno
from forno import Attribute, FornoError
from forno.data.dataset import write_metadata
from forno.editing.inversion import invert
from forno.inference.onnx_export import ExportableGenerator
from forno.nets.damsm import TextFeatures, WordEncoder
from forno.nets.stacked import GeneratorStages, StackedConfig, StageDiscriminator
from forno.runtime.device import CPU
from forno.runtime.rng import StepRNG
from forno.storage.weights import load_weights, save_weights
from forno.training.recipes import attngan, stackgan
from forno.training.recipes.attngan import crop_and_flip, damsm_loss, subsample_labels
from forno.training.recipes.stacked import kl_loss

WORD_WEIGHTS = torch.tensor([[1.0, 1, 1], [1, 0, 0], [0, 1, 1], [0, 0, 1]]).double()


def sample_text_features():
    """Return a padded caption, and each row's own words."""
    text = TextFeatures(
        torch.randn(4, 256).double(), 0.2 * torch.randn(4, 3, 256).double(), WORD_WEIGHTS
    )
    return text, [
        words[present > 0] for words, present in zip(text.words, WORD_WEIGHTS, strict=True)
    ]


def test_at_256_px_and_full_width_the_layers_are_the_papers():
    assert StackedConfig(256, 512, 1, (1,)).channels == [1024, 512, 256, 128, 64, 32, 16]
    assert StackedConfig(256, 512, 1).channels == [512, 256, 128, 64, 32, 32, 32]
    for size, extra_channels in ((64, []), (128, [1024, 512]), (256, [1024, 2048, 1024, 512])):
        with torch.device("meta"):
            discriminator = StageDiscriminator(size, 512, 128)
            assert discriminator(torch.empty(2, 3, size, size)).shape == (2, 512, 4, 4)
        assert [block[0].out_channels for block in discriminator.body] == [
            64,
            128,
            256,
            512,
            *extra_channels,
        ]


@pytest.mark.parametrize("token_counts", [(1,), ()], ids=["stackgan2", "attngan"])
def test_the_stages_follow_the_equations(token_counts):
    config = StackedConfig(32, 16, 1, token_counts, z_dim=6)
    stages, exact, _ = pair_with_reference(GeneratorStages(config), torch.float64)
    z, noise = torch.randn(4, 6).double(), torch.randn(4, config.c_dim).double()
    text, words = (
        (0.1 * torch.randn(4, 768).double(), None) if token_counts else sample_text_features()
    )
    actual = stages(z, text, noise)[0]
    expected = reference.stages(exact, z, text if token_counts else text.sentence, noise, words)
    assert [images.shape[-1] for images in actual] == [8, 16, 32]
    actual, expected = (torch.cat([x.flatten() for x in scales]) for scales in (actual, expected))
    assert_close_to(actual, expected, 1e-9)
    assert_same_gradients(actual.sum(), stages, expected.sum(), exact, 1e-7)


def test_the_word_encoder_is_an_lstm_over_the_names_that_are_present():
    encoder, lstm = WordEncoder(7).double().eval(), nn.LSTM(300, 128, bidirectional=True).double()
    cells = {"l0": encoder.forward_cell, "l0_reverse": encoder.backward_cell}
    lstm.load_state_dict(
        {f"{k}_{end}": v for end, c in cells.items() for k, v in c.state_dict().items()}
    )
    labels = torch.tensor([[0, 1, 0, 1, 1, 0, 0], [0] * 7]).double()
    for max_words in (None, 5):
        text = encoder(labels, max_words)
        for row, tokens in enumerate(([1, 3, 4], [7])):
            words, (last, _) = lstm(encoder.tokens.weight[tokens])
            assert_close_to(text.words[row][text.word_weights[row] > 0], words, 1e-10)
            assert_close_to(text.sentence[row], last.flatten(), 1e-10)


def test_damsm_and_kl_follow_the_equations():
    text, words = sample_text_features()
    global_features, regions = (
        torch.randn(4, 256).double(),
        torch.randn(4, 9, 256).double().requires_grad_(),
    )
    losses = (
        damsm_loss(text, global_features, regions),
        reference.damsm(text.sentence, words, global_features, regions),
    )
    assert_close_to(*losses, 1e-10)
    assert_close_to(*(torch.autograd.grad(loss, regions)[0] for loss in losses), 1e-9)

    mean, log_variance = torch.randn(2, 4, 6).double()
    normal = torch.distributions.Normal
    expected = torch.distributions.kl_divergence(
        normal(mean, log_variance.exp().sqrt()), normal(0, 1)
    )
    assert_close_to(kl_loss(mean, log_variance), expected.mean(), 1e-10)


def test_attngan_trains_on_five_names_at_most_and_on_flipped_crops():
    kept = subsample_labels(
        torch.tensor([[1.0] * 8 + [0], [0] * 7 + [1, 1]]).repeat(40, 1), StepRNG(CPU, 0)
    )
    assert kept.sum(1).tolist() == [5, 2] * 40
    assert (kept[::2].sum(0) > 0).tolist() == [True] * 8 + [False]
    ramp = torch.arange(32.0)[:, None].expand(40, 3, 32, 32)
    gradients = crop_and_flip(ramp, StepRNG(CPU, 0))[:, 0, 15:17, 0].diff()
    assert gradients.round(decimals=3).unique().tolist() == pytest.approx([-0.842, 0.842])


@pytest.mark.parametrize("name", ["stackgan2", "cookgan", "attngan"])
def test_the_losses_are_the_papers(discs, monkeypatch, name):
    recipe, module = (
        build_recipe(make_small_preset(name), discs),
        attngan if name == "attngan" else stackgan,
    )
    ((batch, rng),) = recipe.sample_micro_batches(0)
    recipe.train_step([(batch, rng)], 0, 0)
    stage_calls, pyramids = (
        spy(monkeypatch, recipe.stages, "forward"),
        spy(monkeypatch, module, "make_pyramid"),
    )
    backward_calls = spy(monkeypatch, module, "backpropagate")
    with HostReadDetector() as reads:
        list(recipe.compute_gradients(batch, rng, 1))  # no optimizer steps, so the weights stay
    assert reads.operations == []

    (((_, text, _), (fakes, mean, log_variance)),) = stage_calls
    c = text.sentence if name == "attngan" else mean
    d_loss, g_loss = 0, (1 if name == "attngan" else 2) * kl_loss(mean, log_variance)
    for stage, discriminator in enumerate(recipe.discriminators):

        def compute_losses(images, sign, discriminator=discriminator, c=c):
            logits = (
                discriminator.conditional(discriminator(images), c),
                discriminator.unconditional(discriminator(images)),
            )
            return [softplus(sign * x.double()).mean() for x in logits]

        real, fake = pyramids[0][1][stage], fakes[stage]
        g_loss += sum(compute_losses(fake, -1))
        if name == "attngan":
            shifted = softplus(discriminator.conditional(discriminator(real)[:-1], c[1:])).mean()
            d_loss += (
                sum(compute_losses(real, -1)) / 2 + (sum(compute_losses(fake, 1)) + shifted) / 3
            )
        else:
            mismatched = pyramids[1][1][stage]
            d_loss += (
                sum(compute_losses(real, -1) + compute_losses(fake, 1))
                + compute_losses(mismatched, 1)[0]
                + compute_losses(mismatched, -1)[1]
            )
        if name == "cookgan":
            encode = recipe.cycle_encoders[stage]
            g_loss += 1 - sum(map(cosine, encode(fake), encode(real))) / 4
    if name == "attngan":
        g_loss += 5 * damsm_loss(text, *recipe.region_encoder(recipe.run_backbone(fakes[-1])))
    else:
        assert_close_to(text, recipe.generator_ema.text(batch.labels), 1e-4)
    for (arguments, _), expected in zip(backward_calls, (d_loss, g_loss), strict=True):
        assert_close_to(arguments[0], expected, 1e-5)


@pytest.fixture(scope="module")
def models(discs, backbones, tmp_path_factory):
    """One model with each text encoder. The weights that they began from are then deleted."""
    directory = tmp_path_factory.mktemp("baselines")
    weights = copy_backbones_with_bert(backbones, directory / "weights")
    for name in ("cookgan", "attngan"):
        forno.train(
            discs, directory / name, preset=make_small_preset(name), kimg=0.016, backbones=weights
        )
    shutil.rmtree(weights)
    return directory


@pytest.mark.parametrize(("name", "megabytes"), [("cookgan", 31), ("attngan", 3)])
@pytest.mark.slow
def test_a_saved_baseline_generates_and_traverses_by_itself(models, name, megabytes):
    assert (models / name / "model.safetensors").stat().st_size < megabytes * 1e6
    model = forno.load(models / name, precision="float32")
    assert [attribute.name for attribute in model.attributes] == ["red"]
    values, seeds = [0, 1e-4, 0.5, 1], [3] * 4
    inputs = (
        model.resolve_requests([{"red": a} for a in values], seeds),
        model.sample_latents(seeds),
        model.sample_noise(seeds),
    )
    none, trace, half, full = model.synthesize(*inputs)
    assert (trace - none).norm() < 0.1 * min((half - none).norm(), (half - full).norm())
    images = forno.traverse(model, "red", "style", steps=2, rows=2, seed=3).images
    assert images[1] == model.generate("red", seed=3) != images[3]


@pytest.mark.slow
def test_operations_that_need_an_mpg_generator_are_rejected(models, train, tmp_path):
    model = forno.load(models / "attngan")
    for purpose, call in {
        "SeFa": lambda: forno.sefa(model),
        "Style mixing": lambda: model.generate(mix_seed=1),
        "Editing": lambda: invert(model, model.generate()),
        "Export": lambda: ExportableGenerator(model, 1),
        "--init": lambda: train(init=model, width=None),
    }.items():
        with pytest.raises(FornoError, match=f"{purpose}.* needs an MPG generator"):
            call()
    for options in ({"init": "bundled"}, {"view": True}):
        with pytest.raises(FornoError, match="takes no --init, --view"):
            train(preset="attngan", **options)
    with pytest.raises(FornoError, match="Raise --batch"):
        train(preset=make_small_preset("attngan"), accumulate=4)


def test_a_baseline_needs_binary_attributes(discs, train, tmp_path):
    dataset = forno.open_dataset(shutil.copytree(discs, tmp_path / "numbers"))
    number = Attribute("light", "number", 20, 220)
    write_metadata(dataset.directory, dataset.files, [number], dataset.labels[:, 1:])
    with pytest.raises(FornoError, match="no image has one"):
        train(data=dataset.directory, preset="stackgan2")


@pytest.mark.parametrize(
    "change", [{"width": 9000}, {"size": 48}, {"token_counts": [9]}, {"label_count": 2}]
)
@pytest.mark.slow
def test_a_baseline_with_an_inconsistent_header_is_rejected(models, tmp_path, change):
    header, tensors = load_weights(models / "attngan/model.safetensors", "model")
    header["stacked"] |= change
    save_weights(tmp_path / "model.safetensors", "model", header, tensors)
    with pytest.raises(FornoError, match="is corrupt"):
        forno.load(tmp_path)


@pytest.mark.parametrize("name", ["cookgan", "attngan"])
@pytest.mark.slow
def test_an_interrupted_baseline_resumes_to_the_same_weights(
    models, train, backbones, tmp_path, name
):
    def interrupt(task, done):
        if "kimg" in task and done >= 0.5:
            os.kill(os.getpid(), signal.SIGINT)

    options = {
        "preset": make_small_preset(name),
        "backbones": copy_backbones_with_bert(backbones, tmp_path / "weights"),
    }
    with pytest.raises(KeyboardInterrupt):
        train(**options, progress=interrupt)
    train(**options)
    runs = (tmp_path / "run", models / name)
    actual, expected = (safetensors.torch.load_file(run / "model.safetensors") for run in runs)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
