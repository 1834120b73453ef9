"""Worker threads for slow calls, which would otherwise block the event loop."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, Literal, TypeVar

from fastapi import HTTPException
from pydantic import BaseModel

from forno.errors import FornoError
from forno.progress import Progress

T = TypeVar("T")
STOP_TIMEOUT_SECONDS = 10

logger = logging.getLogger("forno")


class BoundedExecutor:
    """Runs calls in order on one thread, because PyTorch keeps workers and buffers per thread."""

    def __init__(self, max_pending: int) -> None:
        self._executor, self._free_slots = ThreadPoolExecutor(1), max_pending

    async def run(self, function: Callable[[], T]) -> T:
        if not self._free_slots:
            raise HTTPException(429, "The studio's queue is full. Try again shortly.")
        self._free_slots -= 1
        try:
            return await asyncio.wrap_future(self._executor.submit(function))
        finally:
            self._free_slots += 1


class JobStatus(BaseModel):
    state: Literal["idle", "running", "done", "failed"]
    task: str = ""
    done: float = 0
    error: str | None = None


class Job(Generic[T]):
    """A background task that runs once, or again after a failure.

    `function` must not import modules: an import holds the GIL, which would delay images.
    """

    def __init__(self, function: Callable[[Progress], T]) -> None:
        self.status = JobStatus(state="idle")
        self.result: T | None = None
        self._function, self._is_stopped = function, False
        self._future: Future[JobStatus] = Future()
        self._thread: threading.Thread | None = None

    def start(self) -> JobStatus:
        """Call this only from the event loop, whose single thread prevents a double start."""
        if self.status.state in ("idle", "failed"):
            self.status, self._future = JobStatus(state="running", task="Starting"), Future()
            # A daemon thread, so that a stalled download cannot keep the process alive.
            self._thread = threading.Thread(target=self._run, args=[self._future], daemon=True)
            self._thread.start()
        return self.status

    async def wait_for_result(self) -> T:
        """Start the job if necessary and return its result, or raise its error as status 503."""
        self.start()
        status = await asyncio.shield(asyncio.wrap_future(self._future))
        if self.result is None:
            raise HTTPException(503, status.error)
        return self.result

    async def stop(self) -> None:
        """Cancel the job at its next progress report."""
        self._is_stopped = True
        if self._thread:
            await asyncio.to_thread(self._thread.join, STOP_TIMEOUT_SECONDS)

    def _report_progress(self, task: str, fraction: float) -> None:
        if self._is_stopped:
            raise FornoError("The job was cancelled.")
        self.status = JobStatus(state="running", task=task, done=fraction)

    def _run(self, future: Future[JobStatus]) -> None:
        try:
            self.result = self._function(self._report_progress)
            status = JobStatus(state="done", done=1)
        except Exception as error:  # every failure must reach the client
            if not isinstance(error, FornoError | OSError):
                logger.exception("A background job failed: %r", error)
            status = JobStatus(state="failed", error=str(error) or repr(error))
        self.status = status
        future.set_result(status)
