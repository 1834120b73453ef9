"""The text prompts of zero-shot labelling, and the scores computed from them."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from timm.data import ImageNetInfo
from torch import Tensor

from forno.labelling.siglip import Siglip
from forno.progress import Progress
from forno.storage.cache import load_or_compute

_TEMPLATES = (
    "{name} {subject}",
    "{subject} with {name}",
    "a photo of {subject} with {name}.",
    "a photo of {name} on {subject}.",
)
_NEUTRAL_WORD = "something"
_MARGIN = 1.0  # logits by which a name must exceed the neutral word for a score of 0.5

_FIRST_OBJECT_INDEX = 398  # earlier ImageNet classes are species, too specific for a subject
_BROAD_SUBJECTS = (
    *("person", "face", "animal", "dog", "cat", "horse", "bird", "fish", "insect", "butterfly"),
    *("reptile", "plant", "flower", "leaf", "tree", "fruit", "food", "drink", "cake", "building"),
    *("house", "room", "street", "landscape", "car", "vehicle", "clothing", "shoe", "jewellery"),
    *("furniture", "tool", "toy", "object", "rock", "drawing", "painting", "cartoon", "pattern"),
)
_BATCH_SIZE = 32


def find_subject(siglip: Siglip, embeddings: Tensor, progress: Progress) -> str:
    """Return the noun that best fits the mean of these image embeddings."""
    classes = ImageNetInfo()
    objects = map(classes.index_to_description, range(_FIRST_OBJECT_INDEX, classes.num_classes()))
    nouns = sorted({*_BROAD_SUBJECTS, *(text.split(",")[0].lower() for text in objects)})
    vectors = _embed_cached(siglip, [f"a photo of {noun}." for noun in nouns], progress)
    return nouns[int((vectors @ embeddings[:, 0].mean(0)).argmax())]


def _embed_cached(siglip: Siglip, prompts: Sequence[str], progress: Progress) -> Tensor:
    """Embed `prompts` through the disk cache: they cost as much as nearly 200 images."""

    def embed_prompts() -> np.ndarray:
        batches = []
        for start in range(0, len(prompts), _BATCH_SIZE):
            progress("Finding the subject", start / len(prompts))
            batches.append(siglip.embed_texts(prompts[start : start + _BATCH_SIZE]))
        return torch.cat(batches).numpy()

    # One embedding identifies the weights, tokenizer and precision without hashing the weights.
    sample = siglip.embed_texts(prompts[:1]).numpy().tobytes()
    digest = hashlib.sha256(sample + "\n".join(prompts).encode()).hexdigest()
    return torch.from_numpy(load_or_compute(digest, embed_prompts))


def compute_directions(siglip: Siglip, names: Sequence[str], subject: str) -> Tensor:
    """Return A×D vectors that measure "subject with name" against "subject with something".

    SigLIP's own sigmoid mostly measures whether the subject fits, and that cancels here.
    """
    means = []
    for name in (_NEUTRAL_WORD, *names):
        words = {"name": name.replace("_", " "), "subject": subject}
        means.append(siglip.embed_texts([text.format(**words) for text in _TEMPLATES]).mean(0))
    vectors = F.normalize(torch.stack(means), dim=-1)
    return siglip.scale * (vectors[1:] - vectors[0])


def compute_scores(embeddings: Tensor, directions: Tensor) -> Tensor:
    """Return N×A scores from 0 to 1. The best region has the same weight as the whole image."""
    logits = embeddings @ directions.T
    return ((logits[:, 0] + logits[:, 1:].amax(1)) / 2 - _MARGIN).sigmoid()
