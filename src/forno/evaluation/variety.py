"""Diversity within a request, and distances to the nearest training images."""

from typing import Any

import numpy as np

from forno.evaluation.bench import Evaluator, Sample
from forno.evaluation.realism import check_sample_count
from forno.imaging.grid import format_caption
from forno.metrics.distances import find_nearest_neighbors, rms_pairwise_distance
from forno.metrics.diversity import compute_copy_fractions, compute_structural_diversity
from forno.metrics.prediction import mean_of_known

REQUEST_COUNT, SEED_COUNT, MIN_GROUP_SIZE, CLOSEST_COUNT = 6, 32, 8, 8


def find_common_requests(evaluator: Evaluator) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return a request and a mask of real images for the most frequent sets of binary labels."""
    values = evaluator.complete_labels(evaluator.reference.labels)
    positive = (values >= 0.5) & np.array([a.is_binary for a in evaluator.model.attributes], bool)
    _, groups, counts = np.unique(positive, axis=0, return_inverse=True, return_counts=True)
    masks = groups.ravel() == np.argsort(-counts, kind="stable")[:REQUEST_COUNT, None]
    return [(np.median(values[mask], 0), mask) for mask in masks]


def variety(
    bench: Evaluator, count: int = SEED_COUNT, max_images: int | None = None
) -> dict[str, Any]:
    """Compare the diversity of `count` seeds of one request with that of matching real images.

    `max_images` reduces the number of requests first, and then `count`.
    """
    max_images = REQUEST_COUNT * count if max_images is None else max_images
    check_sample_count(count := min(count, max_images))
    requests = find_common_requests(bench)[: max_images // count]
    attributes, real_features = bench.model.attributes, _regress_out_continuous_labels(bench)
    binary = [attribute for attribute in attributes if attribute.is_binary]
    rows: list[dict[str, Any]] = []
    thumbnails = []
    for index, (request, mask) in enumerate(requests):
        bench.progress("Measuring diversity", index / len(requests))
        sample = bench.sample(np.tile(request, (count, 1)), [])
        indices = np.flatnonzero(mask | (mask.sum() < MIN_GROUP_SIZE))
        generated, real = map(rms_pairwise_distance, (sample.features, real_features[indices]))
        # Shuffled, because adjacent files are often near-duplicates.
        indices = np.random.default_rng(bench.seed).permutation(indices)[:count]
        thumbnails.append((sample.thumbnails, bench.reference.thumbnails[indices]))
        values = {a.name: value for a, value in zip(attributes, request.tolist(), strict=True)}
        row = {"name": format_caption(binary, values) or "no flags", "request": values}
        ratio = generated / real if real else None
        rows.append(row | {"generated": generated, "photos": real, "ratio": ratio})
    ratio = mean_of_known(row["ratio"] for row in rows)
    structural = compute_structural_diversity(*zip(*thumbnails, strict=True))
    return {
        **bench.describe_sample(count),
        "ratio": ratio,
        "structural": structural,
        "requests": rows,
    }


def _regress_out_continuous_labels(evaluator: Evaluator) -> np.ndarray:
    """Return the residual real features, because a request also fixes the continuous attributes."""
    real, columns = evaluator.reference, evaluator.model.conditions.continuous_indices
    labels = np.ma.masked_invalid(real.labels[:, columns])
    centered = np.ma.filled(labels - labels.mean(0), 0).astype(np.float64)
    return real.features - centered @ np.linalg.lstsq(centered, real.features, rcond=None)[0]


def memorisation(bench: Evaluator, sample: Sample) -> dict[str, Any]:
    """Detect copies of training images, in feature space ("too_close") and in thumbnails."""
    features, held_out = bench.reference.features, bench.reference.held_out
    training = np.flatnonzero(bench.reference.in_training_split)
    distances, neighbors = find_nearest_neighbors(sample.features, features[training])
    baseline, _ = find_nearest_neighbors(features[held_out], features[~held_out])
    threshold = float(np.quantile(baseline, 0.01, method="lower"))
    closest = [
        {"picture": int(i), "photo": int(training[neighbors[i]]), "distance": float(distances[i])}
        for i in np.argsort(distances, kind="stable")[:CLOSEST_COUNT]
    ]
    copies = compute_copy_fractions(sample.thumbnails, bench.reference.thumbnails[training])
    medians = {"generated": float(np.median(distances)), "photos": float(np.median(baseline))}
    return {
        **bench.describe_sample(len(distances)),
        "training_count": len(training),
        "held_out_count": len(baseline),
        "limit": threshold,
        "too_close": float((distances <= threshold).mean()),
        "copies": dict(zip(("generated", "photos"), copies, strict=True)),
        "median_distance": medians,
        "closest": closest,
    }
