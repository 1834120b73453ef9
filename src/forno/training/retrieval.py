"""Train the retrieval model, and rank the images of the test split with it."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from forno.attributes import Attribute
from forno.errors import FornoError
from forno.metrics.ranks import chance_rank, median_rank
from forno.models.retriever import Retriever, load_retriever, save_retriever
from forno.nets.backbones import WeightSource
from forno.nets.bert import load_embeddings
from forno.nets.classifier import PAPER_BACKBONE, PAPER_INPUT_SIZE, choose_input_size
from forno.nets.retrieval import RetrievalConfig, RetrievalNetwork
from forno.progress import Progress, ignore_progress
from forno.runtime.device import CPU, Runtime, run_without_mps, select_runtime
from forno.runtime.rng import StepRNG, fork_seeded_rng
from forno.storage.weights import check_weights_path
from forno.training import auxiliary
from forno.training.budget import Budget
from forno.training.checkpoint import Checkpointer
from forno.training.sampler import TrainingSampler
from forno.training.supervised import SupervisedTrainer, limit_batch_size

MARGIN = 0.3
TRIAL_COUNT = 10  # MedR is averaged over trials, each with one image per label set


@dataclass(frozen=True)
class RetrievalPreset(auxiliary.FineTuningPreset):
    hard_negatives: bool = False  # the paper's mining, which collapses the features in a short run


FAST = RetrievalPreset("fast", 32, 1e-3, 1e-4, frozen_fraction=0.45)
PAPER = RetrievalPreset("paper", 64, 1e-4, 1e-4, 0, PAPER_INPUT_SIZE, kimg=7.4, hard_negatives=True)


def train_retrieval(
    dataset: Path | str,
    out: Path | str,
    *,
    preset: str | RetrievalPreset = "fast",
    backbone: str = PAPER_BACKBONE,
    size: int | None = None,
    minutes: float | None = None,
    kimg: float | None = None,
    seed: int = 0,
    mirror: bool = True,
    backbones: Path | str | None = None,
    device: str = "auto",
    precision: str = "auto",
    overwrite: bool = False,
    progress: Progress = ignore_progress,
    elapsed_seconds: float = 0,
) -> Retriever:
    """Fit a retrieval model to a dataset's binary attributes, write it to `out`, and return it.

    Its `training["held_out"]` has `medr`, `chance` and `lists`, the number of ranked label sets.
    """
    preset, budget = auxiliary.resolve_preset(preset, (FAST, PAPER), minutes, kimg, elapsed_seconds)
    check_weights_path(output_path := Path(out), overwrite)
    runtime, loading_progress = select_runtime(device, precision), budget.enforce(progress)
    splits = auxiliary.DatasetSplits(dataset, runtime, loading_progress, mirror, binary_only=True)
    sampler, attributes, input_size = splits.sampler, splits.attributes, size or preset.input_size
    with fork_seeded_rng(seed):
        network = build_retrieval(attributes, sampler.size, backbones, backbone, input_size)
    label_sets, groups = group_by_label_set(splits.test_labels)
    trials = np.array([sample_rows(groups, StepRNG(CPU, i)) for i in range(TRIAL_COUNT)], int)
    # Ordered by label set, so that a prefix covers whole sets if the deadline interrupts scoring.
    order = np.random.default_rng(0).permutation(len(label_sets))
    label_sets, trials = label_sets[order], trials[:, order]
    rows = np.array(list(dict.fromkeys(trials.T.flat)), int)
    remaining = auxiliary.start_training_budget(budget)
    count = fit_retrieval(network, sampler, runtime, remaining, seed, progress, preset, len(rows))

    training: dict[str, Any] = {"preset": preset.name, "images": count, "seed": seed}
    if len(label_sets) > 1:
        model = Retriever(copy.deepcopy(network), attributes, sampler.size, runtime, {})
        features = auxiliary.predict_until_deadline(
            lambda part: model.encode_pixels(splits.load_test_images(part)), rows, budget, progress
        )
        by_row = dict(zip(rows, features, strict=False))
        is_scored = np.isin(trials, list(by_row)).all(0)
        queries = model.encode_labels(label_sets[is_scored])
        ranks = [median_rank(queries, np.stack([by_row[r] for r in t[is_scored]])) for t in trials]
        medr, chance = float(np.mean(ranks)), chance_rank(len(queries))
        training["held_out"] = {"medr": medr, "chance": chance, "lists": len(queries)}
    save_retriever(output_path, network, attributes, sampler.size, training)
    return load_retriever(output_path, device=device, precision=precision)


def build_retrieval(
    attributes: Sequence[Attribute],
    size: int,
    weights: WeightSource = True,
    backbone: str = PAPER_BACKBONE,
    input_size: int | None = None,
) -> RetrievalNetwork:
    """Return a network for the binary `attributes`, in their order, and images of `size` px.

    `weights` is as for `Backbone`, and is also the source of BERT's embeddings.
    """
    names = [attribute.name for attribute in attributes if attribute.is_binary]
    if not names:
        raise FornoError("The retrieval model needs at least one binary attribute.")
    is_random = weights is False
    counts, embeddings = ((1,) * len(names), {}) if is_random else load_embeddings(names, weights)
    config = RetrievalConfig(counts, input_size or choose_input_size(size), backbone)
    network = RetrievalNetwork(config, weights)
    network.text.load_state_dict(embeddings, strict=False)
    return network


def fit_retrieval(
    network: RetrievalNetwork,
    sampler: TrainingSampler,
    runtime: Runtime,
    budget: Budget,
    seed: int,
    progress: Progress = ignore_progress,
    preset: RetrievalPreset = FAST,
    scored_count: int = 0,
    checkpointer: Checkpointer | None = None,
) -> int:
    """Train `network`, leave it in evaluation mode, and return the number of images seen.

    The images of a batch have distinct label sets, so there are no false negatives.
    """
    label_sets, groups = group_by_label_set(sampler.labels[:, sampler.is_binary].numpy())
    if len(label_sets) < 2:
        raise FornoError("Retrieval needs images with at least two different sets of labels.")
    batch_size = min(limit_batch_size(preset.batch, budget), len(label_sets))

    def compute_loss(step: int, fraction: float) -> Tensor:
        rng = StepRNG(CPU, seed, step)
        indices = torch.randperm(len(label_sets), generator=rng.generator)[:batch_size].tolist()
        rows = torch.tensor(sample_rows([groups[index] for index in indices], rng))
        batch = sampler.flip_batch(sampler.load_batch(rows, sampler.size, runtime), rng, runtime)
        with runtime.autocast(), fork_seeded_rng(seed, step):  # the seed is for dropout
            images = network.encode_images(batch.images)
            texts = network.encode_labels(runtime.to_device(torch.from_numpy(label_sets[indices])))
        return (hardest_triplet_loss if preset.hard_negatives else triplet_loss)(texts, images)

    network.to(runtime.device).train()
    task, head = "Training the retrieval model", nn.ModuleList([network.text, network.image.head])
    optimizers = preset.make_optimizers(network.image.backbone, head)
    image_count = SupervisedTrainer(
        task, compute_loss, network, optimizers, batch_size, checkpointer, scored_count
    ).train(budget, progress)
    network.eval()
    return image_count


def hardest_triplet_loss(texts: Tensor, images: Tensor) -> Tensor:
    """A triplet loss whose negative is the nearest other feature of either modality."""
    features = torch.cat([texts, images])
    pair_indices = torch.arange(len(texts), device=features.device).repeat(2)
    distances = run_without_mps(torch.cdist, features, features)
    negatives = distances.masked_fill(pair_indices[:, None] == pair_indices, torch.inf)
    return F.relu(MARGIN + (texts - images).norm(dim=1).repeat(2) - negatives.amin(1)).mean()


def triplet_loss(texts: Tensor, images: Tensor) -> Tensor:
    """The mean triplet loss of unit-length features over all negatives of the other modality."""
    distances = run_without_mps(torch.cdist, F.normalize(texts), F.normalize(images))
    losses = F.relu(MARGIN + distances.diagonal()[:, None] - torch.stack([distances, distances.T]))
    return (losses * (1 - torch.eye(len(texts), device=texts.device))).mean()


def group_by_label_set(labels: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the distinct rows of N×A binary `labels`, and the row indices of each.

    An unknown label counts as 0, and a row with no known label is excluded.
    """
    rows = np.flatnonzero(~np.isnan(labels).all(1))
    distinct, inverse = np.unique(labels[rows] >= 0.5, axis=0, return_inverse=True)
    return distinct.astype(np.float32), [rows[inverse.ravel() == i] for i in range(len(distinct))]


def sample_rows(groups: Sequence[np.ndarray], rng: StepRNG) -> list[int]:
    """Sample one row from each group."""
    return [int(group[int(rng.integers(0, len(group), 1))]) for group in groups]
