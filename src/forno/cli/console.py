"""Progress output for commands."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from forno.progress import Progress

LOG_DELAY_SECONDS, LOG_INTERVAL_SECONDS = 2, 30


def is_main_process() -> bool:
    """Return False on the ranks other than 0 under torchrun, which print nothing."""
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Yield a callback that updates a bar on standard error, or logs lines if that is no TTY."""
    from rich import console, progress

    terminal = console.Console(stderr=True)
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False), progress.BarColumn(),
        progress.TaskProgressColumn(), progress.TimeRemainingColumn(), "left",
        console=terminal, transient=True, refresh_per_second=2,
        disable=not (terminal.is_terminal and is_main_process()),
    ) as bar:  # fmt: skip
        task_id = bar.add_task("Starting", total=1)
        task, next_log_time = bar.tasks[0], time.monotonic() + LOG_DELAY_SECONDS

        def report_progress(description: str, fraction: float) -> None:
            nonlocal next_log_time
            if fraction < task.completed:  # a new stage, so discard the speed estimate
                bar.reset(task_id)
            bar.update(task_id, description=description, completed=fraction)
            if not terminal.is_terminal and time.monotonic() > next_log_time:
                next_log_time = time.monotonic() + LOG_INTERVAL_SECONDS
                seconds = task.time_remaining
                suffix = "" if seconds is None else f", {timedelta(seconds=seconds)} left"
                print(f"{description}: {fraction:.0%}{suffix}", file=sys.stderr)

        yield report_progress
