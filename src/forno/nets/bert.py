"""The rows of bert-base-uncased's embeddings that a list of attribute names needs."""

from collections.abc import Sequence
from pathlib import Path

import safetensors
from huggingface_hub import hf_hub_download
from tokenizers import BertWordPieceTokenizer
from torch import Tensor

from forno.errors import FornoError
from forno.nets.backbones import WeightSource

NAME = "bert-base-uncased"
HIDDEN_SIZE, MAX_POSITIONS = 768, 512


def tokenize_name(name: str, vocabulary: Sequence[str]) -> list[str]:
    """Return the WordPiece tokens of `name`, in which an underscore is a space."""
    tokenizer = BertWordPieceTokenizer({token: index for index, token in enumerate(vocabulary)})
    return tokenizer.encode(name.replace("_", " "), add_special_tokens=False).tokens or ["[UNK]"]


def load_embeddings(
    names: Sequence[str], weights: WeightSource = True
) -> tuple[tuple[int, ...], dict[str, Tensor]]:
    """Return each name's token count, and the pretrained tensors of a `TextEncoder`."""
    try:
        if weights and not isinstance(weights, bool):
            paths = [Path(weights, f"{NAME}.{suffix}") for suffix in ("txt", "safetensors")]
        else:
            files = ("vocab.txt", "model.safetensors")
            paths = [Path(hf_hub_download(f"google-bert/{NAME}", file)) for file in files]
        vocabulary = paths[0].read_text(encoding="utf-8-sig").split("\n")
        tokenized = [tokenize_name(name, vocabulary) for name in names]
        tokens = ["[CLS]", *(token for name in tokenized for token in name), "empty", "[SEP]"]
        token_ids = list(map(vocabulary.index, tokens))
        with safetensors.safe_open(paths[1], "pt") as file:

            def read_tensor(key: str) -> Tensor:
                return file.get_tensor(f"bert.embeddings.{key}").float()

            tensors = {
                "word_embeddings": read_tensor("word_embeddings.weight")[token_ids],
                # There is one segment, so its token type embedding is added to the positions.
                "position_embeddings": read_tensor("position_embeddings.weight")[: len(tokens)]
                + read_tensor("token_type_embeddings.weight")[0],
                "norm.weight": read_tensor("LayerNorm.gamma"),
                "norm.bias": read_tensor("LayerNorm.beta"),
            }
    except Exception as error:  # the downloader's exceptions have no common base class
        raise FornoError(
            f"{NAME} could not be loaded ({error}). To work offline, save its model.safetensors "
            f"and vocab.txt as DIRECTORY/{NAME}.safetensors and DIRECTORY/{NAME}.txt, and pass "
            "--backbones DIRECTORY."
        ) from error
    return tuple(map(len, tokenized)), tensors
