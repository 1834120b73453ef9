"""Three-step runs of each recipe, and the measurements that `expected/*.json` pins.

After an intended change of results, run `python -m regression.cases` in `tests`.
"""

import json
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from unittest import mock

import safetensors.torch
import timm
import torch
from helpers.bert import write_bert
from helpers.datasets import write_discs

import forno
from forno.training.presets import PRESETS

EXPECTED_DIRECTORY = Path(__file__).with_name("expected")
CPU = {"device": "cpu", "precision": "float32"}
BACKBONE, TRANSFORMER = "test_resnet.r160_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
BATCH_SIZE, STEP_COUNT = 4, 3
CASES = {
    "fast": ("fast", ["plain"], {}),
    "fast-mixed-resolution-views": ("fast", ["views", "large"], {"view": True}),
    "finish": ("finish", ["plain"], {}),
    "mpg2021": ("mpg2021", ["views"], {"view": True}),
    "mpg2020-augment": ("mpg2020", ["plain"], {"augment": True}),
    "cookgan": ("cookgan", ["plain"], {}),
    "attngan": ("attngan", ["plain"], {}),
}
"""The preset, datasets and further options of each run."""


def read_expected(name):
    return json.loads((EXPECTED_DIRECTORY / f"{name}.json").read_bytes())


def write_expected(name, values):
    """Write one top-level entry per line, so that a diff names the entries that changed."""
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in values.items())
    (EXPECTED_DIRECTORY / f"{name}.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


def write_inputs(root):
    """Write the datasets, and backbone weights that do not depend on timm's initialization."""
    write_discs(root / "plain", 16)
    write_discs(root / "views", 16, views=True)
    write_discs(root / "large", 8, 64, views=True, seed=1)
    write_bert(root)
    for name in (BACKBONE, TRANSFORMER):
        network, rng = timm.create_model(name), torch.Generator().manual_seed(0)
        for key, parameter in network.requires_grad_(False).named_parameters():
            if parameter.ndim > 1:
                parameter.normal_(std=parameter[0].numel() ** -0.5, generator=rng)
            else:
                parameter.fill_(key.endswith("weight"))
        safetensors.torch.save_file(network.state_dict(), root / f"{name}.safetensors")
    return root


@mock.patch("forno.training.supervised.MIN_BATCH_SIZE", 64)  # pretrain on a whole batch
def train_case(name, root, output_directory):
    preset, datasets, options = CASES[name]
    preset = replace(PRESETS[preset], backbone=BACKBONE, z_dim=8)
    if preset.recipe == "fast":  # the objective that stored runs resume with
        preset = replace(preset, code_prior=False)
    if preset.recipe == "paper":
        preset = replace(preset, ema_ramp_up=False)
    forno.train(
        [root / dataset for dataset in datasets], output_directory,
        preset=preset, width=8, batch=BATCH_SIZE,
        kimg=STEP_COUNT * BATCH_SIZE / 1000, backbones=root, **CPU, **options,
    )  # fmt: skip
    return output_directory


def measure_run(run_directory):
    """Return the mean losses, and the L2 norms of the weight updates and the optimizer state.

    Tensors are grouped by shape or by optimizer index, so renaming a module changes nothing.
    """
    (entry,) = map(json.loads, (run_directory / "log.jsonl").read_bytes().splitlines())
    initial, final = (
        safetensors.torch.load_file(run_directory / f"{name}.safetensors")
        for name in ("previous", "checkpoint")
    )
    squares = defaultdict(float)
    for key, tensor in final.items():
        if key in initial:
            group, tensor = f"update of {tensor.ndim}-D weights", tensor - initial[key]
        elif key.endswith(".step"):
            continue
        else:
            group = f"state of optimizer {key.split('.')[0][-1]}"
        squares[group] += float(tensor.double().square().sum())
    norms = {group: float(f"{total**0.5:.5g}") for group, total in sorted(squares.items())}
    ignored = ("seconds", "distance", "variety", "diversity")
    return {key: value for key, value in entry.items() if key not in ignored} | norms


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        root = write_inputs(Path(temporary))
        runs = {name: measure_run(train_case(name, root, root / "runs" / name)) for name in CASES}
    write_expected("three_steps", runs)
