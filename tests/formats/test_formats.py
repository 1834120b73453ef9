"""Files that earlier releases wrote still open, and give what they gave then."""

import csv
import json
import os
import re
import shutil
import tarfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from formats import readers

import forno
from forno.render import output as render_output
from forno.render.api import render
from forno.storage.run_directory import RunDirectory
from forno.storage.weights import VERSIONS

ARCHIVES = sorted(readers.HERE.glob("version*.tar.xz"))
NEVER_READ = {
    "forno.evaluation.report",
    "forno.inference.onnx_export",
    "forno.reproduction.relabelling",
}  # they write for other programs
JSON_FILES = {
    "forno.data.dataset": "dataset/forno.json",
    "forno.inference.output": "generated/generation.json",
    "forno.render.output": "render/render.json",
    "forno.reproduction.study": "study/terms.json",
}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    directory = tmp_path_factory.mktemp("formats")
    for archive in ARCHIVES:
        with tarfile.open(archive) as tar:
            tar.extractall(directory / archive.name, filter="data")
    yield directory
    shutil.rmtree(directory)  # 230 MB for each archive


@pytest.fixture(params=[archive.name for archive in ARCHIVES])
def root(request, unpacked, tmp_path):
    """One archive's files. Forno replaces files rather than changing them, so links will do."""
    yield shutil.copytree(unpacked / request.param, tmp_path / "files", copy_function=os.link)
    shutil.rmtree(tmp_path / "files")


def read_json(path):
    return json.loads(path.read_bytes())


def read_expected(root, name):
    expected = read_json(root / readers.EXPECTED)
    if name not in expected:
        pytest.skip(f"This archive is older than {name}.")
    return expected[name]


def assert_matches(actual, expected, label):
    """Allow for another CPU's rounding, and for keys that were added since."""
    if label.endswith("picture"):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1, err_msg=label)
    elif isinstance(expected, dict):
        for key, value in expected.items():
            assert_matches(actual[key], value, f"{label}: {key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), label
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_matches(*pair, f"{label}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-3, abs=2e-4, nan_ok=True), label
    else:
        assert actual == expected, label


def list_versions(root):
    """Yield each format and its version, as the files themselves state them."""
    for path in root.rglob("*.safetensors"):
        with safetensors.safe_open(path, "pt") as file:
            if header := json.loads((file.metadata() or {}).get("forno", "{}")):
                yield header["kind"], header["version"]
    for module, name in JSON_FILES.items():
        if (root / name).exists():
            yield module, read_json(root / name)["version"]
    for row in csv.DictReader((root / "dataset/corrections.csv").read_text("utf-8").splitlines()):
        yield "forno.labelling.corrections", int(row["version"])


def test_every_version_of_every_format_has_a_fixture(unpacked):
    newest, package = dict(VERSIONS), Path(forno.__file__).parent
    for path in package.rglob("*.py"):
        module = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        if module not in NEVER_READ and re.search(r"(?m)^VERSION\b", path.read_text("utf-8")):
            newest[module] = import_module(module).VERSION
    expected = {(name, number + 1) for name, last in newest.items() for number in range(last)}
    archived = {pair for root in unpacked.iterdir() for pair in list_versions(root)}
    assert archived == expected, "Add an archive, as docs/formats.md describes."
    for root in unpacked.iterdir():
        assert read_json(root / readers.EXPECTED).keys() <= readers.READERS.keys()


@pytest.mark.parametrize("name", readers.READERS)
def test_a_stored_file_gives_its_recorded_results(root, name):
    expected = read_expected(root, name)
    assert_matches(readers.to_json(readers.READERS[name](root)), expected, name)


@pytest.mark.parametrize("name", readers.RUNS)
@pytest.mark.slow
def test_a_run_resumes_where_it_was_and_takes_another_step(root, name):
    expected, run = read_expected(root, f"runs/{name}"), RunDirectory(root / "runs" / name)
    run.model_path.unlink()
    model = readers.train(root, name, readers.STEPS)
    # The values are specified: a resumed version 1 run samples from smoothed quantiles.
    image = model.generate(expected["values"], seed=7, truncation=0.8)
    assert_matches(np.asarray(image), expected["picture"], "picture")

    steps = readers.STEPS + 1
    assert readers.train(root, name, steps).training["images"] == steps * readers.BATCH
    assert [entry["step"] for entry in run.read_log()] == [readers.STEPS, steps]
    counts = [count for key, count in run.read_checkpoint()[1].items() if key.endswith(".step")]
    assert min(counts) >= steps  # no optimizer began again


@pytest.mark.slow
def test_a_run_that_stopped_in_pretraining_keeps_its_classifier(root):
    checkpoint = RunDirectory(root / "runs" / readers.PRETRAINING).checkpoint_path
    expected = safetensors.torch.load(checkpoint.read_bytes())["networks.head.weight"]
    model = readers.train(root, readers.PRETRAINING, 1)
    assert model.training["images"] == readers.BATCH
    assert torch.equal(model.classifier.tensors["head.weight"], expected)


@pytest.mark.slow
def test_a_render_is_resumed_unless_its_images_would_now_differ(root):
    pytest.importorskip("mitsuba")
    if read_json(root / "render/render.json")["version"] < render_output.VERSION:
        with pytest.raises(forno.FornoError, match="rendered with version"):
            render(root / "render", **readers.RENDER)
        return
    (root / "render/metadata.csv").unlink()  # it is written last
    render(root / "render", **readers.RENDER, progress=lambda *_: pytest.fail("It rendered again."))
    actual, expected = (
        readers.to_json(readers.read_dataset("render", root)),
        read_expected(root, "render"),
    )
    del expected["fingerprint"]  # it hashes the labels, whose last bit may differ by machine
    assert_matches(actual, expected, "render")


def test_overwriting_stored_output_replaces_only_its_recorded_images(root):
    recorded_image, user_image = root / "generated/000000.png", root / "generated/000001.png"
    user_image.write_bytes(content := recorded_image.read_bytes())
    model = forno.load(root / "runs/fast", **readers.CPU)
    forno.generate(root / "generated", [{}], model=model, seed=1, overwrite=True)
    assert recorded_image.read_bytes() != content
    assert user_image.read_bytes() == content
