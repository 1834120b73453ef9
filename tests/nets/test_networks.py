import copy
from dataclasses import replace

import pytest
import timm
import torch
import torch.nn.functional as F
from helpers import reference
from helpers.comparison import assert_close_to, assert_same_gradients, pair_with_reference

from forno.errors import FornoError
from forno.nets import convolution
from forno.nets.backbones import Backbone
from forno.nets.discriminator import Discriminator
from forno.nets.generator import RESOLUTIONS, Generator, GeneratorConfig
from forno.nets.layers import blur, blur_by_shifts, upsample
from forno.training.losses import r1_penalty
from forno.training.recipes.base import update_ema

CONFIG = GeneratorConfig((12, 10, 8, 6), label_count=3, z_dim=8, embedding_dim=5, mapping_layers=2)
# The relative error allowed in each precision. In bf16, a rounding can flip a leaky ReLU.
PRECISIONS = [(torch.float64, 1e-10), (torch.float32, 1e-3), (torch.bfloat16, 0.15)]


@pytest.fixture
def force_winograd(monkeypatch):
    """Use Winograd's algorithm for every float32 3×3 convolution, whatever its size and the CPU."""
    monkeypatch.setattr(convolution, "IS_WINOGRAD_SUPPORTED", True)
    monkeypatch.setattr(convolution, "OUTPUT_THRESHOLDS", {1: (1, 1), 2: (1, 1)})


@pytest.mark.usefixtures("force_winograd")
@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_generator_and_its_gradients_follow_the_equations(dtype, tolerance):
    generator, exact, outer = pair_with_reference(Generator(CONFIG), dtype)
    z, other = torch.randn(2, 3, 8).to(outer)
    labels, probe = torch.rand(3, 3).to(outer), torch.randn(3, 3, 32, 32)
    noise = [maps.to(outer) for maps in generator.sample_noise(3, torch.Generator())]

    w = generator.mix_styles(generator.map_latents(z), generator.map_latents(other), 3)
    actual = generator(w, labels, noise, dtype=dtype)

    images = []
    for i in range(3):
        first, second = (reference.mapping(exact, v[i].double(), 2, 0.01) for v in (z, other))
        maps = [maps[i].double() for maps in noise]
        latents = [first] * 3 + [second] * 5
        images.append(reference.synthesis(exact, latents, labels[i].double(), maps))
    expected = torch.stack(images)
    assert_close_to(actual, expected, tolerance / 5)
    assert_same_gradients(
        (actual * probe).sum(), generator, (expected * probe).sum(), exact, tolerance
    )


