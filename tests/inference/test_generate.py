"""`forno.generate` and `forno generate`."""

import csv
import json
import tracemalloc

import numpy as np
import pytest
import torch
from helpers.models import run_cli
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

import forno
from forno import Attribute, Model
from forno.attributes import normalize_name
from forno.imaging.grid import make_image_grid
from forno.models.conditioning import Conditions
from forno.nets.generator import Generator, GeneratorConfig
from forno.runtime.device import select_runtime
from forno.storage.weights import compute_fingerprint

ATTRIBUTES = (Attribute("ham"), Attribute("fresh_basil"), Attribute("price", "number", 5, 20))


@pytest.fixture
def model():
    generator = Generator(GeneratorConfig((8, 8, 8, 8), 3, z_dim=8, embedding_dim=8))
    with torch.no_grad():
        for name, weight in generator.named_parameters():
            weight.mul_(0.2 if name.endswith("rgb.weight") else 1).add_(0.2 * ("noise" in name))
    generator.update_w_avg()
    values = torch.tensor([[0, 1, 5.0], [1, 0, 9.5], [1, 1, 20]])
    return Model(generator, Conditions.fit(ATTRIBUTES, values, False), select_runtime("cpu"), {})


@pytest.fixture
def run_generate(model, tmp_path, monkeypatch):
    """Run `forno generate` on the model, and return its error message, if any."""
    monkeypatch.chdir(tmp_path)
    model.save("model.safetensors")

    return lambda line: run_cli("generate", "--model", ".", *line.split())


def read_pixels(path):
    with Image.open(path) as image:
        return image.tobytes()


def read_metadata(directory):
    with (directory / "metadata.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_an_image_depends_only_on_its_request_and_seed(model, tmp_path):
    paths = forno.generate(tmp_path / "a", [{}, "ham", ["Fresh Basil"], {}], model=model, seed=5)
    (single_path,) = forno.generate(tmp_path / "b", [{"fresh-basil": 1}], model=model, seed=7)
    assert (
        read_pixels(paths[2])
        == read_pixels(single_path)
        == model.generate("fresh_basil", seed=7).tobytes()
    )
    assert len(set(map(read_pixels, paths))) == 4


def test_only_the_labels_change_with_the_request(model):
    calls = []
    model.generator.register_forward_pre_hook(lambda _, inputs: calls.append(inputs))
    assert model.generate({}, seed=3) != model.generate({"ham": 0.5, "price": 7}, seed=3)
    (w, _, noise, *_), (same_w, _, same_noise, *_) = calls
    torch.testing.assert_close([w, noise], [same_w, same_noise], rtol=0, atol=0)


def test_truncation_and_mixing_act_on_the_latent(model):
    latents = []
    model.generator.register_forward_pre_hook(lambda _, inputs: latents.append(inputs[0][0]))
    for options in ({}, {"seed": 1}, {"truncation": 0.25}, {"mix_seed": 1, "mix_from": 16}):
        model.generate(**options)
    first, second, truncated, mixed = latents
    mean = model.generator.map_latents(torch.randn(50_000, 8)).mean(0)
    torch.testing.assert_close(truncated, mean + 0.25 * (first - mean), atol=0.05, rtol=0)
    torch.testing.assert_close(mixed, torch.stack([first] * 4 + [second] * 4))


def test_unspecified_continuous_values_follow_the_training_distribution():
    rng = np.random.default_rng(0)
    weight = rng.lognormal(size=2000)
    values = np.stack([weight, np.round(-2 * np.log(weight) + rng.normal(size=2000))], 1)
    attributes = [Attribute(name, "number", -99, 99) for name in "ab"]
    conditions = Conditions.fit(attributes, torch.tensor(values).float(), False)
    generator = torch.Generator().manual_seed(0)
    sampled = np.stack([conditions.resolve_request({}, generator) for _ in range(1500)])
    assert stats.ks_2samp(sampled[:, 0], weight).pvalue > 0.01
    assert np.isin(sampled[:, 1], values[:, 1]).mean() > 0.97  # rare values are smoothed
    assert stats.spearmanr(sampled)[0] == pytest.approx(stats.spearmanr(values)[0], abs=0.05)


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.text("abcé19", min_size=1), min_size=1), st.text(" -_", min_size=1))
def test_names_ignore_case_and_separators(words, separator):
    assert normalize_name(separator.join(words).upper() + separator) == "_".join(words)


