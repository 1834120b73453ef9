"""What every command shares: output encoding and error messages."""

import io
import sys
from dataclasses import replace
from unittest import mock

import pytest
import torch
from helpers.models import build_untrained_model, run_cli

import forno


@pytest.mark.parametrize("encoding", ["cp1252", "cp932"])
def test_redirected_output_escapes_unencodable_characters(discs, tmp_path, monkeypatch, encoding):
    model = build_untrained_model(forno.open_dataset(discs))
    first, second = model.attributes
    model.conditions = replace(model.conditions, attributes=(replace(first, name="żur"), second))
    model.save(tmp_path / "model.safetensors")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(buffer := io.BytesIO(), encoding))
    assert run_cli("info", "--model", tmp_path) is None
    assert rb"\u017cur: yes/no" in buffer.getvalue()


@pytest.mark.parametrize(
    "failure",
    [
        lambda *_, **__: torch.empty(2**60, dtype=torch.uint8),
        MemoryError(),
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
        RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GB)"),
    ],
)
def test_out_of_memory_names_the_batch_options(discs, tmp_path, failure):
    with mock.patch("timm.create_model", side_effect=failure):
        message = run_cli("train", discs, "--out", tmp_path, "--kimg", 0.01, "--device", "cpu")
    assert message.startswith("Error: Out of memory")
    assert "--batch" in message and "--accumulate" in message


def test_other_runtime_errors_keep_their_traceback():
    with mock.patch("forno.load", side_effect=RuntimeError("bug")), pytest.raises(RuntimeError):
        run_cli("info")


def test_info_lists_training_stages_in_order(discs, tmp_path, capsys):
    model = build_untrained_model(forno.open_dataset(discs))
    model.training = {"preset": "fast", "images": 8, "parent": {"imported": "mpg2020", "steps": 3}}
    model.save(tmp_path / "model.safetensors")
    assert run_cli("info", "--model", tmp_path) is None
    assert capsys.readouterr().out.splitlines()[-2:] == [
        "  1. imported from an mpg2020 checkpoint, 3 steps",
        "  2. preset fast, 8 images seen",
    ]
