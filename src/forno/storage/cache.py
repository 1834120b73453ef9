"""A disk cache for extracted features."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from forno.storage.atomic import atomic_write


def get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "forno" / "features"


def load_or_compute(digest: str | None, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Return `compute()`, cached under `digest`, a hash of its inputs. None disables the cache."""
    if digest is None:
        return compute()
    path = get_cache_directory() / f"{digest[:32]}.npy"
    with suppress(EOFError, OSError, ValueError):
        return np.load(path, allow_pickle=False)
    features = compute()
    with suppress(OSError), atomic_write(path) as partial:  # a full disk is not an error
        np.save(partial, features)
    return features
