"""The interface of image sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from forno.render.camera import View


@dataclass(frozen=True)
class SampleMetadata:
    """One image's row of metadata. `labels` follows the source's `toppings`."""

    model: str
    held_out: bool
    view: View
    labels: Sequence[float] = ()


class Source(Protocol):
    """Its methods are pure functions of their arguments, which makes a render resumable."""

    toppings: Sequence[str]
    required_packages: Sequence[str]  # the optional packages that `render_image` imports

    def compute_fingerprint(self) -> Any:
        """Return a JSON value that changes whenever the images would."""

    def sample_metadata(self, seed: int, index: int) -> SampleMetadata: ...

    def render_image(self, seed: int, index: int, size: int) -> np.ndarray: ...


def make_rng(seed: int, index: int, purpose: str) -> np.random.Generator:
    """Return an independent generator for each `seed`, `index` and `purpose`."""
    key = index, int.from_bytes(purpose.encode())
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def is_held_out(model: int, model_count: int = 0) -> bool:
    """Hold out every tenth model, or the last if there are only two to nine."""
    return model % 10 == 9 or (1 < model_count < 10 and model == model_count - 1)
