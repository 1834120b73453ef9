"""Pack a small file of each of today's formats, with its outputs, for `test_formats.py`.

In `tests`, `python -m formats.make 2` writes `formats/version2.tar.xz`. `--overwrite` regenerates
an archive that is not released yet.
"""

import argparse
import json
import lzma
import shutil
import signal
import sys
import tarfile
import tempfile
import zlib
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import safetensors.torch
import timm
import torch
from formats import readers
from helpers.bert import write_bert
from helpers.datasets import draw_disc
from helpers.models import build_untrained_model

import forno
from forno.data.dataset import write_labels
from forno.labelling.corrections import Corrections
from forno.models.view_reader import save_pooled_regressor
from forno.nets.view_regressor import PooledRegressor
from forno.render.api import render
from forno.storage.run_directory import RunDirectory
from forno.storage.weights import load_weights, save_weights

PERIODS = (13, 17, 19, 23, 29, 31, 37)  # primes, so that rows differ and layers do not resonate
GAINS = {
    "*stages.*.running_var": 0.27,
    "*discriminator.classifier.out.weight": 200,
    "vote.weight": 10,
}
"""After so few steps, these networks' outputs would hardly depend on their inputs."""


def tile_tensor(name, tensor):
    """Repeat a few of a tensor's own values, coarsely rounded, so that xz shrinks it."""
    if not tensor.is_floating_point():
        return tensor
    if name.startswith("optimizer"):
        tile = tensor.flatten()[:3]
    else:
        layer = ".".join(name.split(".")[-3:])
        tile = tensor.flatten()[: PERIODS[zlib.crc32(layer.encode()) % len(PERIODS)]]
        if tensor.ndim > 1 and tensor.numel() > 100:
            tile = tile - tile.mean()  # or sums over a row would grow with its length
    gain = next((gain for pattern, gain in GAINS.items() if fnmatchcase(name, pattern)), 1)
    tile = (gain * tile).bfloat16().to(tensor.dtype)
    return tile.repeat(tensor.numel() // len(tile) + 1)[: tensor.numel()].view(tensor.shape).clone()


def tile_tensors(tensors):
    return {name: tile_tensor(name, tensor) for name, tensor in tensors.items()}


def shrink(path, kind):
    header, tensors = load_weights(path, kind)
    networks = {k: v for k, v in tensors.items() if "." in k}  # not a model's conditions
    save_weights(path, kind, header, tensors | tile_tensors(networks))


def shrink_checkpoint(run):
    header, tensors = run.read_checkpoint()
    run.write_checkpoint(header, tile_tensors(tensors))


def make_backbones(directory):
    directory.mkdir()
    network = timm.create_model(readers.BACKBONE, zero_init_last=False)
    network.load_state_dict(tile_tensors(network.state_dict()))
    images = torch.nn.functional.interpolate(torch.randn(16, 3, 4, 4), 64, mode="bilinear")
    torch.optim.swa_utils.update_bn([images], network)
    safetensors.torch.save_file(
        tile_tensors(network.state_dict()), directory / f"{readers.BACKBONE}.safetensors"
    )
    write_bert(directory)
    bert = directory / "bert-base-uncased.safetensors"
    safetensors.torch.save_file(tile_tensors(safetensors.torch.load(bert.read_bytes())), bert)


def make_dataset(out, source_directory, count=16):
    """Discs, with an unknown label, an upsampled image, a labelling model and corrections."""
    source_directory.mkdir()
    rng, files, rows = np.random.default_rng(0), [f"disc {i}.png" for i in range(count)], []
    for index, file in enumerate(files):
        red, large, light = index % 2, index // 2 % 2, 20 + 13 * index
        view = rng.uniform([0, 1 + large / 2, -0.2, -0.2], [60, 1.1 + large / 2, 0.2, 0.2])
        color = (220, 30, 30) if red else (30, 30, 220)
        draw_disc(view, color, (light,) * 3, 24 if index == 5 else 32).save(source_directory / file)
        rows.append([red, np.nan if index == 4 else large, light])
    attributes = [forno.Attribute("red"), forno.Attribute("large")]
    attributes.append(forno.Attribute("light", "number"))
    table, held_out = source_directory / "labels.csv", np.arange(count) % 5 == 0
    write_labels(table, files, attributes, rows, held_out=held_out, model_labelled="forno predict")
    forno.prepare(source_directory, out, labels=table, size=32)
    dataset = forno.open_dataset(out)
    for file, change in zip(
        dataset.files, [("red", 1), ("large", np.nan), ("light", 12.5)], strict=False
    ):
        Corrections(dataset).record(file, *change)


def make_auxiliary(root):
    options = {
        "backbone": readers.BACKBONE,
        "kimg": 0.001,
        "backbones": root / "backbones",
        **readers.CPU,
    }
    for name, kind, trainer, data in (
        ("views", "view regressor", partial(forno.train_view_reader, size=64), "render"),
        ("classifier", "classifier", forno.train_classifier, "dataset"),
        ("retrieval", "retrieval model", forno.train_retrieval, "dataset"),
    ):
        trainer(root / data, path := root / f"{name}.safetensors", **options)
        shrink(path, kind)
    pooled = PooledRegressor(readers.BACKBONE, 64, root / "backbones")  # as `forno import` writes
    save_pooled_regressor(root / "pooled.safetensors", pooled, readers.BACKBONE, {})
    shrink(root / "pooled.safetensors", "view regressor")


def make_runs(root):
    for name in readers.RUNS:
        readers.train(root, name, readers.STEPS)
        shrink_checkpoint(RunDirectory(root / "runs" / name))
        readers.train(
            root, name, readers.STEPS
        )  # takes no step, but writes the model from the checkpoint

    def stop(task, done):
        if task == "Training the classifier":
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        readers.train(root, readers.PRETRAINING, readers.STEPS, progress=stop)
    run = RunDirectory(root / "runs" / readers.PRETRAINING)
    assert "pretraining" in run.read_checkpoint()[0]
    shrink_checkpoint(run)


def make_categorical_files(root):
    """A model with a category, and the dataset that it generates."""
    attributes = [forno.Attribute(name, category="colour") for name in ("red", "green", "blue")]
    labels = np.eye(3, dtype=np.float32)[[0, 0, 0, 1, 2, 2]]
    model = build_untrained_model(SimpleNamespace(attributes=attributes, labels=labels))
    model.save(path := root / "categorical.safetensors")
    shrink(path, "model")
    forno.generate(
        root / "categorical", [{"colour": "blue"}], model=forno.load(path, **readers.CPU)
    )


def make_study(root):
    readers.reproduce(root)
    for path in (root / "study/referees").glob("*.safetensors"):
        shrink(path, "referee")
    row = RunDirectory(root / f"study/rows/{readers.ROW}.0")
    shrink(row.model_path, "model")
    row.checkpoint_path.unlink()


def make_files(root, source_directory):
    torch.manual_seed(0)
    make_backbones(root / "backbones")
    make_dataset(root / "dataset", source_directory)
    render(root / "render", **readers.RENDER)
    make_auxiliary(root)
    make_runs(root)
    make_study(root)
    make_categorical_files(root)
    forno.generate(
        root / "generated", [{"red": 1}], model=forno.load(root / "runs/fast", **readers.CPU)
    )
    expected = {name: readers.to_json(read(root)) for name, read in readers.READERS.items()}
    for name in readers.MODELS:
        image = np.array(expected[name]["picture"])
        has_detail = image.std((0, 1)).min() > 5 and np.isin(image, (0, 255)).mean() < 0.7
        assert has_detail, f"The image of {name} is too flat to show a change. Adjust GAINS."
    (root / readers.EXPECTED).write_text(json.dumps(expected), encoding="utf-8")


def pack(root, archive):
    """Leave out owners, times, locks, copies and whatever is only for people to look at."""
    unread = (".*", ".locks/*", "samples/*", "quality.png", "best.*", "previous.*", "tables.*")
    paths = [p for p in root.rglob("*") if p.is_file() and not any(map(p.match, unread))]
    with (
        lzma.open(archive, "xb", preset=9) as packed,
        tarfile.open(fileobj=packed, mode="w") as tar,
    ):
        for path in sorted(paths):
            entry = tarfile.TarInfo(path.relative_to(root).as_posix())
            entry.size = path.stat().st_size
            assert root.parent.name.encode() not in path.read_bytes(), f"{entry.name} holds a path"
            with path.open("rb") as file:
                tar.addfile(entry, file)


def main(version, overwrite):
    archive = readers.HERE / f"version{version}.tar.xz"
    if archive.exists() and not overwrite:
        sys.exit(f"{archive} exists. Give the next version or, if it is unreleased, --overwrite.")
    with tempfile.TemporaryDirectory() as temporary:
        (root := Path(temporary, "files")).mkdir()
        make_files(root, Path(temporary, "sources"))
        pack(root, packed := Path(temporary, archive.name))
        shutil.move(packed, archive)
    print(f"Wrote {archive}: {archive.stat().st_size / 1000:.0f} KB.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", type=int)
    parser.add_argument("--overwrite", action="store_true")
    main(**vars(parser.parse_args()))
