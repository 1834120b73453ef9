"""The training loop of both GANs and auxiliary networks."""

import logging
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from forno.progress import Progress
from forno.runtime.distributed import DistributedContext
from forno.storage.weights import all_finite
from forno.training.budget import Budget
from forno.training.checkpoint import collect_tensors
from forno.training.optimizers import Optimizers

SAVE_INTERVAL_SECONDS = 50

logger = logging.getLogger("forno")


@dataclass
class TrainingState:
    step: int = 0
    images: int = 0
    seconds: float = 0
    retries: int = 0  # part of the RNG key, so that a retry samples other batches


class Trainer:
    """Steps until a budget ends, and saves at intervals. A subclass defines the step and save."""

    task: str  # the text for the progress callback, formatted with `kimg`
    min_step_count = 0  # taken even if the budget has ended
    is_resumable = True  # if so, SIGINT and SIGTERM take effect after a save
    distributed = DistributedContext()

    def __init__(self, network: nn.Module, optimizers: Optimizers, batch_size: int) -> None:
        self.network, self.optimizers, self.batch_size = network, optimizers, batch_size
        self.state = TrainingState()
        self.step_seconds = self._last_step_seconds = 0.0

    def train_step(self, fraction: float, budget: Budget) -> Mapping[str, Tensor]:
        """Update the network and return the losses. A `fraction` of the `budget` is used."""
        raise NotImplementedError

    def save(self, losses: Mapping[str, float], budget: Budget) -> None:
        """Write the state, which is finite. `losses` are the means since the last save."""
        raise NotImplementedError

    def recover(self, failure_count: int) -> None:
        """Roll back or raise, after `failure_count` consecutive non-finite intervals."""
        raise NotImplementedError

    def estimate_closing_seconds(self, budget: Budget) -> float:
        """Return the time to reserve for one more step and all that follows the last one."""
        raise NotImplementedError

    def get_used_fraction(self, budget: Budget) -> float:
        usable = budget.reserve(self.estimate_closing_seconds(budget))
        return usable.get_used_fraction(self.state.images)

    def run_steps(self, budget: Budget, progress: Progress) -> None:
        failure_count = 0
        with defer_signals(self.is_resumable) as signals:
            while not self._sync_stop_state(budget, signals)[1]:
                losses = self._train_until_checkpoint(budget, progress, signals)
                if self.distributed.broadcast_result(partial(self._is_finite, losses)):
                    failure_count = 0
                    if self.distributed.is_main_process:
                        self.save(losses, budget)
                else:
                    failure_count += 1
                    self.recover(failure_count)

    def _train_until_checkpoint(
        self, budget: Budget, progress: Progress, signals: list[int]
    ) -> dict[str, float]:
        state, start_time, history = self.state, time.monotonic(), defaultdict(list)
        fraction, should_stop = self._sync_stop_state(budget, signals)[0], False
        while not should_stop:
            step_start_time = time.monotonic()
            for name, loss in self.train_step(fraction, budget).items():
                history[name].append(loss)
            # The estimate is the shorter of the last two steps, as a first step may compile.
            duration = time.monotonic() - step_start_time
            self.step_seconds = min(duration, self._last_step_seconds)
            self._last_step_seconds = duration
            state.step += 1
            state.images += self.batch_size
            progress(self.task.format(kimg=state.images / 1000), self.get_used_fraction(budget))
            elapsed_seconds = time.monotonic() - start_time
            is_save_due = elapsed_seconds > SAVE_INTERVAL_SECONDS
            fraction, should_stop = self._sync_stop_state(budget, signals, is_save_due)
        state.seconds += elapsed_seconds
        return {name: float(torch.stack(values).mean()) for name, values in history.items()}

    def _sync_stop_state(
        self, budget: Budget, signals: list[int], is_save_due: bool = False
    ) -> tuple[float, bool]:
        """Return the used fraction of `budget` and whether to stop, equal on every rank."""
        local = (self.get_used_fraction(budget), max(signals, default=0), is_save_due)
        fraction, signal_number, is_due_anywhere = self.distributed.all_reduce_max(*local)
        if signal_number:
            signals.append(int(signal_number))
        is_finished = fraction == 1 and self.state.step >= self.min_step_count
        return fraction, bool(is_finished or signal_number or is_due_anywhere)

    def _is_finite(self, losses: Mapping[str, float]) -> bool:
        tensors = collect_tensors(self.network, self.optimizers)
        return all_finite([torch.tensor(list(losses.values())), *tensors.values()])


@contextmanager
def defer_signals(is_enabled: bool) -> Iterator[list[int]]:
    """Record SIGINT and SIGTERM during the block, and raise the first one after it."""
    received: list[int] = []
    is_enabled &= threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_enabled else ()
    handlers = {n: signal.signal(n, lambda number, _: received.append(number)) for n in numbers}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        logger.warning("Stopped and saved. Run the same command to resume.")
        signal.raise_signal(received[0])
