"""Distances between two sets of images, computed from their N×D features."""

from collections.abc import Callable, Iterator

import numpy as np

from forno.errors import FornoError

_BLOCK_ROWS = 512  # pairwise matrices are computed in blocks, so memory stays linear in N


def frechet_distance(a: np.ndarray, b: np.ndarray) -> float:
    """Return the squared Fréchet distance between Gaussians fitted to both sets (Heusel 2017)."""
    return make_frechet_distance(a)(b)


def make_frechet_distance(reference: np.ndarray) -> Callable[[np.ndarray], float]:
    """Return `frechet_distance` to `reference`, whose Gaussian is fitted only once.

    With covariances RᵀR and SᵀS, the trace of the root of their product is the sum of the
    singular values of RSᵀ. No matrix root is taken, so singular covariances and N < D are exact.
    """

    def fit_gaussian(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, _ = _validate_features(features, reference[:2], min_count=2)
        return x.mean(0), np.linalg.qr(x - x.mean(0), mode="r") / np.sqrt(len(x) - 1)

    reference_mean, r = fit_gaussian(reference)

    def compute_distance(features: np.ndarray) -> float:
        mean, s = fit_gaussian(features)
        cross_trace = np.linalg.svd(r @ s.T, compute_uv=False).sum()
        total = np.square(reference_mean - mean).sum() + (r * r).sum() + (s * s).sum()
        return max(0.0, float(total - 2 * cross_trace))

    return compute_distance


def kernel_distance(a: np.ndarray, b: np.ndarray) -> float:
    """Return the unbiased squared MMD under a cubic kernel, as in KID (Bińkowski 2018).

    It uses every pair, which is the limit of averaging over random subsets. It can be negative.
    """
    a, b = _validate_features(a, b, min_count=2)

    def sum_kernel(x: np.ndarray, y: np.ndarray) -> float:
        linear = (rows @ y.T / x.shape[1] + 1 for rows in _split_rows(x))
        return sum((k * k * k).sum() for k in linear)  # many times faster than a power

    def average_off_diagonal(x: np.ndarray) -> float:
        return (sum_kernel(x, x) - (((x * x).mean(1) + 1) ** 3).sum()) / (len(x) * (len(x) - 1))

    cross_mean = sum_kernel(a, b) / (len(a) * len(b))
    return float(average_off_diagonal(a) + average_off_diagonal(b) - 2 * cross_mean)


def precision_recall(real: np.ndarray, fake: np.ndarray, k: int = 3) -> tuple[float, float]:
    """Return the fraction of each set that lies on the other's manifold (Kynkäänniemi 2019).

    A set's manifold is the union of the balls that reach each point's k-th nearest neighbor.
    """
    real, fake = _validate_features(real, fake, min_count=k + 1)

    def compute_fraction(queries: np.ndarray, centers: np.ndarray) -> float:
        limits = _compute_squared_radii(centers, k)
        is_covered = [(d <= limits).any(1) for d in _iter_squared_distances(queries, centers)]
        return float(np.concatenate(is_covered).mean())

    return compute_fraction(fake, real), compute_fraction(real, fake)


def compute_coverage(real: np.ndarray, generated: np.ndarray, k: int = 5) -> float:
    """Return the fraction of real features whose k-nearest-neighbor ball holds a generated one.

    This is coverage (Naeem 2020). Unlike recall, it does not grow with outliers in `generated`.
    """
    real, generated = _validate_features(real, generated, min_count=2)
    limits = _compute_squared_radii(real, min(k, len(real) - 1))
    return float((find_nearest_neighbors(real, generated)[0] ** 2 <= limits).mean())


def _compute_squared_radii(centers: np.ndarray, k: int) -> np.ndarray:
    # Column 0 of a sorted row is the point itself. `copy` frees the rest of the block.
    radii = [np.partition(d, k)[:, k].copy() for d in _iter_squared_distances(centers, centers)]
    # After rounding, the distance between equal points is not exactly 0.
    return np.concatenate(radii) + 1e-12 * (centers * centers).sum(1)


def find_nearest_neighbors(queries: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Euclidean distance from each query to its nearest item, and that item's index."""
    blocks = _iter_squared_distances(*_validate_features(queries, items, min_count=1))
    squared, indices = zip(*((d.min(1), d.argmin(1)) for d in blocks), strict=True)
    return np.sqrt(np.concatenate(squared)), np.concatenate(indices)


def rms_pairwise_distance(features: np.ndarray) -> float:
    """Return the root mean square distance between two different rows."""
    features, _ = _validate_features(features, features, min_count=2)
    return float(np.sqrt(2 * features.var(0, ddof=1).sum()))


def _validate_features(a: np.ndarray, b: np.ndarray, min_count: int) -> tuple[np.ndarray, ...]:
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise FornoError(f"Features must be N×D with equal D, got {a.shape} and {b.shape}.")
    if (count := min(len(a), len(b))) < min_count:
        raise FornoError(f"This score needs at least {min_count} images per set, got {count}.")
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        raise FornoError("Some features are not finite.")
    return a, b


def _split_rows(x: np.ndarray) -> list[np.ndarray]:
    return np.split(x, range(_BLOCK_ROWS, len(x), _BLOCK_ROWS))


def _iter_squared_distances(a: np.ndarray, b: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the squared distances from `a` to `b`, one block of rows at a time."""
    squared_norms = (b * b).sum(1)
    for rows in _split_rows(a):
        yield ((rows * rows).sum(1)[:, None] + squared_norms - 2 * rows @ b.T).clip(0)
