"""Loading weight files."""

import json

import pytest
import safetensors
import safetensors.torch
import torch
from helpers.models import build_untrained_model

import forno
from forno import FornoError


@pytest.fixture(scope="module")
def model(discs):
    return build_untrained_model(forno.open_dataset(discs))


def test_a_loaded_model_is_independent_of_its_file(model, tmp_path):
    model.save(path := tmp_path / "model.safetensors")
    loaded = forno.load(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert loaded.values(seed=1) == model.values(seed=1)


def edit_header(path, change):
    with safetensors.safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["forno"])
    tensors = safetensors.torch.load(path.read_bytes())
    change(header)
    path.write_bytes(safetensors.torch.save(tensors, {"forno": json.dumps(header)}))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda p: p.unlink(), "no model file"),
        (lambda p: p.write_bytes(p.read_bytes()[:-9]), "corrupt"),
        (lambda p: p.write_bytes(p.read_bytes()[:-4] + b"\xff" * 4), "not finite"),
        (lambda p: edit_header(p, lambda h: h["attributes"][0].update(low="0")), "corrupt"),
        (lambda p: torch.save({"a": torch.ones(1)}, p), "not a safetensors"),
        (lambda p: safetensors.torch.save_file({"a": torch.ones(1)}, p), "not a Forno model"),
        (lambda p: edit_header(p, lambda h: h.update(version=99)), "Upgrade Forno"),
        (lambda p: edit_header(p, lambda h: h.update(kind="checkpoint")), "contains a checkpoint"),
        (lambda p: edit_header(p, lambda h: h["generator"].update(channels=[4096] * 9)), "corrupt"),
        (lambda p: edit_header(p, lambda h: h["attributes"].pop()), "corrupt"),
    ],
)
def test_an_invalid_model_file_is_rejected_with_its_path(model, tmp_path, corrupt, message):
    model.save(tmp_path / "invalid.safetensors")
    corrupt(tmp_path / "invalid.safetensors")
    with pytest.raises(FornoError, match=message) as error:
        forno.load(tmp_path / "invalid.safetensors")
    assert "invalid.safetensors" in str(error.value)
