"""Finding duplicate images, and a train/test split that keeps duplicates together."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from forno.data.tables import Table

IS_TEST_SPLIT = {"train": False, "training": False}  # by split name
IS_TEST_SPLIT |= dict.fromkeys(("test", "testing", "val", "valid", "validation"), True)
THUMBNAIL_SHAPE = (8, 8, 3)
# Resizing or recompressing an image changes its thumbnail by less than these.
_MAX_PIXEL_ERROR = 12  # of 255
_MAX_MEAN_ERROR = 0.06  # relative to its contrast, so that flat images are not all duplicates
_NEIGHBOR_COUNT = 32


def make_thumbnail(image: Image.Image) -> np.ndarray:
    return np.asarray(image.resize(THUMBNAIL_SHAPE[:2], Image.Resampling.BILINEAR))


def find_duplicates(thumbnails: np.ndarray, match_flips: bool = True) -> list[list[int]]:
    """Group images that differ only in resolution, JPEG quality or a horizontal flip."""
    image_count = len(thumbnails)
    if match_flips:
        thumbnails = np.concatenate([thumbnails, thumbnails[:, :, ::-1]])
    points = thumbnails.reshape(len(thumbnails), -1)
    # Union-find. Equal thumbnails are merged first, so that they cannot fill a neighborhood.
    _, unique_indices, inverse = np.unique(points, axis=0, return_index=True, return_inverse=True)
    parents = unique_indices[inverse.ravel()].tolist()

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    limits = _MAX_MEAN_ERROR * np.array([abs(t - t.mean(axis=(0, 1))).mean() for t in thumbnails])
    # Locality-sensitive hashing: sorting by the signs of random projections makes similar points
    # neighbors without comparing all pairs. Each round finds pairs that the others missed.
    rng, center = np.random.default_rng(0), points.mean(axis=0, dtype=np.float32)
    blocks = np.array_split(points[unique_indices], len(unique_indices) // 4096 + 1)
    for _ in range(6):
        planes = rng.standard_normal((points.shape[1], 32), np.float32)
        keys = np.concatenate([np.packbits((b - center) @ planes > 0, axis=1) for b in blocks])
        order = unique_indices[np.lexsort(keys.T)]
        probes = points[order, ::23].astype(np.int16)  # a cheap test that few pairs pass
        for gap in range(1, min(_NEIGHBOR_COUNT + 1, len(order))):
            near = np.flatnonzero(abs(probes[gap:] - probes[:-gap]).max(1) <= _MAX_PIXEL_ERROR)
            left, right = order[near], order[near + gap]
            errors = abs(points[left].astype(np.int16) - points[right])
            is_match = (errors.max(1) <= _MAX_PIXEL_ERROR) & (errors.mean(1) <= limits[left])
            for first, second in np.stack([left, right], 1)[is_match].tolist():
                parents[find_root(first)] = find_root(second)

    for flipped in range(image_count, len(points)):
        parents[find_root(flipped)] = find_root(flipped - image_count)
    groups: dict[int, list[int]] = {}
    for index in range(image_count):
        groups.setdefault(find_root(index), []).append(index)
    return [group for group in groups.values() if len(group) > 1]


def assign_split(
    hashes: np.ndarray, fraction: float, duplicates: list[list[int]], specified: Mapping[int, bool]
) -> np.ndarray:
    """Hold out each image whose hash in [0, 1) is below `fraction`, unless it is `specified`."""
    held_out = hashes < fraction
    held_out[list(specified)] = list(specified.values())
    for group in duplicates:
        splits = [specified[index] for index in group if index in specified]
        # One member decides. Choosing it by its hash's low bits leaves `fraction` unbiased.
        group_hash = min(hashes[group], key=lambda value: value * 2**24 % 1)
        held_out[group] = all(splits) if splits else group_hash < fraction
    return held_out


def read_split(table: Table, name: str = "split") -> dict[int, bool]:
    """Return whether each row is held out, by row index, where column `name` is not empty."""
    splits = {index: cell for index, cell in enumerate(table.get_column(name)) if cell}
    for index, cell in splits.items():
        if cell.lower() not in IS_TEST_SPLIT:
            message = f"{cell!r} is neither train nor test."
            raise table.make_cell_error(table.rows[index][0], name, message)
    return {index: IS_TEST_SPLIT[cell.lower()] for index, cell in splits.items()}
