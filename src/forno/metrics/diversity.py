"""Mode collapse, copying and coverage. The first two need no network and ignore tint."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from sklearn.neighbors import NearestNeighbors

THUMBNAIL_SIZE = 16
MIN_CHANNEL_STD = 2  # of 255, so that standardization does not amplify noise in a flat channel
COLLAPSE_THRESHOLD = 0.6  # a collapsed model scores about 0.3, and a diverse one about 0.9
COPY_NEIGHBOR, COPY_THRESHOLD = 4, 0.5
MAX_BASELINE_COUNT = 1000  # bounds the quadratic cost of the real images' copy fraction


def make_thumbnails(images_uint8: np.ndarray) -> np.ndarray:
    """Map N×H×W×3 images to N×768 thumbnails with zero mean and unit variance in each channel.

    A change of brightness, contrast or tint is affine in each channel, so it has no effect.
    """
    size = (THUMBNAIL_SIZE, THUMBNAIL_SIZE)
    resized = [Image.fromarray(image).resize(size, Image.Resampling.BOX) for image in images_uint8]
    x = np.array(resized, np.float32).reshape(len(resized), -1, 3)
    x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True).clip(MIN_CHANNEL_STD)
    return x.reshape(len(x), -1)


def compute_structural_diversity(
    generated: Sequence[np.ndarray], real: Sequence[np.ndarray]
) -> float | None:
    """Return the median distance to the nearest image of the same request, generated over real.

    `generated[i]` holds the thumbnails of several seeds of request i, and `real[i]` those of real
    images that match it. One image per request gives 0, and real images give 1. The nearest
    neighbor, unlike a variance, also detects a few distinct layouts. The result is None if no
    request has two images in both sets, or if the real images are identical.
    """
    distances: list[np.ndarray] = []
    for pair in zip(generated, real, strict=True):
        # The nearest neighbor is closer in a larger set, so both sets must have one size.
        if (count := min(map(len, pair))) > 1:
            distances.append(
                np.hstack([_build_index(x[:count]).kneighbors(None, 1)[0] for x in pair])
            )
    generated_median, real_median = np.median(np.vstack(distances), 0) if distances else (0, 0)
    return float(generated_median / real_median) if real_median > 1e-3 else None


def compute_copy_fractions(generated: np.ndarray, training: np.ndarray) -> tuple[float, float]:
    """Return the fractions of `generated` and of `training` thumbnails that copy a training image.

    An image is a copy if, as it is or flipped, its distance to the nearest training image is under
    `COPY_THRESHOLD` times that to the `COPY_NEIGHBOR`-th nearest. Each training image is compared
    with the others, so this baseline needs no held-out images.
    """
    index = _build_index(training)

    def compute_fraction(thumbnails: np.ndarray, exclude_self: bool) -> float:
        flipped = thumbnails.reshape(-1, THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3)[:, :, ::-1]
        is_copy = np.zeros(len(thumbnails), bool)
        for queries in (thumbnails, flipped.reshape(thumbnails.shape)):
            distances, indices = index.kneighbors(queries, min(COPY_NEIGHBOR + 1, len(training)))
            if exclude_self:  # move each image's distance to itself to the last column
                distances[indices == np.arange(len(queries))[:, None]] = np.inf
                distances.sort()
            is_copy |= distances[:, 0] < COPY_THRESHOLD * distances[:, -2]
        return float(is_copy.mean())

    return compute_fraction(generated, False), compute_fraction(training[:MAX_BASELINE_COUNT], True)


def _build_index(rows: np.ndarray) -> NearestNeighbors:
    return NearestNeighbors(algorithm="brute").fit(rows)
