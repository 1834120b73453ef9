"""Mixed-resolution, `long`, `finish` and `--init` runs of earlier releases open and resume."""

import json
import os
import shutil
import tarfile

import numpy as np
import pytest
from formats import make_runs, readers

import forno
from forno.storage.run_directory import RunDirectory


@pytest.fixture(
    scope="module", params=sorted(readers.HERE.glob("runs*.tar.xz")), ids=lambda p: p.name
)
def root(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    with tarfile.open(request.param) as archive:
        archive.extractall(directory, filter="data")
    yield make_runs.write_backbones(directory)
    shutil.rmtree(directory)


def assert_expected_pixels(model, root, name, request="red"):
    expected = json.loads((root / readers.EXPECTED).read_bytes())[name]
    np.testing.assert_allclose(make_runs.generate_pixels(model, request), expected, rtol=0, atol=1)


@pytest.mark.parametrize("name", make_runs.RUNS)
def test_a_stored_model_generates_the_same_pixels(root, name):
    assert_expected_pixels(forno.load(root / "runs" / name, **readers.CPU), root, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", make_runs.RUNS)
def test_a_stored_run_restores_its_state_and_continues(root, tmp_path, name):
    root = shutil.copytree(root, tmp_path / "files", copy_function=os.link)
    run, step_count = RunDirectory(root / "runs" / name), make_runs.STEP_COUNT
    # Resuming recomputes the quantiles that unspecified values are sampled from.
    values = forno.load(run.path, **readers.CPU).values("red", seed=7)
    assert_expected_pixels(make_runs.train_run(root, name, step_count, root), root, name, values)

    make_runs.train_run(root, name, step_count + 1, root)
    assert [entry["step"] for entry in run.read_log()] == [step_count, step_count + 1]
    steps = [step for key, step in run.read_checkpoint()[1].items() if key.endswith(".step")]
    assert min(steps) == step_count + 1  # no optimizer restarted
    shutil.rmtree(root)
