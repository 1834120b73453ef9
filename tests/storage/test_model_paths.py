"""Model names: local paths and Hub repositories."""

import shutil
from functools import partial
from pathlib import Path
from unittest import mock

import huggingface_hub
import pytest
from helpers.models import run_cli

import forno
from forno.storage.weights import BUNDLED_DIRECTORY


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Hugging Face's own cache layout, offline."""
    cached = partial(
        huggingface_hub.hf_hub_download, cache_dir=tmp_path / "hub", local_files_only=True
    )
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", cached)
    monkeypatch.chdir(tmp_path)
    repository, commit = tmp_path / "hub/models--owner--pizza", "a" * 40
    for directory in ("refs", f"snapshots/{commit}"):
        (repository / directory).mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    shutil.copy(
        BUNDLED_DIRECTORY / "pizza.safetensors",
        repository / f"snapshots/{commit}/model.safetensors",
    )


def test_a_model_loads_by_its_repository_name(hub):
    assert forno.load("owner/pizza").training == forno.load().training
    with pytest.raises(forno.FornoError, match="Hugging Face returned no"):
        forno.load("owner/salad")


@pytest.mark.parametrize("name", ["owner/pizza", "runs/model.safetensors", "a/b/c", "pizza"])
def test_a_missing_local_path_is_not_treated_as_a_repository(hub, tmp_path, name):
    (tmp_path / "owner").mkdir()
    with pytest.raises(forno.FornoError, match=rf"^There is no model file at {name}\.$"):
        forno.load(name)


@pytest.fixture
def download(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock.patch("huggingface_hub.hf_hub_download") as function:
        function.return_value = BUNDLED_DIRECTORY / "pizza.safetensors"
        yield function


@pytest.mark.parametrize(
    "name", ["./clients/acme", "../acme", "clients/acme/", "~/acme", "./a/b@c"]
)
def test_an_explicit_path_is_never_sent_to_the_hub(download, discs, name):
    assert "no model file" in run_cli("info", "--model", name)
    assert "no model file" in run_cli("train", discs, "--init", name, "--out", "run")
    for load in (forno.load, forno.load_view_reader, forno.load_classifier):
        with pytest.raises(forno.FornoError, match="There is no"):
            load(Path(name))
    download.assert_not_called()


@pytest.mark.parametrize("revision", [None, "v1.0", "refs/pr/2", "a" * 40])
def test_a_repository_name_can_pin_a_revision(download, revision):
    assert (
        run_cli("info", "--model", f"owner/pizza@{revision}" if revision else "owner/pizza") is None
    )
    download.assert_called_once_with("owner/pizza", "model.safetensors", revision=revision)
