"""Random BERT embeddings."""

import string

import safetensors.torch
import torch

VOCABULARY = ["[UNK]", "[CLS]", "[SEP]", "empty", "red", "pepper", "##oni", "olive"]
VOCABULARY += [mark + letter for mark in ("", "##") for letter in string.ascii_lowercase]


def write_bert(directory):
    """Random embeddings, laid out as bert-base-uncased's are."""
    rng = torch.Generator().manual_seed(0)
    rows = {"word": len(VOCABULARY), "position": 512, "token_type": 2}
    tensors = {
        f"{k}_embeddings.weight": 0.05 * torch.randn(n, 768, generator=rng) for k, n in rows.items()
    }
    tensors["LayerNorm.gamma"] = 0.5 + torch.rand(768, generator=rng)
    tensors["LayerNorm.beta"] = 0.1 * torch.randn(768, generator=rng)
    named = {f"bert.embeddings.{name}": tensor for name, tensor in tensors.items()}
    safetensors.torch.save_file(named, directory / "bert-base-uncased.safetensors")
    (directory / "bert-base-uncased.txt").write_text("\n".join(VOCABULARY) + "\n")
    return tensors
