"""Forno makes pictures to order. Each name is imported on first use, so the command starts fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forno.attributes import Attribute
    from forno.data.dataset import Dataset, open_dataset
    from forno.data.prepare import prepare
    from forno.data.requests import read_requests
    from forno.editing.api import edit
    from forno.errors import FornoError
    from forno.evaluation.comparison import compare
    from forno.evaluation.report import evaluate
    from forno.importing.api import import_checkpoint
    from forno.inference.generate import generate
    from forno.inference.onnx_export import export
    from forno.inference.predict import predict
    from forno.inference.sefa import sefa
    from forno.inference.traversal import traverse
    from forno.labelling.audit import audit
    from forno.labelling.relabel import relabel
    from forno.labelling.zero_shot import label
    from forno.models.classifier import AttributeReader, load_classifier
    from forno.models.gan import Model, load
    from forno.models.predictor import Predictor
    from forno.models.retriever import Retriever, load_retriever
    from forno.models.view_reader import ViewReader, load_view_reader
    from forno.reproduction.api import reproduce
    from forno.training.classifier import train_classifier
    from forno.training.retrieval import train_retrieval
    from forno.training.run import train
    from forno.training.view_regressor import train_view_reader

_HOMES = {
    "Attribute": "attributes",
    "AttributeReader": "models.classifier",
    "Dataset": "data.dataset",
    "FornoError": "errors",
    "Model": "models.gan",
    "Predictor": "models.predictor",
    "Retriever": "models.retriever",
    "ViewReader": "models.view_reader",
    "audit": "labelling.audit",
    "compare": "evaluation.comparison",
    "edit": "editing.api",
    "evaluate": "evaluation.report",
    "export": "inference.onnx_export",
    "generate": "inference.generate",
    "import_checkpoint": "importing.api",
    "label": "labelling.zero_shot",
    "load": "models.gan",
    "load_classifier": "models.classifier",
    "load_retriever": "models.retriever",
    "load_view_reader": "models.view_reader",
    "open_dataset": "data.dataset",
    "predict": "inference.predict",
    "prepare": "data.prepare",
    "read_requests": "data.requests",
    "relabel": "labelling.relabel",
    "reproduce": "reproduction.api",
    "sefa": "inference.sefa",
    "train": "training.run",
    "train_classifier": "training.classifier",
    "train_retrieval": "training.retrieval",
    "train_view_reader": "training.view_regressor",
    "traverse": "inference.traversal",
}
__all__ = [
    "Attribute", "AttributeReader", "Dataset", "FornoError", "Model", "Predictor", "Retriever",
    "ViewReader", "audit", "compare", "edit", "evaluate", "export", "generate", "import_checkpoint",
    "label", "load", "load_classifier", "load_retriever", "load_view_reader", "open_dataset",
    "predict", "prepare", "read_requests", "relabel", "reproduce", "sefa", "train",
    "train_classifier", "train_retrieval", "train_view_reader", "traverse",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name == "render":  # a package, so its function is `forno.render.render`
        return import_module("forno.render")
    if name not in _HOMES:
        raise AttributeError(f"module 'forno' has no attribute {name!r}")
    return getattr(import_module(f"forno.{_HOMES[name]}"), name)
