"""Presets, data and scoring for the stand-alone classifier, retrieval model and view regressor."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from torch import nn

from forno.data.dataset import open_dataset
from forno.errors import FornoError
from forno.labelling.corrections import apply_corrections
from forno.progress import Progress
from forno.runtime.device import Runtime, configure_for_training
from forno.training.budget import CLOSING_SECONDS, TIMEOUT_MESSAGE, Budget
from forno.training.datasets import drop_views
from forno.training.optimizers import Optimizers, make_adam
from forno.training.sampler import TrainingSampler

DEFAULT_MINUTES = 10
SCORING_BATCH_SIZE = 32


@dataclass(frozen=True)
class FineTuningPreset:
    """Hyperparameters for fine-tuning a pretrained backbone under a new head."""

    name: str
    batch: int
    backbone_lr: float
    head_lr: float
    frozen_fraction: float = 0  # of the backbone's parameter tensors, from its input on
    input_size: int | None = None  # None selects one for the dataset's resolution
    kimg: float | None = None  # the default budget

    def make_optimizers(self, backbone: nn.Module, head: nn.Module) -> Optimizers:
        """Freeze the first layers of `backbone`, and return Adam for the other parameters."""
        parameters = list(backbone.parameters())
        frozen_count = round(self.frozen_fraction * len(parameters))
        for parameter in parameters[:frozen_count]:
            parameter.requires_grad_(False)
        return [
            make_adam(parameters[frozen_count:], self.backbone_lr, (0.9, 0.999)),
            make_adam(head.parameters(), self.head_lr, (0.9, 0.999)),
        ]


T = TypeVar("T", bound=FineTuningPreset)


def resolve_preset(
    preset: str | T, presets: Sequence[T], minutes: float | None, kimg: float | None, elapsed: float
) -> tuple[T, Budget]:
    by_name = {option.name: option for option in presets}
    if (resolved := by_name.get(preset) if isinstance(preset, str) else preset) is None:
        raise FornoError(f"Unknown preset {preset!r}. The presets are: {', '.join(by_name)}.")
    kimg = resolved.kimg if minutes is None and kimg is None else kimg
    return resolved, Budget.from_options(minutes, kimg, DEFAULT_MINUTES, elapsed)


class DatasetSplits:
    """A sampler of a dataset's training split, and its test split. Views are excluded."""

    def __init__(
        self,
        directory: Path | str,
        runtime: Runtime,
        progress: Progress,
        mirror: bool = True,
        binary_only: bool = False,
    ) -> None:
        dataset = drop_views(apply_corrections(open_dataset(directory)))
        is_labelled = ~np.isnan(dataset.labels[~dataset.held_out]).all(0)
        self._dataset = dataset = dataset.filter_attributes(
            lambda a: is_labelled[dataset.attributes.index(a)] and (a.is_binary or not binary_only)
        )
        if not dataset.attributes:
            raise FornoError(
                f"The training images of {directory} have no {'binary ' * binary_only}labels to "
                "learn. Give a table to `forno prepare --labels`."
            )
        configure_for_training(runtime)
        self.sampler = TrainingSampler([dataset], None, progress, mirror=mirror)
        self.attributes = self.sampler.conditions.attributes
        names = [attribute.name for attribute in dataset.attributes]
        columns = [names.index(attribute.name) for attribute in self.attributes]
        self.test_labels = dataset.labels[dataset.held_out][:, columns]

    def load_test_images(self, rows: np.ndarray) -> np.ndarray:
        """Return the images of these `rows` of `test_labels`, at the training resolution."""
        dataset = self._dataset
        files = tuple(dataset.files[row] for row in np.flatnonzero(dataset.held_out)[rows])
        return replace(dataset, files=files).pixels(self.sampler.size)


def start_training_budget(budget: Budget) -> Budget:
    """Return the part of a command's `budget` that its trainer may use, starting now."""
    remaining = budget.take_fraction(1).reserve(CLOSING_SECONDS)
    if remaining.seconds <= 0:
        raise FornoError(TIMEOUT_MESSAGE)
    return remaining


def predict_until_deadline(
    predict: Callable[..., np.ndarray], rows: np.ndarray, budget: Budget, progress: Progress
) -> np.ndarray:
    """Return `predict` of the longest prefix of `rows` that `budget` allows: one batch at least."""
    outputs = []
    for start in range(0, len(rows), SCORING_BATCH_SIZE):
        progress("Scoring held-out images", start / len(rows))
        start_time = time.monotonic()
        outputs.append(predict(rows[start : start + SCORING_BATCH_SIZE]))
        if budget.remaining_seconds < CLOSING_SECONDS + 3 * (time.monotonic() - start_time):
            break
    return np.concatenate(outputs)
