"""The progress callback of long-running functions."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with a description of the task and its completed fraction, from 0 to 1."""


def ignore_progress(task: str, fraction: float) -> None:
    """The default callback."""
