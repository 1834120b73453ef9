"""A standalone attribute classifier and its file format."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from forno.attributes import Attribute
from forno.models.image_reader import ImageReader
from forno.nets.backbones import WeightSource
from forno.nets.classifier import Classifier
from forno.nets.generator import RESOLUTIONS
from forno.runtime.device import Runtime, select_runtime
from forno.storage.weights import build_with_weights, load_weights, save_weights, wrap_load_errors

KIND = "classifier"


@dataclass(frozen=True)
class ClassifierConfig:
    backbone: str
    input_size: int  # of the backbone, in pixels
    size: int  # of the training images
    attributes: tuple[Attribute, ...]
    center: tuple[float, ...]  # the network estimates (value − center) ÷ scale
    scale: tuple[float, ...]

    def __post_init__(self) -> None:
        scaling = np.array([self.center, self.scale], float)
        has_shape = scaling.shape == (2, len(self.attributes))
        if not (self.size in RESOLUTIONS and has_shape and np.isfinite(scaling).all()):
            raise ValueError("its size, center or scale is out of range")

    def build(self, weights: WeightSource = False) -> Classifier:
        return Classifier(self.backbone, self.input_size, len(self.attributes), weights)


class AttributeReader(ImageReader):
    """A classifier for images of `size` pixels. `training` holds its settings and scores."""

    def __init__(
        self,
        network: Classifier,
        config: ClassifierConfig,
        runtime: Runtime,
        training: Mapping[str, Any],
    ) -> None:
        self.network = network.to(runtime.device).requires_grad_(False).eval()
        network.backbone.freeze(runtime.dtype)
        self.config, self.size, self.training = config, config.size, training
        normalization = config.center, config.scale
        super().__init__(network, config.attributes, runtime, config.size, normalization)


def save_classifier(
    path: Path, config: ClassifierConfig, tensors: Mapping[str, Tensor], training: Mapping[str, Any]
) -> None:
    save_weights(path, KIND, {"network": asdict(config), "training": training}, tensors)


def load_classifier_network(path: Path) -> tuple[Classifier, ClassifierConfig, dict[str, Any]]:
    """Return a file's network, not yet frozen, with its config and its training record."""
    header, tensors = load_weights(path, KIND)
    with wrap_load_errors(path):
        attributes = tuple(Attribute(**each) for each in header["network"]["attributes"])
        config = ClassifierConfig(**header["network"] | {"attributes": attributes})
        return build_with_weights(config.build, tensors), config, dict(header["training"])


def load_classifier(
    path: Path | str, *, device: str = "auto", precision: str = "auto"
) -> AttributeReader:
    """Load a classifier written by `train_classifier` or `import_checkpoint`."""
    network, config, training = load_classifier_network(Path(path))
    return AttributeReader(network, config, select_runtime(device, precision), training)
