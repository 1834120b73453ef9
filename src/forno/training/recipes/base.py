"""The interface between a GAN objective and its trainer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from forno.models.gan import StoredClassifier
from forno.nets.generator import Generator
from forno.nets.stacked import StackedGenerator
from forno.progress import Progress
from forno.runtime.device import CPU
from forno.runtime.rng import StepRNG
from forno.training.budget import Budget
from forno.training.checkpoint import Checkpointer
from forno.training.config import RunConfig
from forno.training.optimizers import Optimizers, get_parameters
from forno.training.sampler import Batch, TrainingSampler

PRETRAINING_FRACTION = 0.15  # of a budget, for a network that is frozen afterwards
EMA_RAMP_UP = 0.05  # the longest half-life per step so far: the EMA then has no initial weights
MISMATCH_ATTEMPTS = 8  # a fixed count avoids synchronizing with the device

MicroBatches = Sequence[tuple[Batch, StepRNG]]


class Update(NamedTuple):
    """The `optimizers` whose gradients are ready, and the `losses` to log."""

    optimizers: Optimizers
    losses: Mapping[str, Tensor]


class Recipe(nn.Module):
    """Networks and optimizers. Their state and the step count are the whole state of a run."""

    generator_ema: Generator | StackedGenerator  # what the model file holds
    optimizers: Optimizers

    def __init__(self, config: RunConfig, sampler: TrainingSampler) -> None:
        super().__init__()
        self.config, self.sampler = config, sampler
        self.preset, self.runtime = config.preset, config.runtime
        self.is_binary = sampler.is_binary.to(self.runtime.device)
        self.categories = [self.runtime.to_device(columns) for columns in sampler.categories]

    def initialize(self, budget: Budget, progress: Progress, checkpointer: Checkpointer) -> None:
        """Prepare a new run for its first step. `checkpointer` saves any pretraining."""

    def update_schedules(self, step: int, fraction: float) -> None:
        """Set learning rates and loss weights, given the used `fraction` of the budget."""

    def compute_gradients(self, batch: Batch, rng: StepRNG, step: int) -> Iterator[Update]:
        """Accumulate the gradients of one micro-batch, and yield before each optimizer step."""
        raise NotImplementedError

    def on_step_end(self, step: int, losses: dict[str, Tensor]) -> None:
        """Update the EMA and any adaptive state. Entries added to `losses` are logged."""
        raise NotImplementedError

    def generate_with_ema(self, batch: Batch, rng: StepRNG) -> Tensor:
        """Return images of `generator_ema` with the labels and the resolution of `batch`."""
        raise NotImplementedError

    def export_classifier(self) -> StoredClassifier | None:
        """Return the classifier of the generator's attribute loss, for the model file."""
        return None

    def sample_batch(self, count: int, rng: StepRNG) -> Batch:
        oversample = self.preset.oversample_rare_labels
        return self.sampler.sample(count, rng, self.runtime, oversample=oversample)

    def sample_micro_batches(self, *key: int) -> MicroBatches:
        """Return this rank's shards of the batch that `key` determines, with their device RNGs."""
        config, micro_batches = self.config, []
        shard_count = config.shard_count
        for index in range(config.distributed.rank, shard_count, config.distributed.world_size):
            host_rng, device_rng = (
                StepRNG(d, config.seed, *key, stream, shard_index=index, shard_count=shard_count)
                for stream, d in enumerate((CPU, self.runtime.device))
            )
            batch = self.sample_batch(config.batch_size // shard_count, host_rng)
            micro_batches.append((batch, device_rng))
        return micro_batches

    def sample_mismatched(self, batch: Batch, rng: StepRNG, step: int) -> tuple[Tensor, Tensor]:
        """Return a real image for each row, and whether its labels are known to differ."""
        shard = {"shard_index": rng.shard_index, "shard_count": rng.shard_count}
        host_rng = StepRNG(CPU, self.config.seed, step, MISMATCH_ATTEMPTS, **shard)
        images, differs = batch.images, batch.labels.new_zeros(len(batch.labels), dtype=torch.bool)
        for _ in range(MISMATCH_ATTEMPTS):
            other = self.sampler.sample(len(images), host_rng, self.runtime)
            images = torch.where(differs[:, None, None, None], images, other.images)
            differs = differs | ((other.labels - batch.labels).abs() > 0).any(1)
        return images, differs

    def train_step(self, shards: MicroBatches, step: int, fraction: float) -> dict[str, Tensor]:
        """Step with the mean gradients over `shards` and ranks, and return the losses."""
        self.update_schedules(step, fraction)
        losses: dict[str, Tensor] = {}
        distributed = self.config.distributed
        for updates in zip(*(self.compute_gradients(*s, step) for s in shards), strict=True):
            optimizers, names = updates[0]
            sums = torch.stack([torch.stack([*u.losses.values()]).detach() for u in updates]).sum(0)
            tensors = [sums, *(p.grad for p in get_parameters(*optimizers) if p.grad is not None)]
            if (shard_count := len(shards) * distributed.world_size) > 1:
                distributed.all_reduce_sum(tensors)
                torch._foreach_div_(tensors, shard_count)
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            losses |= dict(zip(names, sums, strict=True))
        self.on_step_end(step, losses)
        return losses


@torch.no_grad()
def update_ema(ema: Iterable[Tensor], current: Iterable[Tensor], half_life_steps: float) -> None:
    """Update an exponential moving average in place. A half-life of 0 copies `current`."""
    weight = 1 - 0.5 ** (1 / half_life_steps) if half_life_steps else 1.0
    torch._foreach_lerp_(list(ema), list(current), weight)


def backpropagate(loss: Tensor, optimizer: torch.optim.Optimizer, **logged: Tensor) -> Update:
    """Compute the gradients of `loss` for the parameters of `optimizer` only."""
    loss.backward(inputs=get_parameters(optimizer))
    return Update([optimizer], logged)
