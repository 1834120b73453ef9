"""The 2020 paper's retrieval model: a joint embedding of attribute lists and images."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from forno.errors import FornoError
from forno.nets.backbones import WeightSource
from forno.nets.bert import HIDDEN_SIZE, MAX_POSITIONS
from forno.nets.classifier import PAPER_BACKBONE, PAPER_INPUT_SIZE, Classifier

LAYER_COUNT, HEAD_COUNT, DROPOUT = 2, 2, 0.1
EPSILON = 1e-12  # of BERT's layer norms


@dataclass(frozen=True)
class RetrievalConfig:
    token_counts: tuple[int, ...]  # of each binary attribute's name
    input_size: int = PAPER_INPUT_SIZE
    backbone: str = PAPER_BACKBONE


class RetrievalNetwork(nn.Module):
    """`text` and `image` share nothing, so either can be kept alone."""

    def __init__(self, config: RetrievalConfig, weights: WeightSource = True) -> None:
        super().__init__()
        self.config = config
        self.text = TextEncoder(config.token_counts)
        self.image = Classifier(config.backbone, config.input_size, HIDDEN_SIZE, weights)

    def encode_labels(self, labels: Tensor) -> Tensor:
        """Map N×A binary labels to N×768 features. NaN counts as absent."""
        return self.text(labels)

    def encode_images(self, images: Tensor) -> Tensor:
        """Map images of any size, in [−1, 1], to N×768 features."""
        return self.image(images)


class TextEncoder(nn.Module):
    """A small BERT that reads "[CLS] the names that are present [SEP]", or "[CLS] empty [SEP]".

    There is an embedding for [CLS], each token of each name, "empty" and [SEP]. Every one is
    in the sequence, and attention weights it by its label. For labels of 0 and 1 that equals
    leaving words out; between them, the feature moves smoothly.
    """

    def __init__(self, token_counts: Sequence[int]) -> None:
        super().__init__()
        length = sum(token_counts) + 3
        if min(token_counts, default=0) < 1 or length > MAX_POSITIONS:
            raise FornoError(
                f"The retrieval model reads yes/no attributes whose names have 1 to "
                f"{MAX_POSITIONS - 3} word pieces in all, not {sum(token_counts)}."
            )
        self.token_labels = [i for i, count in enumerate(token_counts) for _ in range(count)]
        self.word_embeddings = nn.Parameter(0.02 * torch.randn(length, HIDDEN_SIZE))
        self.position_embeddings = nn.Parameter(0.02 * torch.randn(length, HIDDEN_SIZE))
        self.norm = nn.LayerNorm(HIDDEN_SIZE, EPSILON)
        self.layers = nn.ModuleList(_TransformerLayer() for _ in range(LAYER_COUNT))

    def forward(self, labels: Tensor) -> Tensor:
        labels = labels.nan_to_num().clamp(0, 1).to(self.word_embeddings.dtype)
        always, empty = torch.ones_like(labels[:, :1]), 1 - labels.amax(1, keepdim=True)
        weights = torch.cat([always, labels[:, self.token_labels], empty, always], 1)
        indices = weights.cumsum(1) - weights
        steps = torch.arange(len(self.position_embeddings), device=labels.device)
        positions = (1 - (indices[..., None] - steps).abs()).relu() @ self.position_embeddings
        x = F.dropout(self.norm(self.word_embeddings + positions), DROPOUT, self.training)
        bias = weights.clamp(min=1e-30).log()[:, None, None]
        for layer in self.layers:
            x = layer(x[:, :1] if layer is self.layers[-1] else x, x, bias)  # only [CLS] is read
        return x[:, 0].float()


class _TransformerLayer(nn.Module):
    """BERT's layer. PyTorch's own takes no fractional mask on its inference path."""

    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.attention_output = (
            _make_linear(HIDDEN_SIZE, HIDDEN_SIZE) for _ in range(4)
        )
        self.mlp_input = _make_linear(HIDDEN_SIZE, 4 * HIDDEN_SIZE)
        self.mlp_output = _make_linear(4 * HIDDEN_SIZE, HIDDEN_SIZE)
        self.norm1, self.norm2 = (nn.LayerNorm(HIDDEN_SIZE, EPSILON) for _ in range(2))
        self.drop = nn.Dropout(DROPOUT)

    def forward(self, x: Tensor, context: Tensor, bias: Tensor) -> Tensor:
        parts = (self.query(x), self.key(context), self.value(context))
        q, k, v = (part.unflatten(2, (HEAD_COUNT, -1)).transpose(1, 2) for part in parts)
        dropout = DROPOUT * self.training
        attended = F.scaled_dot_product_attention(q, k, v, bias.to(q.dtype), dropout)
        x = self.norm1(x + self.drop(self.attention_output(attended.transpose(1, 2).flatten(2))))
        return self.norm2(x + self.drop(self.mlp_output(F.gelu(self.mlp_input(x)))))


def _make_linear(in_features: int, out_features: int) -> nn.Linear:
    layer = nn.Linear(in_features, out_features)
    nn.init.normal_(layer.weight, std=0.02)
    nn.init.zeros_(layer.bias)
    return layer
