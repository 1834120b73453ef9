"""The public API. Type checkers read this file, and so does lazy_loader at run time."""
# isort: skip_file

from . import render as render
from .attributes import Attribute as Attribute
from .data.dataset import Dataset as Dataset, open_dataset as open_dataset
from .data.prepare import prepare as prepare
from .data.regions import RegionalAmount as RegionalAmount
from .data.request_text import format_request as format_request
from .data.requests import read_requests as read_requests
from .editing.api import edit as edit
from .editing.inversion import Inversion as Inversion, invert as invert
from .errors import FornoError as FornoError
from .evaluation.comparison import compare as compare
from .evaluation.report import evaluate as evaluate
from .importing.api import import_checkpoint as import_checkpoint
from .inference.generate import generate as generate
from .inference.generated_dataset import GeneratedDataset as GeneratedDataset
from .inference.hub import push as push
from .inference.onnx_export import export as export
from .inference.predict import predict as predict
from .inference.sefa import sefa as sefa
from .inference.traversal import traverse as traverse
from .labelling.audit import audit as audit
from .labelling.relabel import relabel as relabel
from .labelling.zero_shot import label as label
from .models.classifier import (
    AttributeReader as AttributeReader,
    load_classifier as load_classifier,
)
from .models.gan import Model as Model, load as load
from .models.predictor import Predictor as Predictor
from .models.retriever import Retriever as Retriever, load_retriever as load_retriever
from .models.view_reader import ViewReader as ViewReader, load_view_reader as load_view_reader
from .reproduction.api import reproduce as reproduce
from .reproduction.figures import compare_models as compare_models, interpolate as interpolate
from .reproduction.relabelling import compare_labels as compare_labels
from .training.classifier import train_classifier as train_classifier
from .training.retrieval import train_retrieval as train_retrieval
from .training.run import train as train
from .training.view_regressor import train_view_reader as train_view_reader

__version__: str
