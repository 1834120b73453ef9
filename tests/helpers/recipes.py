"""Small recipes, built outside the training loop."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import forno
from forno.runtime.device import select_runtime
from forno.storage.run_directory import RunDirectory
from forno.training import monitor, recipes
from forno.training.config import RunConfig
from forno.training.datasets import keep_binary_attributes
from forno.training.presets import PRESETS, MpgPreset
from helpers.bert import write_bert

SMALL_BACKBONE = "resnet18.a1_in1k"
SMALL_INPUT_SIZES = {32: 64, 64: 64}  # the backbone's input size for each image size


@pytest.fixture(autouse=True, scope="module")
def reduced_monitoring():
    """Use 8 images for a run's metrics and 1 for its sample grid, not 512 and 40."""
    with pytest.MonkeyPatch.context() as patch:
        sizes = {"BATCH_SIZE": 2, "BATCH_COUNT": 1, "GRID_ROWS": 1, "GRID_COLUMNS": 1}
        for name, value in sizes.items():
            patch.setattr(monitor, name, value)
        yield


def make_small_preset(name, **changes):
    sizes = {"width": 16, "batch": 4, "z_dim": 8, "backbone": SMALL_BACKBONE}
    if hasattr(PRESETS[name], "semantic_backbone"):
        sizes["semantic_backbone"] = None
    return replace(PRESETS[name], **sizes | changes)


def copy_backbones_with_bert(backbones, directory):
    """Return a new directory of the small backbones, and BERT."""
    shutil.copytree(backbones, directory, ignore=shutil.ignore_patterns("resnet50*"))
    write_bert(directory)
    return directory


def build_recipe(preset, data, view_reader=None, device="cpu", backbones=False, **options):
    """Return the recipe, by default with random backbones, and with no pretraining."""
    datasets = [forno.open_dataset(path) for path in (data if isinstance(data, list) else [data])]
    if not isinstance(preset, MpgPreset):
        datasets = keep_binary_attributes(datasets, preset.name)
    options |= {"view_reader": view_reader, "backbones": backbones}
    runtime = select_runtime(device, "float32")
    return recipes.build_recipe(
        RunConfig(preset, datasets, RunDirectory(Path()), runtime, **options)
    )


def spy(patch, owner, name):
    """Return a list that records the arguments and the result of each call."""
    calls, original = [], getattr(owner, name)

    def record_call(*args, **options):
        calls.append((args, original(*args, **options)))
        return calls[-1][1]

    patch.setattr(owner, name, record_call)
    return calls
