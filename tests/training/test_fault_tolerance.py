"""Several ranks, and runs that are killed, corrupted or out of disk space."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors.torch
import torch
from helpers.recipes import SMALL_INPUT_SIZES, copy_backbones_with_bert, make_small_preset

import forno
from forno import FornoError
from forno.storage import weights
from forno.storage.run_directory import RunDirectory
from forno.training import loop
from forno.training.budget import Budget
from forno.training.presets import PRESETS
from forno.training.recipes import stackgan

# The real command, saving at every step, with a paper preset that needs no classifier.
PROGRAM = f"""
import dataclasses, os, pathlib, time, torch
from forno.cli import main
from forno.storage import weights
from forno.training import loop, monitor, presets
from forno.training.recipes import projected
projected.BACKBONE_INPUT_SIZES = {SMALL_INPUT_SIZES}
monitor.BATCH_SIZE = monitor.BATCH_COUNT = monitor.GRID_ROWS = monitor.GRID_COLUMNS = 2
loop.SAVE_INTERVAL_SECONDS = 0
presets.PRESETS["plain"] = dataclasses.replace(
    presets.PRESETS["mpg2021"], attribute_weight=0, z_dim=16, backbone="resnet18.a1_in1k"
)
destroy = torch.distributed.destroy_process_group  # slowed, so that torchrun's SIGTERM comes first
torch.distributed.destroy_process_group = lambda: (time.sleep(1), destroy())
pathlib.Path("pid" + os.environ.get("RANK", "")).write_text(str(os.getpid()))
main()
"""
COMMAND_OPTIONS = {"batch": 8, "precision": "float32"}  # make `train` match `start_command`


@pytest.fixture
def start_command(discs, backbones, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    processes = []

    def call(out, *options, ranks=1):
        torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", ranks, "--standalone"]
        arguments = [sys.executable, *(*torchrun, "--local-addr", "127.0.0.1") * (ranks > 1)]
        arguments += ["program.py", "train", discs, "--out", out, "--width", 16, "--batch", 8]
        arguments += [
            "--device",
            "cpu",
            "--precision",
            "float32",
            "--backbones",
            backbones,
            *options,
        ]
        command = list(map(str, arguments))
        processes.append(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True))
        return processes[-1]

    yield call
    for process in processes:
        process.terminate()
        process.wait()


def wait_for_success(process):
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == 0, errors


def wait_for_step(process, run, step, timeout=300):
    deadline = time.monotonic() + timeout
    while len(RunDirectory(run).read_log()) < step:
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline, f"Step {step} was not reached in {timeout} s."
        time.sleep(0.02)


def load_checkpoint(run):
    return safetensors.torch.load_file(run / "checkpoint.safetensors")


@pytest.mark.slow
def test_two_ranks_and_accumulation_give_the_gradients_of_one(start_command, train, tmp_path):
    # One step, which includes R1.
    wait_for_success(start_command("two", "--preset", "plain", "--kimg", 0.008, ranks=2))
    preset = replace(PRESETS["mpg2021"], attribute_weight=0, z_dim=16, backbone="resnet18.a1_in1k")
    for name, accumulate in (("one", 1), ("parts", 2)):
        train(name, preset=preset, kimg=0.008, accumulate=accumulate, **COMMAND_OPTIONS)
    assert json.loads((tmp_path / "two/log.jsonl").read_text())["r1"] > 0
    # Without momentum, Adam's first moment is the last gradient: R1's, for the discriminator.
    one = {k: v for k, v in load_checkpoint(tmp_path / "one").items() if k.endswith("exp_avg")}
    for other in (load_checkpoint(tmp_path / "two"), load_checkpoint(tmp_path / "parts")):
        for optimizer in ("optimizer0", "optimizer1"):
            names = [name for name in one if name.startswith(optimizer)]
            expected, actual = (torch.cat([s[n].flatten() for n in names]) for s in (one, other))
            assert (actual - expected).norm() < 2e-3 * expected.norm()


@pytest.mark.slow
def test_a_dead_rank_ends_the_job_and_one_rank_resumes_it(start_command, train, tmp_path):
    job = start_command("run", "--kimg", 100, ranks=2)
    wait_for_step(job, tmp_path / "run", 2)
    os.kill(int((tmp_path / "pid1").read_text()), signal.SIGKILL)
    assert "Another rank has stopped" in job.communicate(timeout=120)[1]
    before = RunDirectory(tmp_path / "run").read_log()
    images = before[-1]["images"] + 16
    assert train(kimg=images / 1000, batch=8).training["images"] == images
    assert RunDirectory(tmp_path / "run").read_log()[: len(before)] == before


@pytest.mark.slow
def test_a_killed_run_resumes_bit_exactly(start_command, train, tmp_path):
    for step in (1, 4):
        job = start_command("interrupted", "--kimg", 0.064)
        wait_for_step(job, tmp_path / "interrupted", step)
        job.kill()
        assert job.wait() == -signal.SIGKILL
    expected, actual = (
        train(run, kimg=0.064, **COMMAND_OPTIONS).generator
        for run in ("uninterrupted", "interrupted")
    )
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_an_indivisible_batch_is_rejected(train):
    with pytest.raises(FornoError, match="is not divisible"):
        train(accumulate=3)


@pytest.mark.parametrize("corruption", ["truncated", "bit flip", "deleted"])
@pytest.mark.slow
def test_a_corrupt_checkpoint_falls_back_to_the_previous_one(
    train, tmp_path, monkeypatch, corruption
):
    monkeypatch.setattr(loop, "SAVE_INTERVAL_SECONDS", 0)
    expected, path = (
        train(kimg=0.008).generator.state_dict(),
        tmp_path / "run/checkpoint.safetensors",
    )
    data = bytearray(path.read_bytes())
    data[-400] ^= 1
    path.write_bytes(data[:9000] if corruption == "truncated" else data)
    if corruption == "deleted":
        path.unlink()
    torch.testing.assert_close(train(kimg=0.008).generator.state_dict(), expected, rtol=0, atol=0)
    assert [entry["step"] for entry in RunDirectory(path.parent).read_log()] == [1, 2]
    assert (tmp_path / "run/damaged.safetensors").exists() == (corruption != "deleted")


@pytest.mark.slow
def test_a_later_releases_checkpoint_is_rejected_and_not_modified(train, tmp_path, monkeypatch):
    train()
    with monkeypatch.context() as patch:
        patch.setitem(weights.VERSIONS, "checkpoint", 99)
        train(kimg=0.02)
    before = (tmp_path / "run/checkpoint.safetensors").read_bytes()
    with pytest.raises(FornoError, match="Upgrade Forno"):
        train(kimg=0.024)
    assert (tmp_path / "run/checkpoint.safetensors").read_bytes() == before


@pytest.mark.slow
def test_a_full_disk_loses_only_the_steps_since_the_last_checkpoint(train, tmp_path, monkeypatch):
    before = train().generate("red")

    def fill(path, data):
        with path.open("wb") as file:
            file.write(data[:100])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(FornoError, match="No space left"):
        patch.setattr(Path, "write_bytes", fill)
        train(kimg=0.032)
    assert forno.load(tmp_path / "run").generate("red") == before
    assert RunDirectory(tmp_path / "run").read_checkpoint()[0]["position"]["images"] == 16
    assert train(kimg=0.032).training["images"] == 32


@pytest.mark.parametrize("name", ["mpg2020", "cookgan", "attngan"])
@pytest.mark.slow
def test_pretraining_saves_on_ctrl_c_and_resumes_bit_exactly(train, backbones, tmp_path, name):
    options = {
        "preset": make_small_preset(name),
        "backbones": copy_backbones_with_bert(backbones, tmp_path / "weights"),
    }
    fractions = []

    def interrupt(task, fraction):
        if task.startswith("Training "):
            fractions.append(fraction)
            if len(fractions) == 1:
                signal.raise_signal(signal.SIGINT)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Budget, "limit_images", lambda self, images: Budget(images=96))
        patch.setattr(stackgan, "PRETRAINING_FRACTION", 1)
        expected = train("uninterrupted", kimg=0.004, **options).generator.state_dict()
        with pytest.raises(KeyboardInterrupt):
            train(kimg=0.004, progress=interrupt, **options)
        actual = train(kimg=0.004, progress=interrupt, **options).generator.state_dict()
    assert len(fractions) > 1 and fractions == sorted(set(fractions))  # no step was taken twice
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    torch.testing.assert_close(
        load_checkpoint(tmp_path / "run"),
        load_checkpoint(tmp_path / "uninterrupted"),
        rtol=0,
        atol=0,
    )
