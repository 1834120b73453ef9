"""Noise and color mixing, from which every texture is made. Colors are sRGB, 0 to 1."""

from collections.abc import Sequence
from functools import cache
from typing import TypeVar

import numpy as np

T = TypeVar("T")

SIZE = 256  # of every texture, in texels
Y, X = (np.mgrid[:SIZE, :SIZE].astype(np.float32) + 0.5) * (2 / SIZE) - 1  # in [-1, 1]


@cache
def _make_noise_field(width: float, height: float) -> np.ndarray:
    white = np.random.default_rng([int(width * 10), int(height * 10)]).normal(size=(SIZE, SIZE))
    fx, fy = np.fft.rfftfreq(SIZE) * width, np.fft.fftfreq(SIZE)[:, None] * height
    field = np.fft.irfft2(np.fft.rfft2(white) / (1 + 9 * (fx**2 + fy**2)) ** 1.7)
    return np.tile((field - field.mean()) / field.std(), (2, 2)).astype(np.float32)


def sample_noise(rng: np.random.Generator, width: float, height: float | None = None) -> np.ndarray:
    """Return seamless noise of unit variance, with features about `width` by `height` texels.

    It is a random crop of a cached field, so it needs no computation.
    """
    top, left = rng.integers(SIZE, size=2)
    return _make_noise_field(width, height or width)[top : top + SIZE, left : left + SIZE]


def ramp(value: np.ndarray, width: float) -> np.ndarray:
    """Go from 0 to 1 as `value` crosses zero, over `width`."""
    return np.clip(value / width + 0.5, 0, 1)


def mix(background: np.ndarray, foreground: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    return background + (foreground - background) * alpha.astype(np.float32, copy=False)[..., None]


def sample_color(rng: np.random.Generator, choices: str, jitter: float = 0.05) -> np.ndarray:
    """Choose one of the space-separated hex colors, and jitter it."""
    base = np.array(list(bytes.fromhex(choose(rng, choices.split())))) / 255
    varied = base * (1 + jitter * rng.normal() + jitter / 3 * rng.normal(size=3))
    return varied.clip(0.02, 0.97).astype(np.float32)


def sample_hue(rng: np.random.Generator) -> np.ndarray:
    """Sample any hue, more often muted than vivid."""
    tint = 1 - rng.random() * rng.random(3) ** 0.7
    return (rng.uniform(0.15, 0.95) * tint / tint.max()).astype(np.float32)


def choose(rng: np.random.Generator, choices: Sequence[T]) -> T:
    return choices[int(rng.integers(len(choices)))]


def linearize(srgb: np.ndarray) -> np.ndarray:
    return np.clip(srgb, 0, 1).astype(np.float32, copy=False) ** 2.2
