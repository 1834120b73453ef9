"""Upgrades of safetensors files from earlier format versions. Old names appear only here."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

TENSOR_RENAMES = {
    "mean_style": "w_avg",
    "chart": "coordinate_conv",
    "entry": "input_conv",
    "finders": "stage_convs",
    "centre": "center",
    "unit": "scale",
    "mixing": "correlation_cholesky",
    "measure": "boundary_head",
    "words": "word_embeddings",
    "positions": "position_embeddings",
    "merge": "attention_output",
    "widen": "mlp_input",
    "narrow": "mlp_output",
    "onwards": "forward_cell",
    "backwards": "backward_cell",
    "whole": "global_projection",
    "spread": "conditioning_augmentation",
    "plain_head": "unconditional_head",
    "fused_head": "conditional_head",
    "chance": "probability",
    "signs": "sign_sum",
    r"^optimiser(\d+\.\d+)\.average": r"optimizer\1.momentum_buffer",
    r"^optimiser(\d+)": r"optimizer\1",
    r"^networks\.average": "networks.generator_ema",
    r"^networks\.panel": "networks.discriminator",
    r"^networks\.detail": "networks.crop_discriminator",
    r"^networks\.critics": "networks.discriminators",
    r"^networks\.regions": "networks.region_encoder",
    "critics": "heads",
    "pixel_critic": "pixel_discriminator",
    "standardise": "normalizer",
    "grain": "instance_noise_std",
}
"""Regular expressions for whole components of version 1's tensor names, and their replacements."""

HEADER_RENAMES = {
    "generator": {
        "labels": "label_count",
        "mapping_rate": "mapping_lr_multiplier",
        "charted": "has_coordinate_map",
    },
    "stacked": {"labels": "label_count", "pieces": "token_counts"},
    "network": {
        "side": "input_size",
        "pieces": "token_counts",
        "centre": "center",
        "unit": "scale",
    },
    "classifier": {"side": "input_size"},
    "pooled": {"side": "input_size"},
    "pretraining": {"used": "fraction"},
    "settings": {
        "mapping_rate": "mapping_lr_multiplier",
        "critic_width": "head_width",
        "critic_lead": "discriminator_lr_multiplier",
        "absent_weight": "negative_label_weight",
        "balance": "oversample_rare_labels",
        "roam": "view_warp_fraction",
    },
}
"""The renamed keys of each object in version 1's headers."""

SETTING_DEFAULTS = {
    "transformer": None,
    "head_width": 64,
    "negative_label_weight": 1,
    "discriminator_lr_multiplier": 1,
    "full_edges": False,
    "init_warmup_fraction": 1.0,
    "apply_corrections": False,
    "detect_flip_sensitivity": False,
    "strict_leak_check": False,
}
"""The behavior of version 1 runs, for each setting that their checkpoints may lack."""

FIRST_BUNDLED_FINGERPRINT = "5d408286487f1f0a"
"""The `init` setting of the earliest runs that started from the bundled model."""


def migrate_weights(
    kind: str, version: int, header: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the `header` and `tensors` of a file of this `kind` in the current format."""
    header, tensors = dict(header), dict(tensors)
    if version == 1:
        for section in header.keys() & HEADER_RENAMES.keys():
            renames = HEADER_RENAMES[section]
            header[section] = {renames.get(k, k): v for k, v in header[section].items()}
        tensors = {migrate_tensor_name(name): tensor for name, tensor in tensors.items()}
        if kind == "model":  # version 1 has no categories
            tensors["frequencies"] = tensors["center"].new_zeros(tensors["center"].shape)
        if "settings" in header:
            settings = header["settings"] = SETTING_DEFAULTS | header["settings"]
            settings["generator_lr_multiplier"] = 1 / settings["discriminator_lr_multiplier"]
            settings["lr_schedule"] = "constant" if settings.pop("steady", False) else "decay"
    return header, tensors


def migrate_tensor_name(name: str) -> str:
    """Return the current name of a version 1 tensor. Names within a timm network are unchanged."""
    prefix, separator, timm_name = name.partition("backbone.network.")
    for pattern, replacement in TENSOR_RENAMES.items():
        prefix = re.sub(rf"\b{pattern}\b", replacement, prefix)
    return prefix + separator + timm_name
