"""Initial generator weights for short runs."""

import torch

from forno.nets.generator import Generator


@torch.no_grad()
def scale_initial_weights(generator: Generator, uses_codes: bool) -> None:
    """Start with images within [−1, 1] that already depend on the labels and the noise."""
    last_mapping_weight = f"mapping.{len(generator.mapping) - 1}.weight"
    for name, parameter in generator.named_parameters():
        if name.endswith("to_rgb.weight"):
            parameter.mul_(0.15)
        elif name.endswith("noise_strength"):
            parameter.fill_(0.1)
        elif name.startswith("encoders"):
            parameter.mul_(2)
        elif uses_codes and name in ("constant", last_mapping_weight):
            parameter.mul_(0.3)  # so that the code dominates
