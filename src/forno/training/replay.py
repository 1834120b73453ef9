"""Generative replay: a parent's own images join the training data, and preserve its attributes."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import torch
from PIL import Image

from forno.attributes import Attribute
from forno.data.dataset import Dataset
from forno.errors import FornoError
from forno.models.gan import Model
from forno.progress import Progress
from forno.runtime.rng import derive_seed
from forno.storage.weights import load_weights, save_weights, wrap_load_errors
from forno.training.budget import Budget
from forno.training.config import RunConfig
from forno.training.datasets import ReplayDataset, select_views

MIN_IMAGE_COUNT, MAX_IMAGE_COUNT, MAX_BYTES = 32, 4096, 2**28
BUDGET_FRACTION = 0.1  # of a run's time or images
MEAN_PRESENT_COUNT = 1.5  # binary attributes per image: a model does not store their frequencies
_REPLAY_STREAM = 102  # distinct from the random streams of `Model` and of `forno.inference`


def add_replay_dataset(config: RunConfig, budget: Budget, progress: Progress) -> RunConfig:
    """Return `config` with the parent's images as its first dataset. A new run generates them."""
    if not config.is_resumed:
        write = partial(_write_replay_images, config, budget.take_fraction(BUDGET_FRACTION))
        config.distributed.run_on_main_process(write, progress)
    replay = config.distributed.broadcast_result(partial(_read_replay_dataset, config))
    return replace(
        config, datasets=[_label_new_attributes(replay, config.datasets), *config.datasets]
    )


def _write_replay_images(config: RunConfig, budget: Budget, progress: Progress) -> None:
    assert config.parent
    conditions = config.parent.conditions
    parent = Model(copy.deepcopy(config.parent.generator), conditions, config.runtime, {})
    size = min(parent.size, max(dataset.size for dataset in config.datasets))
    limit = min(MAX_IMAGE_COUNT, MAX_BYTES // (3 * size**2), budget.images)
    count = max(MIN_IMAGE_COUNT, int(limit))
    names = [a.name for a in parent.attributes if a.is_binary and not a.category]
    probability = min(0.5, MEAN_PRESENT_COUNT / max(1, len(names)))
    images, labels = [], []
    for index in range(count):
        seed = derive_seed(config.seed, _REPLAY_STREAM, index)
        is_present = np.random.default_rng(seed).random(len(names)) < probability
        request = dict(zip(names, is_present.tolist(), strict=True))
        image = parent.generate(request, seed=seed).resize((size, size), Image.Resampling.LANCZOS)
        images.append(torch.tensor(np.asarray(image)))
        labels.append(parent.resolve_requests([request], [seed])[0])
        progress("Generating replay images", max(index / count, budget.get_used_fraction(0)))
        if len(images) >= MIN_IMAGE_COUNT and budget.remaining_seconds <= 0:
            break
    has_view = config.view_reader or any(
        select_views(dataset.attributes, dataset.labels) is not None for dataset in config.datasets
    )
    columns = slice(None) if has_view else conditions.content_slice
    classifier = config.parent.classifier
    header = {
        "attributes": [asdict(attribute) for attribute in parent.attributes[columns]],
        "base_size": min(size, (classifier and classifier.size) or size),
    }
    tensors = {"images": torch.stack(images), "labels": torch.stack(labels)[:, columns]}
    save_weights(config.run_directory.replay_path, "checkpoint", header, tensors)


def _read_replay_dataset(config: RunConfig) -> ReplayDataset:
    path = config.run_directory.replay_path
    if not path.exists():
        raise FornoError(
            f"{path} is missing, so the run cannot resume. Start a new run with this one as --init."
        )
    header, tensors = load_weights(path, "checkpoint")
    with wrap_load_errors(path):
        attributes = tuple(Attribute(**attribute) for attribute in header["attributes"])
        images, labels = tensors["images"].numpy(), tensors["labels"].numpy()
        files = tuple(map(str, range(len(images))))
        return ReplayDataset(
            path, files, attributes, labels, np.zeros(len(files), bool), images=images,
            base_size=header["base_size"], inherited_names=frozenset(a.name for a in attributes),
        )  # fmt: skip


def _label_new_attributes(replay: ReplayDataset, datasets: Sequence[Dataset]) -> ReplayDataset:
    """Label each new binary attribute as absent, except the classes of a new category."""
    categories = {None, *(attribute.category for attribute in replay.attributes)}
    added = {
        a.name: a
        for dataset in datasets
        for a, values in zip(dataset.attributes, dataset.labels[~dataset.held_out].T, strict=True)
        if a.is_binary and a.name not in replay.inherited_names and a.category in categories
        if not np.isnan(values).all()
    }
    labels = np.pad(replay.labels, ((0, 0), (0, len(added))))
    return replace(replay, attributes=(*replay.attributes, *added.values()), labels=labels)