@pytest.mark.parametrize(
    "change", [{"encoder": "one"}, {"encoder": "cat_z"}, {"mapping_layers": 0}]
)
def test_ablated_generators_follow_the_equations(change):
    generator, p, _ = pair_with_reference(Generator(replace(CONFIG, **change)), torch.float64)
    (z, other), labels = torch.randn(2, 2, 8).double(), torch.rand(2, 3).double()
    noise = [maps.double() for maps in generator.sample_noise(2, torch.Generator())]

    def style(z, level):
        if "mapping_layers" in change:
            return torch.cat([reference.embedding(p, level, labels[1]), z])
        t = reference.embedding(p, 0, labels[1])
        if change["encoder"] == "one":
            return torch.cat([t, reference.mapping(p, z, 2, 0.01)])
        return reference.mapping(p, torch.cat([z, t]), 2, 0.01)

    plain = generator.map_latents(z)
    for w, crossover in (
        (plain, 8),
        (generator.mix_styles(plain, generator.map_latents(other), 3), 3),
    ):
        styles = [style((z if slot < crossover else other)[1], slot // 2) for slot in range(8)]
        expected = reference.paint(p, styles, [maps[1] for maps in noise])
        assert_close_to(generator(w, labels, noise)[1], expected, 1e-10)


@pytest.mark.usefixtures("force_winograd")
@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_discriminator_and_r1_follow_the_equations(dtype, tolerance):
    network, exact, outer = pair_with_reference(Discriminator((12, 10, 8, 6)), dtype)
    images = torch.randn(8, 3, 32, 32).to(outer)
    exact_images = images.double().clone().requires_grad_()
    actual, expected = network(images, dtype), reference.discriminator(exact, exact_images)
    (gradient,) = torch.autograd.grad(expected.sum(), exact_images, create_graph=True)
    penalty, exact_penalty = (
        r1_penalty(lambda x: network(x, dtype), images),
        gradient.square().sum() / 8,
    )

    assert_close_to(actual, expected, tolerance / 5)
    assert_close_to(penalty, exact_penalty, tolerance / 5)
    assert_same_gradients(penalty, network, exact_penalty, exact, tolerance)
    again = F.softplus(reference.discriminator(exact, exact_images)).mean()
    assert_same_gradients(F.softplus(actual).mean(), network, again, exact, tolerance)


def test_full_width_networks_have_the_published_parameter_counts():
    channels = (512, 512, 512, 512, 512, 256, 128)
    generator = Generator(GeneratorConfig(channels, label_count=14))
    parameters = [p for name, p in generator.named_parameters() if not name.startswith("encoders")]
    assert sum(p.numel() for p in parameters) == 28_459_426
    assert sum(p.numel() for p in Discriminator(channels).parameters()) == 28_864_129


@pytest.mark.parametrize("size", RESOLUTIONS)
def test_every_size_works(size):
    channels = (3,) * (size.bit_length() - 2)
    generator = Generator(GeneratorConfig(channels, label_count=1, z_dim=4, embedding_dim=4))
    noise = generator.sample_noise(1, torch.Generator())
    image = generator(torch.randn(1, 4), torch.ones(1, 1), noise)
    assert image.shape == (1, 3, size, size)
    assert Discriminator(channels)(image).isfinite().all()


@pytest.mark.parametrize("name", ["mobilenetv3_large_100", "resnet18", "efficientnet_b0"])
def test_a_frozen_backbone_matches_timm(name):
    backbone = Backbone(name, 64, (2, 4), weights=False).double()
    for norm in backbone.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1
            torch.nn.init.normal_(norm.bias)
    images = (torch.rand(4, 3, 64, 64).double() * 2 - 1).requires_grad_()
    backbone(images)  # gives the norms statistics worth folding
    plain, config = copy.deepcopy(backbone.network).eval(), timm.get_pretrained_cfg(name)
    mean, std = (torch.tensor(values)[:, None, None] for values in (config.mean, config.std))

    actual = backbone.freeze(torch.float64)(images)
    expected = plain(((images + 1) / 2 - mean) / std)
    for a, b in zip(actual, expected, strict=True):
        assert_close_to(a, b, 1e-4)
    gradients = [
        torch.autograd.grad(maps[-1].square().sum(), images)[0] for maps in (actual, expected)
    ]
    assert_close_to(*gradients, 1e-2)


@pytest.mark.parametrize("name", ["no-such-network", "hf-hub:someone/resnet18"])
def test_a_backbone_must_be_one_of_timms_own(name):
    with pytest.raises(FornoError, match="no backbone named"):
        Backbone(name, 64, (1,), weights=False)


@pytest.mark.parametrize(("pad", "stride"), [(1, 1), (2, 1), (1, 2)])
def test_the_blur_for_compilers_is_the_same_blur(pad, stride):
    x = torch.randn(2, 5, 8, 8, dtype=torch.float64, requires_grad=True)
    actual, expected = blur_by_shifts(x, pad, stride), blur(x, pad, stride)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), x) for y in (actual, expected))
    )


@pytest.mark.parametrize("shape", [(2, 2), (8, 6), (7, 6)])
def test_the_float32_gradient_of_a_strided_blur_matches_shifted_sums(shape):
    x = torch.randn(2, 5, *shape, requires_grad=True)
    outputs = blur(x, 1, 2), blur_by_shifts(x, 1, 2)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in outputs))


def test_one_frozen_image_matches_its_row_in_a_batch():
    generator = pair_with_reference(Generator(CONFIG), torch.float64)[0]
    w, labels = torch.randn(2, 8).double(), torch.rand(2, 3).double()
    noise = [maps.double() for maps in generator.sample_noise(2, torch.Generator())]
    expected = generator(w, labels, noise)[:1]
    generator.requires_grad_(False).eval()
    assert_close_to(generator(w[:1], labels[:1], [maps[:1] for maps in noise]), expected, 1e-10)


def test_a_frozen_generator_uses_new_weights():
    frozen, other = Generator(CONFIG).requires_grad_(False).eval(), Generator(CONFIG)
    inputs = torch.randn(1, 8), torch.rand(1, 3), frozen.sample_noise(1, torch.Generator())
    with torch.inference_mode():
        before = frozen(*inputs)
    update_ema(frozen.parameters(), other.parameters(), 0)
    torch.testing.assert_close(frozen(*inputs), other(*inputs))
    assert not torch.allclose(before, other(*inputs))


def test_full_edges_change_only_the_border():
    config = replace(CONFIG, channels=(4,) * 6)
    plain, full = (Generator(replace(config, full_edges=edges)) for edges in (False, True))
    pair_with_reference(plain, torch.float32)
    full.load_state_dict(plain.state_dict())
    inputs = torch.randn(1, 8), torch.rand(1, 3), plain.sample_noise(1, torch.Generator())
    change = (plain(*inputs) - full(*inputs)).abs()
    assert change[..., 40:-40, 40:-40].max() < 1e-4 < change[..., 0, :].mean()
    torch.testing.assert_close(upsample(torch.ones(1, 3, 4, 4), True), torch.ones(1, 3, 8, 8))
