"""The served models, and the threads that run them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from fastapi import HTTPException

from forno.models.gan import Model
from forno.models.predictor import Predictor
from forno.progress import Progress
from forno.runtime.device import select_runtime
from forno.studio.jobs import BoundedExecutor, Job
from forno.studio.preview import build_preview_model


class ServedModel:
    """A named model. Its predictor may need a download, so it loads on first use."""

    def __init__(
        self, name: str, model: Model, backbones: Path | None, view_model: Path | None
    ) -> None:
        self.name, self.model, self.backbones = name, model, backbones
        self.view_model = view_model if model.conditions.has_view else None
        self.preview_model = build_preview_model(model)
        self.predictor_job = Job(self._load_predictor)

    def describe(self) -> dict[str, Any]:
        """`options` are those that `forno generate` needs to compute the same pixels."""
        runtime, options = self.model.runtime, {}
        if runtime.device != select_runtime().device:
            options["device"] = str(runtime.device)
        if runtime.dtype != select_runtime(str(runtime.device)).dtype:
            options["precision"] = "bf16" if runtime.dtype == torch.bfloat16 else "float32"
        return {
            "name": self.name,
            "size": self.model.size,
            "preview_size": self.preview_model.size,
            "attributes": self.model.attributes,
            "has_view": self.model.conditions.has_view,
            "training": dict(self.model.training),
            "options": options,
        }

    def _load_predictor(self, progress: Progress) -> Predictor:
        progress("Loading the classifier", 0)
        return Predictor(self.model, backbones=self.backbones, view_model=self.view_model)


class ModelRegistry:
    """Each kind of request has its own executor, so that it never queues behind slower work."""

    def __init__(self, models: Sequence[ServedModel]) -> None:
        self.models = models
        self.image_executor = BoundedExecutor(64)
        self.preview_executor = BoundedExecutor(64)
        self.prediction_executor = BoundedExecutor(16)
        self.batch_executor = BoundedExecutor(8)
        self.edit_executor = BoundedExecutor(16)

    def get_model(self, index: int) -> ServedModel:
        if not 0 <= index < len(self.models):
            last = len(self.models) - 1
            raise HTTPException(404, f"There is no model {index}: it must be in [0, {last}].")
        return self.models[index]
