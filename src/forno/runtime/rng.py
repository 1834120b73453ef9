"""Random number generators that depend only on an integer key."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from forno.errors import FornoError


def derive_seed(*key: int) -> int:
    """Return a 32-bit seed that is statistically independent of that of any other `key`."""
    if min(key) < 0:
        raise FornoError(f"seed must not be negative, got {min(key)}.")
    return int(np.random.SeedSequence([len(key), *key]).generate_state(1)[0])


class StepRNG:
    """The random numbers of one training step. They depend only on `key`, so runs resume exactly.

    Each of `shard_count` shards samples for the whole batch and keeps its own rows, so the values
    of a sample do not depend on the sharding.
    """

    def __init__(
        self, device: torch.device, *key: int, shard_index: int = 0, shard_count: int = 1
    ) -> None:
        self.device, self.shard_index, self.shard_count = device, shard_index, shard_count
        self.generator = torch.Generator(device).manual_seed(derive_seed(*key))

    def select_shard(self, batch: torch.Tensor) -> torch.Tensor:
        """Return this shard's rows of a whole batch."""
        return batch[self.shard_index :: self.shard_count]

    def uniform(self, low: float, high: float, *shape: int) -> torch.Tensor:
        return self.select_shard(self._empty(shape).uniform_(low, high, generator=self.generator))

    def normal(self, *shape: int) -> torch.Tensor:
        return self.select_shard(self._empty(shape).normal_(generator=self.generator))

    def bernoulli(self, probability: float, *shape: int) -> torch.Tensor:
        return self.uniform(0, 1, *shape) < probability

    def integers(self, low: int, high: int, *shape: int) -> torch.Tensor:
        """Sample uniformly from [low, high)."""
        batch = self._empty(shape, torch.long)
        return self.select_shard(batch.random_(low, high, generator=self.generator))

    def _empty(self, shape: tuple[int, ...], dtype: torch.dtype | None = None) -> torch.Tensor:
        return torch.empty(shape[0] * self.shard_count, *shape[1:], dtype=dtype, device=self.device)


@contextmanager
def fork_seeded_rng(*key: int) -> Iterator[None]:
    """Seed weight initialization and dropout from `key`, then restore the global RNG state."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(derive_seed(*key))
        yield