def test_the_command_writes_a_dataset_and_a_sheet(run_generate, model, tmp_path):
    line = "--with HAM,fresh-basil --set price=7.1 --count 3 --seed 2 --out o --sheet s.png"
    assert run_generate(line) is None
    rows = read_metadata(tmp_path / "o")
    assert list(rows[1].values()) == ["000001.png", "1", "1", "7.1", "3"]
    assert list(rows[1]) == ["file_name", "ham", "fresh_basil", "price", "generation_seed"]
    record = json.loads((tmp_path / "o/generation.json").read_text())
    assert record["model"] == {"name": ".", "fingerprint": compute_fingerprint(model.generator)}
    expected = model.generate({"ham": 1, "fresh_basil": 1, "price": 7.1}, seed=3)
    assert read_pixels(tmp_path / "o/000001.png") == expected.tobytes()
    assert forno.open_dataset(tmp_path / "o").labels.shape == (3, 3)
    with Image.open(tmp_path / "s.png") as sheet:
        assert 3 * 128 < sheet.width < 4 * 128


def test_a_table_gives_one_image_per_row_and_can_be_replayed(run_generate, tmp_path):
    (tmp_path / "t.csv").write_text("Fresh Basil;price\nyes;9,5\n0,5;\n")
    assert run_generate("--from t.csv --with ham --out o") is None
    first, second = read_metadata(tmp_path / "o")
    assert (first["ham"], first["fresh_basil"], first["price"]) == ("1", "1", "9.5")
    assert second["fresh_basil"] == "0.5"
    assert 0 <= float(second["price"]) <= 30
    assert run_generate("--from o/metadata.csv --out again") is None
    assert read_pixels(tmp_path / "again/000001.png") == read_pixels(tmp_path / "o/000001.png")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--with fresh_basel", "ham, fresh_basil, price"),
        ("--with price", "price is"),
        ("--set price=31", "31"),
        ("--set ham=nan", "nan"),
        ("--set ham", "NAME=VALUE"),
        ("--with ham --set Ham=0", "--with and --set"),
        ("--from t.csv --count 2", "no --count"),
        ("--from t.csv", "Request 2: price"),
        ("--truncation 5", "runcation"),
        ("--mix-seed 1 --mix-from 64", "64"),
        ("--sheet s.txt", ".png"),
        ("--sheet o/000000.png", "conflicts with"),
        ("--format gif", "png, jpg, webp"),
        ("--like missing", "missing"),
        ("--verify", "needs a --classifier"),
        ("--classifier c.safetensors", "needs --verify"),
        ("--device toaster", "cannot be used"),
    ],
)
def test_invalid_options_are_reported_and_write_nothing(run_generate, tmp_path, line, message):
    (tmp_path / "t.csv").write_text("price\n9\n99\n")
    assert message in run_generate(f"{line} --out o")
    assert not (tmp_path / "o").exists()


def test_nothing_is_overwritten_by_default(run_generate, tmp_path):
    assert run_generate("--count 3 --out o") is None
    (tmp_path / "o/notes.txt").write_text("user data")
    before = {path: path.read_bytes() for path in (tmp_path / "o").iterdir()}
    assert "--overwrite" in run_generate("--with ham --out o")
    assert "runcation" in run_generate("--truncation 9 --overwrite --out o")
    assert before == {path: path.read_bytes() for path in (tmp_path / "o").iterdir()}
    assert run_generate("--with ham --overwrite --out o") is None
    assert [path.name for path in (tmp_path / "o").glob("*.png")] == ["000000.png"]
    assert (tmp_path / "o/notes.txt").read_text() == "user data"


@pytest.mark.parametrize(("suffix", "image_format"), [("jpg", "JPEG"), ("webp", "WEBP")])
def test_format_replaces_the_previous_runs_images(run_generate, tmp_path, suffix, image_format):
    assert run_generate("--count 2 --out o") is None
    assert run_generate(f"--format {suffix} --out o --overwrite") is None
    (path,) = tmp_path.glob("o/0*")
    assert forno.open_dataset(tmp_path / "o").files == (path.name,) == (f"000000.{suffix}",)
    with Image.open(path) as image:
        assert image.format == image_format
    assert "conflicts" in run_generate(f"--format {suffix} --out a.png")


