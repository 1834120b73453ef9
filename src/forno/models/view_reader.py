"""A trained view regressor and its file format."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from forno.attributes import VIEW_RANGES, Attribute
from forno.imaging.geometry import clamp_view
from forno.models.image_reader import ImageReader
from forno.nets.view_regressor import PooledRegressor, RegressorConfig, ViewRegressor
from forno.runtime.device import Runtime, select_runtime
from forno.storage.weights import (
    BUNDLED_DIRECTORY,
    build_with_weights,
    cast_kernels_to_half,
    load_weights,
    save_weights,
    wrap_load_errors,
)

KIND = "view regressor"


class ViewReader(ImageReader):
    """Predicts angle, scale, dx and dy. `training` holds its settings and scores."""

    task = "Reading views"

    def __init__(
        self,
        network: ViewRegressor | PooledRegressor,
        runtime: Runtime,
        training: Mapping[str, Any],
    ) -> None:
        head = network.vote if isinstance(network, ViewRegressor) else network.head
        head_bytes = head.weight.half().numpy(force=True).tobytes()
        self.fingerprint, self.training = hashlib.sha256(head_bytes).hexdigest()[:16], training
        self.network = network.to(runtime.device).requires_grad_(False).eval()
        network.backbone.freeze(runtime.dtype)
        attributes = [Attribute(name, "number", *limits) for name, limits in VIEW_RANGES.items()]
        super().__init__(lambda images: clamp_view(network(images)), attributes, runtime)


def save_view_reader(path: Path, network: ViewRegressor, training: Mapping[str, Any]) -> None:
    tensors = cast_kernels_to_half(network.state_dict())
    save_weights(path, KIND, {"network": asdict(network.config), "training": training}, tensors)


def save_pooled_regressor(
    path: Path, network: PooledRegressor, backbone: str, training: Mapping[str, Any]
) -> None:
    config = {"backbone": backbone, "input_size": network.backbone.input_size}
    save_weights(path, KIND, {"pooled": config, "training": training}, network.state_dict())


def load_view_reader(
    path: Path | str | None = None, *, device: str = "auto", precision: str = "auto"
) -> ViewReader:
    """Load a trained or imported view regressor. The default is the bundled one, for pizza."""
    path = BUNDLED_DIRECTORY / "pizza-views.safetensors" if path is None else Path(path)
    header, tensors = load_weights(path, KIND)

    def build() -> ViewRegressor | PooledRegressor:
        if "pooled" in header:
            return PooledRegressor(**header["pooled"], weights=False)
        return ViewRegressor(RegressorConfig(**header["network"]), weights=False)

    with wrap_load_errors(path):
        network, training = build_with_weights(build, tensors), dict(header["training"])
    return ViewReader(network, select_runtime(device, precision), training)
