"""ONNX files, run by onnxruntime and compared with the model's images."""

import base64
import io
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
import torch
from helpers.datasets import write_discs
from helpers.http import serve_http
from helpers.models import build_untrained_model, run_cli
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import forno
from forno.models.conditioning import Conditions
from forno.nets.generator import Generator
from forno.training.presets import PRESETS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "examples" / "run_onnx.py"
WEB_RUNTIME = EXAMPLE.with_name("node_modules") / "onnxruntime-web"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = write_discs(tmp_path_factory.mktemp("export") / "discs", 16, views=True)
    return build_untrained_model(forno.open_dataset(directory))


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    """The file that the command writes, and the traced program behind it."""
    directory, programs, trace = tmp_path_factory.mktemp("onnx"), [], torch.onnx.export

    def record_program(*args, **options):
        programs.append(trace(*args, **options))
        return programs[0]

    model.save(directory / "model.safetensors")
    with mock.patch("torch.onnx.export", record_program):
        assert (
            run_cli("export", "--model", directory, "--out", directory / "out" / "discs.onnx")
            is None
        )
    return directory / "out" / "discs.onnx", programs[0]


def synthesize(model, values, style, truncation=1):
    """Split `style` as the manual describes."""
    z, rest = torch.tensor(style).tensor_split([model.generator.config.z_dim], 1)
    noise = []
    for maps in model.sample_noise([0]):
        noise.append(rest[:, : maps.numel()].reshape(-1, *maps.shape[1:]))
        rest = rest[:, maps.numel() :]
    assert not rest.numel()
    w = model.generator.map_latents(z)
    return model.synthesize(torch.tensor(values), w, noise, truncation).clamp(-1, 1).numpy()


def assert_matches_model(path, model, truncation=1):
    nodes = onnx.load(path).graph.node
    assert max(len(node.input) + len(node.output) for node in nodes) <= 8  # WebGPU's buffer limit
    session = onnxruntime.InferenceSession(path.read_bytes())
    for count in (1, 5):
        values = model.resolve_requests([{}] * count, range(count)).numpy()
        shape = (count, session.get_inputs()[1].shape[1])
        style = np.random.default_rng(count).standard_normal(shape, np.float32)
        (images,) = session.run(["picture"], {"attributes": values, "style": style})
        assert images.std() > 0.05
        assert abs(images - synthesize(model, values, style, truncation)).max() < 1e-3


def test_one_file_matches_the_model_and_contains_its_metadata(model, exported):
    path, _ = exported
    assert_matches_model(path, model)
    assert list(path.parent.iterdir()) == [path]
    assert str(Path(forno.__file__).parent).encode() not in path.read_bytes()
    metadata = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map["forno"]
    red, light, angle, *_ = json.loads(metadata)["attributes"]
    assert red == {"name": "red", "kind": "flag", "low": 0, "high": 1, "category": None}
    assert (angle["name"], angle["kind"], angle["low"], angle["high"]) == ("angle", "number", 0, 75)
    assert (light["quantiles"][0], light["quantiles"][-1]) == (light["low"], light["high"])


def test_attributes_out_of_range_are_clamped(model, exported):
    values = np.array([[7, 100, 90, 0, 0, 0], [1, 100, 75, 1, 0, 0]], np.float32)
    session = onnxruntime.InferenceSession(exported[0])
    style = np.ones((2, session.get_inputs()[1].shape[1]), np.float32)
    (images,) = session.run(None, {"attributes": values, "style": style})
    np.testing.assert_allclose(images[0], images[1], atol=1e-5)


@pytest.mark.parametrize("preset", ["mpg2021", "fast"])
def test_the_papers_generator_and_one_without_attributes(preset, model, tmp_path):
    unconditional = Conditions.fit([], torch.zeros(4, 0), False)
    conditions = model.conditions if preset == "mpg2021" else unconditional
    generator = Generator(replace(PRESETS[preset], width=8).make_generator_config(32, conditions))
    generator.update_w_avg()
    other_model = forno.Model(generator, conditions, model.runtime, {})
    assert forno.export(tmp_path / "m.onnx", model=other_model, truncation=0.7) < 1e-3
    assert_matches_model(tmp_path / "m.onnx", other_model, 0.7)


def test_an_export_over_the_tolerance_is_not_written(model, exported, tmp_path):
    path = tmp_path / "m.onnx"
    path.write_text("older")
    with (
        mock.patch("torch.onnx.export", return_value=exported[1]),  # traced without truncation
        pytest.raises(forno.FornoError, match="differs from PyTorch"),
    ):
        forno.export(path, model=model, truncation=0.5, overwrite=True)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "older"


def test_the_example_runs_without_pytorch(model, exported, tmp_path):
    for name in ("torch", "forno"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    arguments = ["red", "light=90", "angle=40", "scale=1.5", "dx=0.1", "dy=0", "--seed", "7"]
    command = [sys.executable, EXAMPLE, exported[0], tmp_path / "a.png", *arguments]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    style_length = onnxruntime.InferenceSession(exported[0]).get_inputs()[1].shape[1]
    style = np.random.default_rng(7).standard_normal((1, style_length), np.float32)
    expected = synthesize(model, np.float32([[1, 90, 40, 1.5, 0.1, 0]]), style)[0]
    actual = np.asarray(Image.open(tmp_path / "a.png")).transpose(2, 0, 1)
    assert abs(actual - (expected + 1) * 127.5).max() < 0.7


@pytest.mark.skipif(
    not WEB_RUNTIME.exists(), reason="npm install --prefix examples onnxruntime-web"
)
@pytest.mark.parametrize("backend", ["webgpu", "wasm"])
def test_the_browser_example_matches_the_model(model, exported, backend):
    flags = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"] * (backend == "webgpu")
    with (
        serve_http(partial(SimpleHTTPRequestHandler, directory=EXAMPLE.parent)) as url,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page()
        page.add_init_script(
            "let state = 1; Math.random = () => (state = state * 75 % 65537) / 65537"
        )
        page.goto(f"{url}/browser.html")
        page.get_by_label("ONNX file").set_input_files(exported[0])
        page.get_by_label("red").fill("1", timeout=120_000)
        expect(page.get_by_role("status")).to_contain_text(f"with {backend}", timeout=120_000)
        values = page.get_by_role("slider").evaluate_all("all => all.map(x => x.valueAsNumber)")
        data_url = page.get_by_role("img").evaluate("canvas => canvas.toDataURL()")
    style_length = onnxruntime.InferenceSession(exported[0]).get_inputs()[1].shape[1]
    u, v = np.reshape([pow(75, i + 1, 65537) / 65537 for i in range(2 * style_length)], (-1, 2)).T
    style = np.sqrt(-2 * np.log(1 - u)) * np.cos(2 * np.pi * v)
    expected = synthesize(model, np.float32([values]), np.float32([style]))[0].transpose(1, 2, 0)
    actual = Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2]))).convert("RGB")
    assert values[0] == 1 and abs(np.asarray(actual) - (expected + 1) * 127.5).max() < 1.5


def test_invalid_options_are_reported(exported, tmp_path, monkeypatch):
    assert "--overwrite" in run_cli("export", "--out", exported[0])
    assert "ends in .onnx" in run_cli("export", "--out", tmp_path / "model.safetensors")
    assert "from 0 to 2" in run_cli("export", "--truncation", 3, "--out", tmp_path / "m.onnx")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "`onnx` extra" in run_cli("export", "--out", tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
