"""Small random checkpoints in the layout of the papers' authors."""

import argparse
from itertools import pairwise

import torch

CHANNELS, Z_DIM, EMBEDDING_DIM = (8, 8, 6, 4), 5, 3


def make_generator_checkpoint(labels=14, encoder="many", unmapped=0):
    def make_linear(name, outputs, inputs, gain=1):
        return {
            f"{name}.weight": gain * torch.randn(outputs, inputs),
            f"{name}.bias": gain * torch.randn(outputs),
        }

    def make_layer(name, outputs, inputs, kernel_size):
        shapes = {"conv.weight": (1, outputs, inputs, kernel_size, kernel_size)}
        shapes |= (
            {"bias": (1, 3, 1, 1)}
            if kernel_size == 1
            else {"noise.weight": (1,), "activate.bias": (outputs,)}
        )
        shapes = {f"{name}.{part}": torch.randn(shape) for part, shape in shapes.items()}
        return shapes | make_linear(f"{name}.conv.modulation", inputs, Z_DIM + EMBEDDING_DIM)

    g = {"input.input": torch.randn(1, 8, 4, 4), "noises.noise_0": torch.randn(1, 1, 4, 4)}
    g |= make_layer("conv1", 8, 8, 3) | make_layer("to_rgb1", 3, 8, 1)
    for j, (inputs, outputs) in enumerate(pairwise(CHANNELS)):
        g |= make_layer(f"convs.{2 * j}", outputs, inputs, 3) | make_layer(
            f"convs.{2 * j + 1}", outputs, outputs, 3
        )
        g |= make_layer(f"to_rgbs.{j}", 3, outputs, 1) | {
            f"convs.{2 * j}.conv.blur.kernel": torch.ones(4, 4)
        }
    width = Z_DIM + EMBEDDING_DIM * (encoder == "cat_z")
    g |= make_linear("style.1", width, width, 100) | make_linear("style.2", width, width, 100)
    prefixes = {"many": ["enc2.", "enc3.", "enc4.", "enc5."], "one": ["enc."], "cat_z": [""]}[
        encoder
    ]
    encoders = {
        k: v
        for prefix in prefixes
        for k, v in make_linear(f"{prefix}main.0", EMBEDDING_DIM, labels).items()
    }
    args = argparse.Namespace(encoder=encoder, input_is_latent=unmapped, batch_size=8)
    without_ema = {name: torch.zeros_like(tensor) for name, tensor in g.items()}
    return {"g": without_ema, "g_ema": g, "label_encoder": encoders, "args": args, "batch_idx": 50}
