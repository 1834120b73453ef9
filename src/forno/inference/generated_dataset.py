"""A PyTorch dataset whose images are generated on demand."""

import operator
from collections.abc import Callable
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from forno.data.dataset import Dataset
from forno.errors import FornoError
from forno.inference.label_sampler import LabelSampler
from forno.models.conditioning import Request
from forno.models.gan import Model, check_truncation, resolve_model


class GeneratedDataset(torch.utils.data.Dataset[tuple[Any, Tensor]]):
    """`length` pairs of a 3×H×W float32 image in [0, 1] and its A labels, in `attributes` order.

    Item i is image i of `forno.generate` with the same options, in any process and any order.
    `transform` maps the image. A `model` given by name is loaded on the CPU, for forked workers.
    """

    def __init__(
        self,
        model: Model | Path | str | None,
        length: int,
        *,
        request: Request = (),
        like: Dataset | Path | str | None = None,
        balance: bool = False,
        seed: int = 0,
        truncation: float = 1.0,
        transform: Callable[[Any], Any] | None = None,
    ) -> None:
        for name, value in (("length", length), ("seed", seed)):
            if not isinstance(value, Integral) or value < 0:
                raise FornoError(f"{name} must be a non-negative integer, got {value!r}.")
        if not isinstance(model, Model | Path | str | None):
            raise FornoError(f"model must be a Model or its path, got {type(model).__name__}.")
        if transform is not None and not callable(transform):
            raise FornoError(f"transform must be callable, got {type(transform).__name__}.")
        check_truncation(truncation)
        self.model = resolve_model(model, device="cpu")
        self.attributes, self.truncation, self.transform = (
            self.model.attributes,
            truncation,
            transform,
        )
        self.request = self.model.conditions.validate_request(request)
        self.seeds = range(seed, seed + length)
        self._sampler = LabelSampler(self.model.conditions, like, balance)

    def __repr__(self) -> str:
        return f"<GeneratedDataset: {len(self):,} images of {self.model.size} px>"

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, index: int) -> tuple[Any, Tensor]:
        try:
            seed = self.seeds[operator.index(index)]
        except TypeError:
            raise FornoError(f"index must be an integer, got {type(index).__name__}.") from None
        request = self._sampler.sample(self.request, seed)
        image = self.model.generate(request, seed=seed, truncation=self.truncation)
        labels = self.model.resolve_requests([request], [seed])[0]
        tensor = torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255
        return (self.transform(tensor) if self.transform else tensor), labels
