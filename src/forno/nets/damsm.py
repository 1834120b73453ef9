"""AttnGAN's text encoder and the image side of its similarity model, DAMSM (Xu et al., 2018)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

EMBEDDING_DIM, HIDDEN_SIZE, DROPOUT = 300, 256, 0.5
MAX_WORDS = 5  # in training


class TextFeatures(NamedTuple):
    sentence: Tensor  # N×HIDDEN_SIZE
    words: Tensor  # N×T×HIDDEN_SIZE
    word_weights: Tensor  # N×T: how much each word counts, from 0 for padding to 1

    @property
    def attention_bias(self) -> Tensor:
        """Add this before a softmax over the words."""
        return self.word_weights.log()


class WordEncoder(nn.Module):
    """A bidirectional LSTM over a token for each present attribute, or one for "none".

    A token updates the state in proportion to its weight. For weights of 0 and 1 that equals
    omitting tokens; between them, the features are continuous.
    """

    def __init__(self, label_count: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(label_count + 1, EMBEDDING_DIM)
        nn.init.uniform_(self.tokens.weight, -0.1, 0.1)
        self.forward_cell = nn.LSTMCell(EMBEDDING_DIM, HIDDEN_SIZE // 2)
        self.backward_cell = nn.LSTMCell(EMBEDDING_DIM, HIDDEN_SIZE // 2)

    def forward(self, labels: Tensor, max_words: int | None = None) -> TextFeatures:
        """Encode N×A `labels`, of which at most `max_words` in a row are above zero."""
        weights = torch.cat([labels, 1 - labels.amax(1, keepdim=True)], 1)
        length = min(max_words or weights.shape[1], weights.shape[1])
        tokens = weights.topk(length).indices.sort().values
        weights = weights.gather(1, tokens)
        x = F.dropout(self.tokens(tokens), DROPOUT, self.training)
        forward_states = _run_lstm(self.forward_cell, x, weights)
        backward_states = _run_lstm(self.backward_cell, x.flip(1), weights.flip(1))
        sentence = torch.cat([forward_states[:, -1], backward_states[:, -1]], 1)
        words = torch.cat([forward_states, backward_states.flip(1)], 2)
        return TextFeatures(sentence, words, weights)


def _run_lstm(cell: nn.LSTMCell, tokens: Tensor, weights: Tensor) -> Tensor:
    hidden = cell_state = tokens.new_zeros(len(tokens), cell.hidden_size)
    outputs = []
    for token, weight in zip(tokens.unbind(1), weights[..., None].unbind(1), strict=True):
        new_hidden, new_cell_state = cell(token, (hidden, cell_state))
        hidden, cell_state = (
            hidden.lerp(new_hidden, weight),
            cell_state.lerp(new_cell_state, weight),
        )
        outputs.append(hidden)
    return torch.stack(outputs, 1)


class RegionEncoder(nn.Module):
    """Maps a backbone's last two feature maps to global (N×D) and regional (N×R×D) features."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.regions = nn.Linear(channels[0], HIDDEN_SIZE, bias=False)
        self.global_projection = nn.Linear(channels[1], HIDDEN_SIZE)
        for layer in (self.regions, self.global_projection):
            nn.init.uniform_(layer.weight, -0.1, 0.1)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        fine, coarse = (x.to(self.global_projection.weight.dtype) for x in maps)
        return self.global_projection(coarse.mean((2, 3))), self.regions(fine.flatten(2).mT)
