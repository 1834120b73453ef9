"""Minimize a single loss in the training loop, for the auxiliary networks."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor, nn

from forno.errors import FornoError
from forno.progress import Progress
from forno.training.budget import Budget
from forno.training.checkpoint import Checkpointer, collect_tensors
from forno.training.loop import Trainer, TrainingState
from forno.training.optimizers import Optimizers, set_learning_rates

INFERENCE_COST = 0.5  # per image, relative to a training step
MAX_SCORING_FRACTION = 1 / 3  # of a time budget
CLOSING_STEPS = 2  # the last step, and about as long again to write and reload the network
MIN_BATCH_SIZE = 8  # batch norms and contrastive losses need several images


def limit_batch_size(batch_size: int, budget: Budget) -> int:
    """Return `batch_size`, reduced if a single step would exceed the images of `budget`."""
    return math.ceil(min(batch_size, max(MIN_BATCH_SIZE, budget.images)))


@dataclass
class SupervisedTrainer(Trainer):
    """Minimizes `compute_loss(step, used fraction of the budget)`.

    With a `checkpointer`, it saves and resumes as a run's pretraining stage. It reserves the time
    to score `scored_count` images afterwards, at the measured speed of a step.
    """

    task: str
    compute_loss: Callable[[int, float], Tensor]
    network: nn.Module
    optimizers: Optimizers
    batch_size: int
    checkpointer: Checkpointer | None = None
    scored_count: int = 0
    min_step_count = 1

    def __post_init__(self) -> None:
        super().__init__(self.network, self.optimizers, self.batch_size)
        self.is_resumable = self.checkpointer is not None

    def train(self, budget: Budget, progress: Progress) -> int:
        """Train until `budget` ends, and return the number of images seen."""
        if self.checkpointer and (
            state := self.checkpointer.restore("pretraining", self.network, self.optimizers)
        ):
            self.state = TrainingState(state["step"], state["step"] * self.batch_size)
            budget = budget.skip_fraction(state["fraction"])
        self.run_steps(budget, progress)
        return self.state.images

    def train_step(self, fraction: float, budget: Budget) -> Mapping[str, Tensor]:
        set_learning_rates(self.optimizers, self.state.step + 1, 1.25 * (1 - fraction))
        loss = self.compute_loss(self.state.step, fraction)
        loss.backward()
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return {"loss": loss.detach()}

    def save(self, losses: Mapping[str, float], budget: Budget) -> None:
        if self.checkpointer:
            state = {"step": self.state.step, "fraction": self.get_used_fraction(budget)}
            tensors = collect_tensors(self.network, self.optimizers)
            self.checkpointer.save("pretraining", state, tensors)

    def recover(self, failure_count: int) -> None:
        raise FornoError(f"{self.task} failed: the loss is not finite.")

    def estimate_closing_seconds(self, budget: Budget) -> float:
        scoring_seconds = INFERENCE_COST * self.step_seconds * self.scored_count / self.batch_size
        scoring_seconds = min(scoring_seconds, MAX_SCORING_FRACTION * budget.seconds)
        return scoring_seconds + CLOSING_STEPS * self.step_seconds
