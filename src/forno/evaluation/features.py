"""Feature extractors: DINOv2 and Inception-v3."""

import hashlib
import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from forno.errors import FornoError
from forno.nets.backbones import create_timm_model
from forno.runtime.device import Runtime

DINOV2 = "vit_small_patch14_dinov2.lvd142m"


@dataclass(frozen=True)
class Extractor:
    """Maps N×S×S×3 uint8 images to N×D features.

    `key` changes whenever the features would; with None they are not cached. `frechet_name`
    and `kernel_name` label the distances, because FID and KID imply Inception features.
    """

    name: str
    extract: Callable[[np.ndarray], np.ndarray]
    key: str | None = None
    frechet_name: str = "Fréchet distance"
    kernel_name: str = "Kernel distance"

    def __repr__(self) -> str:
        return f"Extractor({self.name!r})"


def load_extractor(
    features: str | Extractor,
    size: int,
    runtime: Runtime,
    backbones: Path | str | None = None,
    inception_weights: Path | str | None = None,
) -> Extractor:
    """Return the extractor named `dinov2` or `inception`, for images of `size` pixels."""
    if inception_weights is not None and features != "inception":
        raise FornoError("--inception-weights needs --features inception.")
    if isinstance(features, Extractor):
        return features
    if features == "dinov2":
        return _load_dinov2(112 if size <= 112 else 224, runtime, backbones)
    if features == "inception":
        return _load_inception(runtime, inception_weights)
    raise FornoError(f"Unknown features {features!r}. Choose dinov2 or inception.")


def _load_dinov2(size: int, runtime: Runtime, backbones: Path | str | None) -> Extractor:
    """Use the class token and the mean patch token, which `Backbone` does not return."""
    network = create_timm_model(DINOV2, backbones, img_size=size)
    name = f"DINOv2-S at {size} px"
    key = _hash_network(f"{name}, {runtime}", network)
    network.to(runtime.device, runtime.dtype).eval()
    config = network.pretrained_cfg
    mean, std = 255 * torch.tensor([config["mean"], config["std"]])[..., None, None]

    @torch.inference_mode()
    def extract(images: np.ndarray) -> np.ndarray:
        x = runtime.to_device((torch.tensor(images).permute(0, 3, 1, 2) - mean) / std)
        x = F.interpolate(x, size, mode="bicubic", antialias=x.shape[-1] > size)
        tokens = network.forward_features(x.to(runtime.dtype)).float()
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).cpu().numpy()

    return Extractor(name, extract, key)


def _load_inception(runtime: Runtime, weights: Path | str | None) -> Extractor:
    """Use the standard 2,048 features, always in float32 so that they match published scores."""
    try:
        from torch_fidelity import feature_extractor_inceptionv3 as library
    except ImportError as error:
        raise FornoError("Inception features need Forno's `fid` extra (torch-fidelity).") from error
    source = weights or library.URL_INCEPTION_V3
    try:
        # torch-fidelity unpickles arbitrary objects, so it gets a copy that holds only tensors.
        torch.save(_load_tensors(source, download=not weights), copy := io.BytesIO())
        copy.seek(0)
        with torch.random.fork_rng([]):
            network = library.FeatureExtractorInceptionV3("inception", ["2048"], copy)
    except pickle.UnpicklingError as error:
        raise FornoError(f"{source} holds something other than plain weights.") from error
    except Exception as error:  # downloads and corrupt files raise almost anything
        raise FornoError(
            f"Inception's weights could not be read from {source} ({str(error)[:200]}). Give "
            "torch-fidelity's weights file as --inception-weights."
        ) from error
    key = _hash_network("inception", network)
    network.to(runtime.device)

    @torch.inference_mode()
    def extract(images: np.ndarray) -> np.ndarray:
        return network(runtime.to_device(torch.tensor(images).permute(0, 3, 1, 2)))[0].cpu().numpy()

    return Extractor("Inception-v3", extract, key, "FID", "KID")


def _load_tensors(source: Path | str, download: bool) -> dict[str, Tensor]:
    if download:
        state = torch.hub.load_state_dict_from_url(str(source), check_hash=True, weights_only=True)
    elif Path(source).suffix == ".safetensors":
        state = safetensors.torch.load_file(source)
    else:
        state = torch.load(source, "cpu", weights_only=True)
    return {str(name): tensor.detach() for name, tensor in state.items()}


def _hash_network(settings: str, network: nn.Module) -> str:
    weights = b"".join(tensor.numpy().tobytes() for tensor in network.state_dict().values())
    return hashlib.sha256(settings.encode() + weights).hexdigest()
