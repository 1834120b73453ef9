"""Checkpoints in the layout of the papers' authors, made small and random."""

import argparse
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from helpers import reference
from helpers.checkpoints import CHANNELS, EMBEDDING_DIM, Z_DIM, make_generator_checkpoint
from helpers.models import run_cli

import forno
from forno import FornoError
from forno.imaging.conversion import uint8_to_tensor
from forno.importing import checkpoint
from forno.importing.api import TOPPINGS, import_checkpoint
from forno.models.classifier import load_classifier
from forno.models.training_classifier import load_training_classifier

EXACT = {"device": "cpu", "precision": "float32"}


def map_reference_latent(saved, z):
    z = z / (z.square().mean() + 1e-8).sqrt()
    for layer in (1, 2):
        z = reference.activate(reference.dense(saved["g_ema"], f"style.{layer}", z, 0.01))
    return z


def generate_reference_image(saved, z, x, noise):
    """The papers' equations, on the weights by their own names."""
    g, encoders, args, noise = saved["g_ema"], saved["label_encoder"], saved["args"], iter(noise)

    def compute_style(j):
        owner = {"many": f"enc{j + 2}.", "one": "enc.", "cat_z": ""}[args.encoder]
        t = (encoders[f"{owner}main.0.weight"] @ x + encoders[f"{owner}main.0.bias"]).relu()
        if args.encoder == "cat_z":
            return map_reference_latent(saved, torch.cat([z, t]))
        return torch.cat([t, z if args.input_is_latent else map_reference_latent(saved, z)])

    def get_weights(name):
        p = {f"_.affine.{part}": g[f"{name}.conv.modulation.{part}"] for part in ("weight", "bias")}
        p |= {
            "_.bias": g.get(f"{name}.activate.bias"),
            "_.noise_strength": g.get(f"{name}.noise.weight"),
        }
        return p | {"_.weight": g[f"{name}.conv.weight"][0]}

    def compute_rgb(name, h, j):
        kernel = reference.modulated(get_weights(name), "_", compute_style(j))
        return reference.correlate(h, kernel, 0) + g[f"{name}.bias"][0]

    h = reference.styled(
        get_weights("conv1"), "_", g["input.input"][0], compute_style(0), next(noise)
    )
    image = compute_rgb("to_rgb1", h, 0)
    for j in range(1, len(CHANNELS)):
        h = reference.styled(
            get_weights(f"convs.{2 * j - 2}"), "_", h, compute_style(j), next(noise), up=True
        )
        h = reference.styled(
            get_weights(f"convs.{2 * j - 1}"), "_", h, compute_style(j), next(noise)
        )
        image = 4 * reference.low_pass(reference.insert_zeros(image), 2, 1)
        image += compute_rgb(f"to_rgbs.{j - 1}", h, j)
    return image


@pytest.fixture
def convert(tmp_path):
    def call(saved, out="out.safetensors", **options):
        torch.save(saved, tmp_path / "in.pt")
        import_checkpoint(tmp_path / "in.pt", tmp_path / out, **options)
        return tmp_path / out

    return call


@pytest.mark.parametrize(
    ("labels", "encoder", "unmapped", "unit"),
    [
        (14, "many", 0, "half-frame"),
        (14, "one", 0, "frame"),
        (14, "cat_z", 0, "half-frame"),
        (10, "many", 0, "half-frame"),
        (10, "many", 1, "half-frame"),
    ],
)
def test_a_generator_makes_the_same_image(convert, labels, encoder, unmapped, unit):
    saved = make_generator_checkpoint(labels, encoder, unmapped)
    model = forno.load(convert(saved, scale_unit=unit), **EXACT)
    view = {"angle": 30, "scale": 1.5, "dx": 28 / 224, "dy": -56 / 224} if labels == 14 else {}
    x = torch.tensor([0, 1, 0, 0, 0, 0, 0, 0.5, 0, 0, 30 / 75, 1.5 / 3, 28 / 112, -56 / 112])
    x[11] /= 2 if unit == "frame" else 1
    z, noise = torch.randn(1, Z_DIM), model.sample_noise([0])
    values = model.resolve_requests([{"bacon": 1, "fresh basil": 0.5} | view], [0])
    actual = model.synthesize(values, model.generator.map_latents(z), noise)[0]
    expected = generate_reference_image(saved, z[0], x[:labels], [maps[0] for maps in noise])
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)
    assert model.training["images"] == 400


