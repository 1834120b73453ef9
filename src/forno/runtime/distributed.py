"""Communication between the ranks that `torchrun` starts. Without it, `world_size` is 1."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from forno.errors import FornoError
from forno.progress import Progress

HEARTBEAT_SECONDS = 60

T = TypeVar("T")


@dataclass(frozen=True)
class DistributedContext:
    """Only rank 0 accesses the run directory, so nodes need no shared file system."""

    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def broadcast_result(self, compute: Callable[[], T]) -> T:
        """Call `compute` on rank 0, and return its result on every rank."""
        result: list[Any] = [compute() if self.is_main_process else None]
        if self.world_size > 1:
            with _wrap_communication_errors():
                distributed.broadcast_object_list(result, device=torch.device("cpu"))
        return result[0]

    def run_on_main_process(self, task: Callable[[Progress], None], progress: Progress) -> None:
        """Call `task` on rank 0 while the others wait. Its progress resets their timeout."""
        last_heartbeat_time = time.monotonic()

        def report_progress(description: str, fraction: float) -> None:
            nonlocal last_heartbeat_time
            if time.monotonic() - last_heartbeat_time > HEARTBEAT_SECONDS:
                self.broadcast_result(lambda: False)
                last_heartbeat_time = time.monotonic()
            progress(description, fraction)

        if self.is_main_process:
            task(report_progress)
        while not self.broadcast_result(lambda: True):
            pass

    def all_reduce_max(self, *values: float) -> Sequence[float]:
        """Return each value's maximum over the ranks, without synchronizing a GPU."""
        if self.world_size == 1:
            return values
        buffer = torch.tensor(values, dtype=torch.float64)
        with _wrap_communication_errors():
            distributed.all_reduce(buffer, distributed.ReduceOp.MAX)
        return buffer.tolist()

    def all_reduce_sum(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor with its sum over the ranks, in one all-reduce."""
        if self.world_size == 1:
            return
        buffer = torch.cat([tensor.flatten() for tensor in tensors])
        with _wrap_communication_errors():
            distributed.all_reduce(buffer)
        for tensor, total in zip(tensors, buffer.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(total.view(tensor.shape))


@contextmanager
def init_distributed(device: str) -> Iterator[DistributedContext]:
    """Initialize the process group, and select the GPU of this rank."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DistributedContext()
        return
    use_cuda = device in ("auto", "cuda") and torch.cuda.is_available()
    if use_cuda:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    elif device != "cpu" and (device != "auto" or torch.backends.mps.is_available()):
        raise FornoError(f"Under torchrun, --device must be cuda or cpu, got {device!r}.")
    distributed.init_process_group("cpu:gloo,cuda:nccl" if use_cuda else "gloo")
    try:
        yield DistributedContext(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


@contextmanager
def _wrap_communication_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # Log while signals are deferred: torchrun's SIGTERM may arrive before the error prints.
        logging.getLogger("forno").error(
            "Another rank has stopped. The last checkpoint is intact: run the command again, "
            "on any number of ranks, to resume."
        )
        raise FornoError("Communication with another rank failed.") from error
