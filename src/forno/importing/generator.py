"""Renaming the authors' generator weights. Both store weights unscaled, so none changes."""

from collections.abc import Mapping, Sequence
from typing import cast

import torch
from torch import Tensor

from forno.attributes import VIEW_RANGES, Attribute
from forno.errors import FornoError
from forno.imaging.geometry import PAPER_VIEW_UNITS, clamp_view
from forno.importing.checkpoint import Checkpoint
from forno.models.conditioning import Conditions
from forno.models.quantiles import QUANTILE_COUNT
from forno.nets.generator import EncoderKind, Generator, GeneratorConfig
from forno.storage.weights import build_with_weights, wrap_load_errors

# The mean and std of the views that the authors predicted for their images, in their units.
VIEW_MEAN_STD = ((0.16, 0.81, 0.01, -0.08), (0.12, 0.06, 0.08, 0.08))

_STYLED = {
    "weight": "conv.weight",
    "affine.weight": "conv.modulation.weight",
    "affine.bias": "conv.modulation.bias",
}
_CONV = _STYLED | {"bias": "activate.bias", "noise_strength": "noise.weight"}
_TO_RGB = _STYLED | {"bias": "bias"}


def convert_generator(checkpoint: Checkpoint) -> Generator:
    """Return the EMA generator. Sizes come from the tensors, as `args` can be stale."""
    with wrap_load_errors(checkpoint.path):
        weights, encoders = checkpoint.get_tensors("g_ema"), checkpoint.get_tensors("label_encoder")
    skip_mapping = checkpoint.args.get("input_is_latent")
    if skip_mapping is None:
        raise FornoError(
            f"{checkpoint.path} lacks args.input_is_latent, which determines whether its mapping "
            "network was used."
        )
    if any("main.2." in name for name in encoders):
        raise FornoError(f"{checkpoint.path} has label encoders of several layers, not one.")
    with wrap_load_errors(checkpoint.path):
        config = _infer_config(weights, encoders, bool(skip_mapping))
        converted = _rename_weights(weights, encoders, config)
        generator = build_with_weights(lambda: Generator(config), converted)
    generator.update_w_avg()
    return generator


def build_paper_conditions(
    ingredients: Sequence[Attribute], has_view: bool, scale_factor: float
) -> Conditions:
    """Return the authors' label normalization. Their scale times `scale_factor` is Forno's."""
    attributes, scales = [*ingredients], [1.0] * len(ingredients)
    quantiles = torch.zeros(0, QUANTILE_COUNT)
    if has_view:
        attributes += [Attribute(name, "number", *span) for name, span in VIEW_RANGES.items()]
        scales += PAPER_VIEW_UNITS
        scales[-3] *= scale_factor
        mean, std = torch.tensor(VIEW_MEAN_STD) * torch.tensor(PAPER_VIEW_UNITS)
        scores = torch.special.ndtri(torch.linspace(0, 1, QUANTILE_COUNT)).clamp(-3, 3)
        quantiles = clamp_view(mean + std * scores[:, None]).T
    center, correlation_cholesky = torch.zeros(len(scales)), torch.eye(len(quantiles))
    tensors = center, torch.tensor(scales), quantiles, correlation_cholesky, center.clone()
    return Conditions(tuple(attributes), has_view, *tensors)


def _infer_config(
    weights: Mapping[str, Tensor], encoders: Mapping[str, Tensor], skip_mapping: bool
) -> GeneratorConfig:
    first_layers = {
        "many": "enc2.main.0.weight",
        "one": "enc.main.0.weight",
        "cat_z": "main.0.weight",
    }
    encoder = next((kind for kind, name in first_layers.items() if name in encoders), "many")
    embedding_dim, label_count = encoders[first_layers[encoder]].shape
    conv_count = sum(n.startswith("convs.") and n.endswith(".conv.weight") for n in weights)
    layer_count = sum(name.startswith("style.") and name.endswith(".weight") for name in weights)
    if encoder == "cat_z" if skip_mapping else not layer_count:
        raise ValueError("its mapping network does not match its args")
    convs = ["conv1", *(f"convs.{2 * block}" for block in range(conv_count // 2))]
    return GeneratorConfig(
        channels=tuple(len(weights[f"{conv}.activate.bias"]) for conv in convs),
        label_count=label_count,
        z_dim=weights["conv1.conv.modulation.weight"].shape[1] - embedding_dim,
        embedding_dim=embedding_dim,
        mapping_layers=0 if skip_mapping else layer_count,
        mapping_lr_multiplier=0.01,
        encoder=cast(EncoderKind, encoder),
    )


def _rename_weights(
    weights: Mapping[str, Tensor], encoders: Mapping[str, Tensor], config: GeneratorConfig
) -> dict[str, Tensor]:
    """Their stored noise maps are dropped: Forno samples noise from the seed."""
    converted = {"constant": weights["input.input"], "w_avg": torch.zeros(config.z_dim)}
    levels = range(len(config.channels))
    prefixes = {"many": [f"enc{level + 2}." for level in levels], "one": ["enc."], "cat_z": [""]}
    for part in ("weight", "bias"):
        for layer in range(config.mapping_layers):
            converted[f"mapping.{layer}.{part}"] = weights[f"style.{layer + 1}.{part}"]
        for index, prefix in enumerate(prefixes[config.encoder]):
            converted[f"encoders.{index}.{part}"] = encoders[f"{prefix}main.0.{part}"]
    layers = {"0.conv": "conv1", "0.to_rgb": "to_rgb1"}
    for level in levels[1:]:
        layers[f"{level}.up"] = f"convs.{2 * level - 2}"
        layers[f"{level}.conv"] = f"convs.{2 * level - 1}"
        layers[f"{level}.to_rgb"] = f"to_rgbs.{level - 1}"
    for name, source in layers.items():
        for part, source_part in (_TO_RGB if name.endswith("rgb") else _CONV).items():
            tensor = weights[f"{source}.{source_part}"]
            tensor = tensor.squeeze(0) if part == "weight" else tensor
            converted[f"blocks.{name}.{part}"] = tensor.flatten() if part == "bias" else tensor
    return converted
