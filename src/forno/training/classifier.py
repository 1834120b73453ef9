"""Fine-tune the papers' attribute classifier, and score it on the test split."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from forno.imaging.augment import jitter_position
from forno.metrics.prediction import mean_of_known, score_binary, score_continuous
from forno.models import classifier
from forno.nets.classifier import PAPER_BACKBONE, PAPER_INPUT_SIZE, Classifier, choose_input_size
from forno.progress import Progress, ignore_progress
from forno.runtime.device import CPU, Runtime, select_runtime
from forno.runtime.rng import StepRNG, fork_seeded_rng
from forno.storage.weights import cast_kernels_to_half, check_weights_path
from forno.training import auxiliary
from forno.training.budget import Budget
from forno.training.checkpoint import Checkpointer
from forno.training.losses import attribute_loss
from forno.training.sampler import TrainingSampler
from forno.training.supervised import SupervisedTrainer, limit_batch_size


@dataclass(frozen=True)
class ClassifierPreset(auxiliary.FineTuningPreset):
    oversample: bool = False  # rare labels; the biases are corrected for it afterwards
    max_translation: float = 0  # as a fraction of the image width


FAST = ClassifierPreset("fast", 32, 2e-3, 2e-3, 0.45, oversample=True, max_translation=1 / 16)
PAPER = ClassifierPreset("paper", 64, 1e-3, 1e-3, input_size=PAPER_INPUT_SIZE, kimg=320)


def train_classifier(
    dataset: Path | str,
    out: Path | str,
    *,
    preset: str | ClassifierPreset = "fast",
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
) -> classifier.AttributeReader:
    """Fit a classifier to a dataset's attributes, write it to `out`, and return it.

    Its `training["held_out"]` has `map`, `chance` and the scores of each of the `attributes`.
    """
    preset, budget = auxiliary.resolve_preset(preset, (FAST, PAPER), minutes, kimg, elapsed_seconds)
    check_weights_path(output_path := Path(out), overwrite)
    runtime = select_runtime(device, precision)
    splits = auxiliary.DatasetSplits(dataset, runtime, budget.enforce(progress), mirror)
    sampler, attributes, targets = splits.sampler, splits.attributes, splits.test_labels
    size = size or preset.input_size or choose_input_size(sampler.size)
    statistics = tuple(sampler.conditions.center.tolist()), tuple(sampler.conditions.scale.tolist())
    config = classifier.ClassifierConfig(backbone, size, sampler.size, attributes, *statistics)
    with fork_seeded_rng(seed):
        network = config.build(backbones)
    # Shuffled, so that a prefix is a random sample if the deadline interrupts scoring.
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(targets).all(1)))
    remaining = auxiliary.start_training_budget(budget)
    count = fit_classifier(network, sampler, runtime, remaining, seed, progress, preset, len(rows))

    training: dict[str, Any] = {"preset": preset.name, "images": count, "seed": seed}
    if len(rows):
        reader = classifier.AttributeReader(copy.deepcopy(network), config, runtime, {})
        predictions = auxiliary.predict_until_deadline(
            lambda chunk: reader.read(splits.load_test_images(chunk)), rows, budget, progress
        )
        columns = zip(attributes, targets[rows[: len(predictions)]].T, predictions.T, strict=True)
        scores = {
            attribute.name: (score_binary if attribute.is_binary else score_continuous)(*values)
            for attribute, *values in columns
        }
        training["held_out"] = {
            "photos": len(predictions),
            "map": mean_of_known(score.get("ap") for score in scores.values()),
            "chance": mean_of_known(score.get("chance") for score in scores.values()),
            "attributes": scores,
        }
    tensors = cast_kernels_to_half(network.state_dict())
    classifier.save_classifier(output_path, config, tensors, training)
    return classifier.load_classifier(output_path, device=device, precision=precision)


def fit_classifier(
    network: Classifier,
    sampler: TrainingSampler,
    runtime: Runtime,
    budget: Budget,
    seed: int,
    progress: Progress = ignore_progress,
    preset: ClassifierPreset = PAPER,
    scored_count: int = 0,
    checkpointer: Checkpointer | None = None,
) -> int:
    """Train `network` on the labels of `sampler`, and return the number of images seen."""
    network.to(runtime.device).train()
    is_binary, oversample = sampler.is_binary.to(runtime.device), preset.oversample
    means = sampler.labels.nanmean(0).to(runtime.device)
    label_sums, label_counts = means.clone(), torch.ones_like(means)  # of the sampled labels
    batch_size = limit_batch_size(preset.batch, budget)
    if oversample:
        network.head.bias.detach().copy_(means.logit(1e-3) * is_binary)

    def compute_loss(step: int, fraction: float) -> Tensor:
        host_rng, rng = StepRNG(CPU, seed, step), StepRNG(runtime.device, seed, step, 1)
        batch = sampler.sample(batch_size, host_rng, runtime, oversample=oversample)
        images = batch.images
        if preset.max_translation:
            images, _ = jitter_position(images, rng, preset.max_translation)
        label_sums.add_(batch.labels.nansum(0))
        label_counts.add_((~batch.labels.isnan()).sum(0))
        with runtime.autocast():
            return attribute_loss(network(images), batch.labels, is_binary)

    task = "Training the classifier"
    optimizers = preset.make_optimizers(network.backbone, network.head)
    image_count = SupervisedTrainer(
        task, compute_loss, network, optimizers, batch_size, checkpointer, scored_count
    ).train(budget, progress)
    if oversample:
        log_odds_shift = (label_sums / label_counts).logit(1e-3) - means.logit(1e-3)
        network.head.bias.detach().sub_(log_odds_shift * is_binary)
    return image_count
