"""A trained retrieval model and its file format."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from forno.attributes import Attribute
from forno.errors import FornoError
from forno.models.image_reader import BATCH_SIZE, run_in_batches
from forno.nets.generator import RESOLUTIONS
from forno.nets.retrieval import RetrievalConfig, RetrievalNetwork
from forno.progress import Progress, ignore_progress
from forno.runtime.device import Runtime, select_runtime
from forno.storage.weights import (
    build_with_weights,
    cast_kernels_to_half,
    load_weights,
    save_weights,
    wrap_load_errors,
)

KIND = "retrieval model"


class Retriever:
    """Embeds labels and images in one space, in which cosine similarity measures a match."""

    def __init__(
        self,
        network: RetrievalNetwork,
        attributes: Sequence[Attribute],
        size: int,
        runtime: Runtime,
        training: Mapping[str, Any],
    ) -> None:
        self.network = network.to(runtime.device).requires_grad_(False).eval()
        network.image.backbone.freeze(runtime.dtype)
        self.attributes, self.size = tuple(attributes), size
        self.runtime, self.training = runtime, training

    def __repr__(self) -> str:
        return f"<Retriever: {len(self.attributes)} attributes>"

    def encode_labels(self, flags: np.ndarray | Sequence[Sequence[float]]) -> np.ndarray:
        """Map N×A labels, in the order of `attributes`, to N×768 features."""
        rows = torch.tensor(np.asarray(flags, np.float32))
        if rows.shape[1:] != (len(self.attributes),):
            names = ", ".join(attribute.name for attribute in self.attributes)
            raise FornoError(f"Each row needs one amount for each of: {names}.")
        batches = self.runtime.to_device(rows).split(BATCH_SIZE)
        return torch.cat([self.network.encode_labels(batch) for batch in batches]).cpu().numpy()

    def encode_pixels(self, pixels: np.ndarray, progress: Progress = ignore_progress) -> np.ndarray:
        """Map N×S×S×3 uint8 images to N×768 features."""
        encode = self.network.encode_images
        return run_in_batches(encode, pixels, self.runtime, "Encoding images", progress, self.size)


def save_retriever(
    path: Path,
    network: RetrievalNetwork,
    attributes: Sequence[Attribute],
    size: int,
    training: Mapping[str, Any],
) -> None:
    names = [attribute.name for attribute in attributes]
    header = {"network": asdict(network.config), "attributes": names, "size": size}
    header["training"] = training
    save_weights(path, KIND, header, cast_kernels_to_half(network.state_dict()))


def load_retriever(path: Path | str, *, device: str = "auto", precision: str = "auto") -> Retriever:
    """Load a model written by `train_retrieval`. Nothing is downloaded."""
    header, tensors = load_weights(path := Path(path), KIND)
    with wrap_load_errors(path):
        config, size = RetrievalConfig(**header["network"]), header["size"]
        attributes = [Attribute(name) for name in header["attributes"]]
        if size not in RESOLUTIONS or len(attributes) != len(config.token_counts):
            raise ValueError("its image size or attributes do not match its network")
        network = build_with_weights(lambda: RetrievalNetwork(config, weights=False), tensors)
        training = dict(header["training"])
    return Retriever(network, attributes, size, select_runtime(device, precision), training)
