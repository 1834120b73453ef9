"""Inversion of images whose true edit is known, and edits that redraw the object."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers.datasets import draw_disc, write_discs
from helpers.models import build_untrained_model, run_cli
from PIL import Image

import forno
from forno.editing.inversion import invert
from forno.models.conditioning import Conditions
from forno.nets.generator import Generator

VIEW = {"angle": 20.0, "scale": 1.2, "dx": 0.1, "dy": 0.0}
KNOWN = {"red": 0.0, "light": 100.0, **VIEW}


class RedGenerator(Generator):
    """Its first attribute adds red to every pixel, and has no other effect."""

    def forward(self, w, labels, *others, **options):
        image = super().forward(w, labels * torch.tensor([0, 1, 1, 1, 1, 1]), *others, **options)
        return image + labels[:, :1, None, None] * torch.tensor([0.6, 0, 0])[:, None, None]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = write_discs(tmp_path_factory.mktemp("editing") / "discs", 16, views=True)
    model = build_untrained_model(forno.open_dataset(directory))
    generator = RedGenerator(model.generator.config).requires_grad_(False)
    generator.load_state_dict(model.generator.state_dict())
    model.generator = generator
    return model


@pytest.fixture(scope="module", autouse=True)
def _shorten_inversion():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("forno.editing.projector.STEP_COUNT", 2)
        patch.setattr("forno.editing.projector.CANDIDATE_COUNT", 8)
        for module in ("api", "inversion"):
            patch.setattr(f"forno.editing.{module}.find_piece_segmenter", lambda *_: None)
        yield


@pytest.fixture(scope="module")
def run_inversion(backbones):
    def run(model, photo, known=()):
        return invert(
            model, photo, predictor=forno.Predictor(model, backbones=backbones), known=known
        )

    return run


@pytest.fixture(scope="module")
def disc(model, run_inversion):
    return run_inversion(model, draw_disc(VIEW.values(), "blue", "white", 32), KNOWN)


def compute_error(first, second):
    return abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def find_changed_pixels(first, second):
    return (np.asarray(first) != np.asarray(second)).any(2)


@pytest.mark.slow
def test_an_unseen_image_is_reconstructed_and_edited_as_the_model_would(
    model, run_inversion, monkeypatch
):
    monkeypatch.setattr("forno.editing.projector.STEP_COUNT", 60)
    photo, expected = (model.generate(KNOWN | {"red": red}, seed=99) for red in (0, 1))
    inversion = run_inversion(model, photo, KNOWN)
    assert inversion.values == KNOWN
    nearest = min(compute_error(model.generate(KNOWN, seed=seed), photo) for seed in range(8))
    assert compute_error(inversion.render(), photo) < 0.5 * nearest
    edited = inversion.render(["red"], surroundings=True)
    assert compute_error(edited, expected) < 0.75 * compute_error(photo, expected)


def test_inversion_is_deterministic_and_keeps_the_weights(model, run_inversion, disc):
    weights = {name: tensor.clone() for name, tensor in model.generator.state_dict().items()}
    with torch.inference_mode():
        repeated = run_inversion(model, disc.original, KNOWN)
    torch.testing.assert_close(dict(model.generator.state_dict()), weights, rtol=0, atol=0)
    assert all(weight.grad is None for weight in model.generator.parameters())
    requests = [{}, {"red": 1}, {"red": 0.5, "angle": 50}] * 3
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(repeated.render, requests)) == list(map(disc.render, requests))
    assert disc.render(disc.values) == disc.render()


def test_a_wide_photo_keeps_its_size_and_background(model, run_inversion):
    photo = Image.new("RGB", (300, 120), "white")
    photo.paste(draw_disc(VIEW.values(), "blue", "white", 120), (90, 0))
    inversion, is_white = run_inversion(model, photo, KNOWN), np.asarray(photo).min(2) == 255
    assert inversion.apply(photo).tobytes() == photo.tobytes()
    changed = find_changed_pixels(inversion.apply(photo, "red"), photo)
    assert changed[~is_white].mean() > 0.9 and changed[is_white].mean() < 0.02
    assert not changed[:, :120].any()
    changed = find_changed_pixels(inversion.apply(photo, "red on the right"), photo)
    assert changed[40:80, 170:190].all() and not changed[:, :152].any()
    changed = find_changed_pixels(inversion.apply(photo, "red", surroundings=True), photo)
    assert changed[5:15, 100:200].any()


def test_a_new_view_warps_the_photo(disc):
    view = {"angle": 40, "scale": 1.8, "dx": 0.15, "dy": 0.05}
    for size in (32, 100):
        photo, expected = (draw_disc(v.values(), "blue", "white", size) for v in (VIEW, view))
        assert compute_error(disc.apply(photo, view), expected) < 0.15 * compute_error(
            photo, expected
        )


@pytest.mark.slow
def test_a_large_model_without_attributes(model, run_inversion, monkeypatch):
    config = replace(
        model.generator.config, channels=(8,) * 6, label_count=0, has_coordinate_map=False
    )
    large = forno.Model(
        Generator(config), Conditions.fit([], torch.zeros(4, 0), False), model.runtime, {}
    )
    photo = large.generate(seed=99)
    short = run_inversion(large, photo)
    monkeypatch.setattr("forno.editing.projector.STEP_COUNT", 15)
    long = run_inversion(large, photo)
    assert long.values == {} and long.render().size == (128, 128)
    assert compute_error(long.render(), photo) < compute_error(short.render(), photo)


def test_the_command(model, backbones, tmp_path, capsys):
    model.save(tmp_path / "model.safetensors")
    photo, out = tmp_path / "rotated.jpg", tmp_path / "out"
    image, exif = Image.new("RGB", (80, 60), "white"), Image.Exif()
    image.paste("black", (0, 0, 40, 60))
    exif[274] = 6
    image.save(photo, exif=exif)
    options = ["--model", tmp_path, "--backbones", backbones, "--out", out]

    for arguments, message in [
        ([photo, "--with", "red", "--without", "RED"], "--with and --without disagree"),
        ([photo, "--set", "red=1", "--without", "red"], "--without and --set disagree"),
        ([photo, "red on the left", "--with", "red"], "disagree on red: left or everywhere"),
        ([photo, "--without", "light"], "is a number"),
        ([photo, "--with", "rde"], "Did you mean 'red'"),
        ([photo, "--with", "red:missing.png"], "missing.png"),
        ([photo, "--set", "angle=80"], "from 0 to 75"),
        ([photo, "--fit", "stretch"], "Unknown fit"),
        ([tmp_path / "model.safetensors"], "cannot be read"),
    ]:
        assert message in run_cli("edit", *arguments, *options)
    assert not out.exists()

    assert run_cli("edit", photo, "no red", "--set", "angle=30", *options) is None
    request, before, after, _ = capsys.readouterr().out.splitlines()
    assert request == "Request: no red, angle=30."
    assert "red" in before and "red" not in after and "angle=30" in after
    written = {path.stem: np.asarray(Image.open(path)) for path in out.iterdir()}
    assert written.keys() == {"original", "reconstruction", "edit", "sheet"}
    assert written["original"][:12].max() < 20 < written["original"][20:].min()
    assert written["edit"].shape == (80, 60, 3)
    assert "--overwrite" in run_cli("edit", photo, *options)
    assert "would be replaced" in run_cli("edit", out / "edit.png", *options, "--overwrite")