def test_views_omitted_are_drawn_as_the_authors_saw_them_and_truncation_has_a_mean(convert):
    saved = make_generator_checkpoint()
    model = forno.load(convert(saved), **EXACT)
    views = model.resolve_requests([()] * 400, range(400))[:, 10:] / torch.tensor([75, 3, 0.5, 0.5])
    assert views.median(0).values.tolist() == pytest.approx([0.16, 0.81, 0.01, -0.08], abs=0.02)
    assert views.std(0).tolist() == pytest.approx([0.11, 0.06, 0.08, 0.08], rel=0.15)
    assert views[:, 0].min() == 0
    latents = torch.stack([map_reference_latent(saved, z) for z in torch.randn(500, Z_DIM)])
    assert ((model.generator.w_avg - latents.mean(0)).abs() < 0.2 * latents.std(0)).all()


def test_the_command_takes_names_and_old_files_and_keeps_what_exists(tmp_path, capsys):
    source, out = tmp_path / "280000.pt", tmp_path / "model.safetensors"
    saved = make_generator_checkpoint(6)
    saved["g_ema"] = {f"module.{name}": tensor for name, tensor in saved["g_ema"].items()}
    torch.save(saved, source, _use_new_zipfile_serialization=False)
    assert "has 6 attributes, and there are 10 names" in run_cli("import", source, "--out", out)
    arguments = ("import", source, "--attributes", "Ham, Blue cheese", "--out")
    assert run_cli(*arguments, out) is None
    assert "ham, blue_cheese, angle, scale, dx, dy" in capsys.readouterr().out
    assert forno.load(out).generate(["ham"]).size == (32, 32)
    assert "--overwrite" in run_cli(*arguments, out)
    assert "the checkpoint itself" in run_cli(*arguments, source, "--overwrite")
    assert "once" in run_cli("import", source, "--attributes", "a,A", "--out", out, "--overwrite")


def build_resnet(name, outputs):
    network = getattr(torchvision.models, name)(num_classes=outputs)
    for part, tensor in network.requires_grad_(False).state_dict().items():
        if ".bn" in part and tensor.ndim:
            tensor += 0.1 * torch.rand_like(tensor)
            tensor *= 0.2 if part.endswith(("bn3.weight", "bn3.bias")) else 1  # or features explode
    pixels = np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3), np.uint8)
    normalize = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    return network.eval(), pixels, normalize(torch.tensor(pixels).permute(0, 3, 1, 2) / 255)


@pytest.mark.slow
def test_a_classifier_reads_as_torchvision_does_and_can_join_its_generator(convert):
    network, pixels, images = build_resnet("resnet50", 4)
    args = argparse.Namespace(categories=["Ham", "Egg", "Fresh basil", "Corn"])
    path = convert({"model": network.state_dict(), "args": args, "batch": 5000}, "classifier")
    reader, logits = load_classifier(path, **EXACT), network(images)
    assert [a.name for a in reader.attributes] == ["ham", "egg", "fresh_basil", "corn"]
    np.testing.assert_allclose(reader.read(pixels), logits.sigmoid(), atol=1e-4)

    with pytest.raises(FornoError, match="the same yes/no attributes"):
        convert(make_generator_checkpoint(), classifier=path, attributes=TOPPINGS)
    model = forno.load(convert(make_generator_checkpoint(8), classifier=path), **EXACT)
    stored = load_training_classifier(model, model.runtime)(uint8_to_tensor(torch.tensor(pixels)))
    torch.testing.assert_close(stored, logits, atol=0.02, rtol=0)


