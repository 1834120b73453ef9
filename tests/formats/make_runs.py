"""Archive runs of the named presets, for `test_stored_runs.py`.

In `tests`, `python -m formats.make_runs 2` writes `formats/runs2.tar.xz`.
"""

import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors.torch
import timm
import torch
from formats import make, readers
from helpers.datasets import write_discs

import forno
from forno.storage.run_directory import RunDirectory

BATCH_SIZE, STEP_COUNT = 4, 2
BACKBONES = ("mobilenetv3_large_100.ra_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k")
RUNS = {
    "mixed-resolution": {"datasets": ["small", "large"], "view": True, "width": 8},
    "long": {"preset": "long", "width": 8},
    "finish": {"preset": "finish", "width": 8, "mirror": False},
    "init": {"init": "runs/long"},
    "init-bundled": {"init": "bundled", "view": False},
}


def write_backbones(directory):
    """Write random weights under the presets' backbone names. No archive contains them."""
    for name in BACKBONES:
        network = timm.create_model(name)
        torch.optim.swa_utils.update_bn([torch.randn(8, 3, 64, 64)], network)
        safetensors.torch.save_file(network.state_dict(), directory / f"{name}.safetensors")
    return directory


def train_run(root, name, step_count, backbones):
    """Start or resume the run `name`, up to a total of `step_count` steps."""
    options = RUNS[name] | readers.CPU
    datasets = [root / path for path in options.pop("datasets", ["small"])]
    if options.get("init", "bundled") != "bundled":
        options["init"] = root / options["init"]
    return forno.train(
        datasets, root / "runs" / name, kimg=step_count * BATCH_SIZE / 1000, batch=BATCH_SIZE,
        backbones=backbones, **options,
    )  # fmt: skip


def generate_pixels(model, request="red"):
    return np.asarray(model.generate(request, seed=7, truncation=0.8))[::2, ::2]


def main(version):
    with tempfile.TemporaryDirectory() as temporary:
        torch.manual_seed(0)
        root, backbones, expected = Path(temporary, "files"), write_backbones(Path(temporary)), {}
        write_discs(root / "small", 12)
        write_discs(root / "large", 4, 64, seed=1)
        for name in RUNS:
            train_run(root, name, STEP_COUNT, backbones)
            gains = {"*to_rgb.weight": 6} if name == "init-bundled" else {}  # or it is nearly gray
            with mock.patch.dict(make.GAINS, gains):
                make.shrink_checkpoint(RunDirectory(root / "runs" / name))
            # This takes no step, but rewrites the model from the checkpoint.
            pixels = generate_pixels(train_run(root, name, STEP_COUNT, backbones))
            assert pixels.std((0, 1)).min() > 5, f"The image of {name} is nearly constant."
            expected[name] = pixels.tolist()
        (root / readers.EXPECTED).write_text(json.dumps(expected), encoding="utf-8")
        make.pack(root, readers.HERE / f"runs{version}.tar.xz")


if __name__ == "__main__":
    main(int(sys.argv[1]))
