"""Compute the outputs of stored files. Archives record them, so add readers but change none."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import forno
from forno.evaluation.features import Extractor
from forno.imaging.conversion import uint8_to_tensor
from forno.labelling.corrections import Corrections
from forno.models.predictor import load_content_predictors
from forno.reproduction import api as reproduction
from forno.training.presets import PRESETS

HERE = Path(__file__).parent
EXPECTED = "expected.json"
CPU = {"device": "cpu", "precision": "float32"}
BACKBONE, BATCH, STEPS = "test_resnet.r160_in1k", 4, 2
RUNS = ("fast", "mpg2020", "cookgan", "attngan")  # one of each recipe
PRETRAINING = "mpg2021"  # stopped before its generator's first step
ROW = "mpg2020-no-sle-star"
RENDER = {"count": 2, "size": 32, "seed": 3, "workers": 1}
FEATURES = Extractor("2×2 pixels", lambda x: x[:, 8::16, 8::16].reshape(len(x), -1) / 255)
BINARY_LABELS = [[1.0, 0.0], [0.0, 1.0], [0.0, 0.0]]


def train(root, name, steps, **options):
    """Start or resume a run, up to a total of `steps`."""
    if name == "fast":
        options["view_model"] = root / "views.safetensors"
    return forno.train(
        root / "dataset", root / "runs" / name, kimg=steps * BATCH / 1000,
        preset=replace(PRESETS[name], backbone=BACKBONE, z_dim=8), width=8, batch=BATCH,
        augment=name == "mpg2020", backbones=root / "backbones", **CPU, **options,
    )  # fmt: skip


def reproduce(root):
    with mock.patch("torch.get_num_threads", return_value=1):  # one of a study's terms
        return forno.reproduce(
            root / "dataset", root / "study", kimg=0.004, width=8, batch=BATCH, backbone=BACKBONE,
            rows=[ROW], seeds=[0], count=8, view_count=0, features=FEATURES,
            backbones=root / "backbones", **CPU,
        )  # fmt: skip


def load_images(root):
    return forno.open_dataset(root / "dataset").pixels()[:3]


def read_dataset(name, root):
    dataset = forno.open_dataset(root / name)
    return {
        "files": dataset.files,
        "attributes": [[a.name, a.kind, a.low, a.high] for a in dataset.attributes],
        "categories": [a.category for a in dataset.attributes],
        "labels": dataset.labels,
        "held_out": dataset.held_out,
        "sources": dataset.sources,
        "model_labelled": dataset.model_labelled,
        "enlarged": dataset.source_resolutions,
        "fingerprint": dataset.compute_fingerprint(),
    }


def read_corrections(root):
    changes = Corrections(forno.open_dataset(root / "dataset")).read()
    return [[*label, value] for label, value in changes.items()]


def generate_pixels(model):
    """The request leaves continuous values to the seed, and truncation depends on w_avg."""
    return np.asarray(model.generate({"red": 1}, seed=7, truncation=0.8))


def read_model(name, root):
    model = forno.load(root / name, **CPU)
    readers, text = load_content_predictors(model, root / "backbones"), None
    if hasattr(model.generator, "text"):  # an untrained baseline's image barely shows its labels
        text = model.generator.text(torch.tensor(BINARY_LABELS))
        text = getattr(text, "sentence", text)[:, :8]
    return {
        "text": text,
        "picture": generate_pixels(model),
        "values": model.values({"red": 1}, seed=7),
        "training": model.training,
        "classifier": [reader.read(load_images(root)) for reader in readers],
    }


def read_categorical_model(root):
    model = forno.load(root / "categorical.safetensors", **CPU)
    return {
        "picture": generate_pixels(model),
        "sampled": [model.values(seed=seed) for seed in range(8)],
        "selected": model.values({"colour": "blue"}),
    }


def read_views(name, root):
    reader = forno.load_view_reader(root / name, **CPU)
    views = reader.network(
        uint8_to_tensor(torch.tensor(load_images(root)))
    )  # `read` would clamp them
    return {"views": views, "fingerprint": reader.fingerprint}


def read_classifier(root):
    reader = forno.load_classifier(root / "classifier.safetensors", **CPU)
    return dict(
        zip((a.name for a in reader.attributes), reader.read(load_images(root)).T, strict=True)
    )


def read_retriever(root):
    retriever = forno.load_retriever(root / "retrieval.safetensors", **CPU)
    return {
        "labels": retriever.encode_labels(BINARY_LABELS)[:, :8],
        "photos": retriever.encode_pixels(load_images(root))[:, :8],
    }


def read_study(root):
    """Resume the finished study, which must train and score nothing again."""
    with (
        mock.patch.object(
            reproduction, "prepare_shared_networks", wraps=reproduction.prepare_shared_networks
        ) as spy,
        mock.patch.object(reproduction, "train_run", side_effect=AssertionError("a row was lost")),
    ):
        results = reproduce(root)
    networks, images = spy.call_args.args[1], uint8_to_tensor(torch.tensor(load_images(root)))
    with torch.no_grad():
        return {
            "scores": results["tables"]["2020"][ROW]["ours"],
            "costs": results["costs"],
            "classifier": networks.classifier(images),
            "labels": networks.retrieval.encode_labels(torch.tensor(BINARY_LABELS))[:, :8],
            "photos": networks.retrieval.encode_images(images)[:, :8],
        }


MODELS = [*(f"runs/{name}" for name in RUNS), f"study/rows/{ROW}.0"]
READERS = {
    **{
        name: partial(read_dataset, name)
        for name in ("dataset", "render", "generated", "categorical")
    },
    "dataset/corrections.csv": read_corrections,
    **{name: partial(read_model, name) for name in MODELS},
    **{name: partial(read_views, name) for name in ("views.safetensors", "pooled.safetensors")},
    "categorical.safetensors": read_categorical_model,
    "classifier.safetensors": read_classifier,
    "retrieval.safetensors": read_retriever,
    "study": read_study,
}
"""What each path in an archive gives."""


def to_json(value):
    """Return `value` after a round trip through JSON."""
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))