def test_words_and_regions_reach_the_model(run_generate, model, tmp_path, capsys):
    assert run_generate("basil --with ham:left --out o") is None
    assert "Request: fresh_basil, ham on the left." in capsys.readouterr().out
    expected = model.generate({"ham": "left", "fresh_basil": 1})
    assert read_pixels(tmp_path / "o/000000.png") == expected.tobytes()
    assert expected != model.generate(["ham", "fresh_basil"])
    assert "ham on the left" in json.loads((tmp_path / "o/generation.json").read_text())["request"]


def test_masks_are_written_under_safe_names_and_replaced(run_generate, tmp_path, monkeypatch):
    def generate_masks(self, request, *, seed, **options):
        return {name: Image.new("L", (1, 1), seed) for name in ("object", "../a")}

    monkeypatch.setattr(Model, "generate_masks", generate_masks)
    assert run_generate("--masks --count 2 --seed 7 --out o") is None
    assert read_pixels(tmp_path / "o/masks/000001_%2E%2E%2Fa.png") == bytes([8])
    (tmp_path / "o/masks/000002_mine.png").touch()
    assert run_generate("--overwrite --out o") is None
    assert [path.name for path in tmp_path.glob("o/masks/*")] == ["000002_mine.png"]
    assert run_generate("--masks --out a.jpg") is None
    assert (tmp_path / "a_object.png").exists()


def test_overwrite_removes_only_recorded_images(run_generate, tmp_path):
    user_files = [tmp_path / f"00000{index}.png" for index in (1, 2, 3)]
    for path in user_files:
        path.write_text("user data")
    assert "000001.png exists" in run_generate("--out . --count 2")
    assert run_generate("--out .") is None
    with (tmp_path / "metadata.csv").open("a") as file:
        file.write("000001.png,1,1,7\n")
    assert run_generate("--out . --overwrite") is None
    assert [path.read_text() for path in user_files] == ["user data"] * 3


def test_a_million_images_stream_and_an_interrupted_run_keeps_its_labels(model, tmp_path):
    requests, messages = [{}] * 1_000_000, []

    def interrupt_at_third_image(message, _):
        messages.append(message)
        if message == "Generated 3 of 1,000,000":
            assert len(read_metadata(tmp_path)) == 3
            assert tracemalloc.get_traced_memory()[1] < len(requests) * 4  # bytes, at the peak
            raise KeyboardInterrupt

    forno.generate(tmp_path / "warmup", [{}], model=model)
    tracemalloc.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            forno.generate(tmp_path, requests, model=model, progress=interrupt_at_third_image)
    finally:
        tracemalloc.stop()
    assert len(messages) == 4
    assert len(forno.open_dataset(tmp_path).files) == 3
    (tmp_path / "000003.png").write_text("user data")
    forno.generate(tmp_path, [{}], model=model, overwrite=True)
    assert sorted(path.stem for path in tmp_path.glob("*.png")) == ["000000", "000003"]


@pytest.mark.parametrize(
    ("name", "image_format"), [("a.JPG", "JPEG"), ("a.png", "PNG"), ("a.webp", "WEBP")]
)
def test_an_image_suffix_writes_that_file(run_generate, model, tmp_path, name, image_format):
    assert "1 image, not 2" in run_generate(f"--out o/{name} --count 2")
    assert "end in .png" in run_generate("--out o/a.gif")
    assert run_generate(f"--out o/{name} --seed 4") is None
    assert "--overwrite" in run_generate(f"--out o/{name}")
    (path,) = (tmp_path / "o").iterdir()
    with Image.open(path) as image:
        assert (path.name, image.format, image.size) == (name, image_format, (32, 32))
        assert image_format != "PNG" or image.tobytes() == model.generate(seed=4).tobytes()


def test_a_prepared_dataset_is_never_overwritten(run_generate, model, tmp_path):
    model.generate().save(tmp_path / "photo.png")
    assert run_generate("--out o") is None
    forno.prepare("photo.png", "o", overwrite=True)
    before = read_metadata(tmp_path / "o")
    for line in ("--out o", "--out o --overwrite"):
        assert run_generate(line).endswith("non-generated dataset. Choose another --out.")
    assert read_metadata(tmp_path / "o") == before


def test_captions_render_accents_and_cyrillic():
    sheets = [make_image_grid([Image.new("RGB", (8, 8))], [letter]) for letter in "ñéкш"]
    assert len({sheet.tobytes() for sheet in sheets}) == 4
