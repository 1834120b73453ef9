"""Traversals and SeFa."""

import numpy as np
import pytest
import torch
from helpers.datasets import write_discs
from helpers.models import build_untrained_model, run_cli
from PIL import Image

import forno
from forno.inference.sefa import compute_sefa_directions


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = write_discs(tmp_path_factory.mktemp("analysis") / "discs", 16, views=True)
    return build_untrained_model(forno.open_dataset(directory))


@pytest.fixture
def run_command(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.safetensors")
    return lambda line: run_cli(*line.split(), "--model", ".")


def test_each_cell_equals_the_generated_image(model):
    grid = forno.traverse(model, "Red=1:0,dx", "angle=10:50", steps=3, rows=2, seed=4)
    cells = [
        {"red": red, "dx": dx, "angle": angle}
        for angle in (10, 50)
        for red, dx in ((1, -0.5), (0.5, 0), (0, 0.5))
    ]
    assert grid.images == [model.generate(cell, seed=4) for cell in cells]
    assert grid.captions[1] == "red=0.5, angle=10, dx=0"


def test_a_style_axis_changes_only_the_latent(model):
    values = model.values("red", seed=2)
    first, middle, last = forno.traverse(model, "style=5:9", request="red", steps=3, seed=2).images
    assert first == model.generate(values, seed=5)
    assert abs(np.int16(last) - np.int16(model.generate(values, seed=9))).max() <= 1
    assert first != middle != last
    seeds = forno.traverse(model, "seed", request="red", steps=2, seed=2).images
    assert seeds == [model.generate(values, seed=seed) for seed in (2, 3)]


def test_interpolating_between_equal_seeds_is_constant(model):
    images = forno.traverse(model, "style=3:3", steps=3, seed=3).images
    assert images == [model.generate(seed=3)] * 3


def test_an_attribute_named_style_keeps_its_name(tmp_path):
    model = build_untrained_model(
        forno.open_dataset(write_discs(tmp_path / "d", 4, names=("style", "light")))
    )
    grid = forno.traverse(model, "style", "@style", steps=2, rows=2)
    assert grid.images[1] == model.generate("style")


def test_sefa_finds_the_singular_vectors_of_the_style_weights(model):
    weights = model.generator.state_dict()
    names = [n for n in weights if n.endswith(("conv.affine.weight", "up.affine.weight"))]
    stacked = np.concatenate([weights[n] for n in names if not n.startswith("blocks.1.up")])
    _, singular, vectors = np.linalg.svd(stacked / np.linalg.norm(stacked, axis=1, keepdims=True))
    eigenvalues, directions = compute_sefa_directions(model)
    np.testing.assert_allclose(eigenvalues, singular**2, rtol=1e-4)
    np.testing.assert_allclose(abs(directions.numpy() @ vectors.T), np.eye(16), atol=1e-3)


def test_sefa_shifts_the_style_and_does_not_modify_the_model(model, monkeypatch):
    before = model.generate(seed=3, truncation=0.7)
    # A direction in the subspace of w is equivalent to a shift of w.
    direction = torch.eye(16)[[10]]
    monkeypatch.setattr(
        "forno.inference.sefa.compute_sefa_directions", lambda _: (torch.ones(1), direction)
    )
    _, middle, last = forno.sefa(model, directions=1, steps=3, reach=2, seed=3).images
    w = 0.7 * model.sample_latents([3]) + 2 * direction[:, 8:]
    values, noise = model.resolve_requests([()], [3]), model.sample_noise([3])
    shifted = model.synthesize(values, w, noise)[0].permute(1, 2, 0)
    assert abs(np.array(last) - (shifted.numpy().clip(-1, 1) + 1) * 127.5).max() <= 1
    assert last != middle == before == model.generate(seed=3, truncation=0.7)


def test_the_commands_write_grids_and_animations(run_command):
    assert run_command("traverse --across angle --steps 4 --no-captions --out row.png") is None
    assert (
        run_command("traverse --across angle --down style --with red --steps 4 --out a.gif") is None
    )
    assert run_command("sefa --set light=99 --steps 3 --out sefa.webp") is None
    with Image.open("row.png") as row, Image.open("a.gif") as gif, Image.open("sefa.webp") as webp:
        assert (round(row.width / row.height), gif.n_frames, webp.n_frames) == (4, 6, 4)
    assert "--overwrite" in run_command("traverse --across red --out row.png")
    assert run_command("traverse --across red --out row.png --overwrite") is None


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("traverse --across rad", "'red'"),
        ("traverse --across angle=0:90", "90"),
        ("traverse --across angle=5", "FROM:TO"),
        ("traverse --across style=0.5:1", "integer seeds"),
        ("traverse --across red --down red", "different inputs"),
        ("traverse --across style --down seed", "different inputs"),
        ("traverse --across red --steps 1", "grid"),
        ("traverse --across red --with light", "light"),
        ("traverse --across red --out a.txt", ".gif"),
        ("sefa --directions 17", "16 directions"),
        ("sefa --reach nan", "reach"),
    ],
)
def test_invalid_options_are_reported_and_write_nothing(run_command, tmp_path, line, message):
    assert message in run_command(line if "--out" in line else f"{line} --out a.png")
    assert [path.name for path in tmp_path.iterdir()] == ["model.safetensors"]
