"""The time or image count at which training ends."""

import math
import time
from dataclasses import dataclass, field, replace

from forno.errors import FornoError
from forno.progress import Progress

CLOSING_SECONDS = 1.5  # reserved at the end of a time budget, in addition to measured costs
TIMEOUT_MESSAGE = "The time ran out before training began. Increase --minutes."


@dataclass(frozen=True)
class Budget:
    """Ends `seconds` after the monotonic `start_time`, or at a total count of `images`."""

    seconds: float = math.inf
    images: float = math.inf
    start_time: float = field(default_factory=lambda: time.monotonic())

    @classmethod
    def from_options(
        cls, minutes: float | None, kimg: float | None, default_minutes: float, elapsed: float = 0
    ) -> "Budget":
        """Validate a user's options. The `elapsed` seconds count towards a time budget."""
        if minutes is not None and kimg is not None:
            raise FornoError("Give --minutes or --kimg, not both.")
        value = next(value for value in (kimg, minutes, default_minutes) if value is not None)
        if not 0 < value < math.inf:
            raise FornoError(f"--minutes and --kimg must be above zero, not {value:g}.")
        return cls(seconds=60 * value - elapsed) if kimg is None else cls(images=1000 * kimg)

    @property
    def remaining_seconds(self) -> float:
        return self.start_time + self.seconds - time.monotonic()

    def get_used_fraction(self, image_count: int) -> float:
        """Return the fraction of the budget that is used after `image_count` images, up to 1."""
        time_fraction = (time.monotonic() - self.start_time) / max(self.seconds, 1e-9)
        return min(1, max(time_fraction, image_count / self.images))

    def take_fraction(self, fraction: float) -> "Budget":
        """Return a `fraction` of the remaining time or of the images, starting now."""
        return Budget(fraction * self.remaining_seconds, fraction * self.images)

    def reserve(self, seconds: float) -> "Budget":
        """Return a budget that ends `seconds` earlier."""
        return replace(self, seconds=self.seconds - seconds)

    def skip_fraction(self, fraction: float) -> "Budget":
        """Return this budget with a `fraction` of its time already used."""
        elapsed = fraction * self.seconds if self.seconds < math.inf else 0
        return replace(self, start_time=self.start_time - elapsed)

    def limit_images(self, images: float) -> "Budget":
        return replace(self, images=min(images, self.images))

    def enforce(self, progress: Progress) -> Progress:
        """Wrap the `progress` callback of a loading stage so that it raises at the deadline."""

        def report_progress(task: str, fraction: float) -> None:
            if self.remaining_seconds <= 0:
                raise FornoError(TIMEOUT_MESSAGE)
            progress(task, fraction)

        return report_progress