@pytest.mark.slow
def test_a_regressor_reads_in_fornos_units(convert):
    network, pixels, images = build_resnet("resnext101_32x8d", 4)
    network.fc.weight *= 0.05
    network.fc.bias.copy_(torch.tensor([0.4, 0.3, 0.2, -0.2]))
    path = convert({"model": network.state_dict()}, "views", scale_unit="frame")
    reader = forno.load_view_reader(path, **EXACT)
    expected = network(images) * torch.tensor([75, 2 * 3, 112 / 224, 112 / 224])
    np.testing.assert_allclose(reader.read(pixels), expected, atol=1e-3)
    fakes = torch.zeros(1, 3, 32, 32, requires_grad=True)
    reader.network.backbone.input_size = 32
    assert torch.autograd.grad(reader.network(fakes).sum(), fakes)[0].any()  # it can steer training


@pytest.mark.parametrize("zipped", [True, False])
def test_pickled_code_is_rejected_and_never_runs(tmp_path, zipped):
    marker, source = tmp_path / "marker", tmp_path / "in.pt"

    class MarkerPayload:
        def __reduce__(self):
            return Path.touch, (marker,)

    saved = make_generator_checkpoint()
    saved["args"].extra = MarkerPayload()
    torch.save(saved, source, _use_new_zipfile_serialization=zipped)
    assert "is rejected: loading it would run" in run_cli(
        "import", source, "--out", tmp_path / "out"
    )
    assert list(tmp_path.iterdir()) == [source]
    torch.load(source, weights_only=False)  # the file does what the test supposes
    assert marker.exists()


@pytest.mark.parametrize(
    ("entry", "name", "value", "message"),
    [
        ("g_ema", "input.input", torch.full((1, 8, 4, 4), torch.nan), "not finite"),
        ("g_ema", "input.input", torch.zeros(1).expand(1, 10**9, 4, 4), "larger networks"),
        ("g_ema", "conv1.activate.bias", torch.zeros(4096), "size mismatch|larger networks"),
        ("g_ema", "convs.1.conv.weight", "text", "corrupt"),
        (
            "label_encoder",
            "enc2.main.2.weight",
            torch.zeros(EMBEDDING_DIM, EMBEDDING_DIM),
            "several layers",
        ),
        (None, "args", None, "input_is_latent"),
    ],
)
def test_a_corrupt_generator_is_rejected(convert, tmp_path, entry, name, value, message):
    saved = make_generator_checkpoint()
    (saved[entry] if entry else saved)[name] = value
    with pytest.raises(FornoError, match=message):
        convert(saved)
    assert [path.name for path in tmp_path.iterdir()] == ["in.pt"]


def test_other_files_are_named(convert, tmp_path, monkeypatch):
    for saved, message in (
        ({"txt_encoder": {}}, "their retrieval model"),
        (torch.zeros(3), "something else"),
        ({"model": {"fc.bias": torch.zeros(4)}}, "neither a ResNet-50"),
    ):
        with pytest.raises(FornoError, match=message):
            convert(saved)
    source, out = tmp_path / "in.pt", tmp_path / "out"
    for content in (source.read_bytes()[:300], b"", b"<!DOCTYPE html><title>Download</title>"):
        source.write_bytes(content)
        assert "check that it is complete" in run_cli("import", source, "--out", out)
    monkeypatch.setattr(checkpoint, "MAX_BYTES", 10_000)
    with zipfile.ZipFile(source, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data.pkl", bytes(10_001))
    assert "which is the limit" in run_cli("import", source, "--out", out)
    assert "no checkpoint file" in run_cli("import", tmp_path / "missing.pt", "--out", out)
