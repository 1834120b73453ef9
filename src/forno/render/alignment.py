"""Aligning a user's model with the canonical pose that the camera assumes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from forno.errors import FornoError
from forno.render.mesh import Part

_TABLEWARE = re.compile(r"(?<![a-z])(plate|board|tray|pan|box|table)(?![a-z])", re.IGNORECASE)


def align_model(parts_by_name: Mapping[str, Part]) -> tuple[list[Part], bool]:
    """Return the parts laid flat, with the pizza's top centered on the origin and its radius 1.

    Also return whether the model has its own plate or board.
    """
    rotation = _find_rotation(parts_by_name.values())
    rotated = {n: replace(p, vertices=p.vertices @ rotation.T) for n, p in parts_by_name.items()}
    pizza = [part for name, part in rotated.items() if not _TABLEWARE.search(name)]
    pizza = _exclude_support(pizza or list(rotated.values()))
    center, radius = _fit_circle(pizza)
    origin = np.array([*center, _estimate_top(pizza)])
    parts = [replace(p, vertices=(p.vertices - origin) / radius) for p in rotated.values()]
    return parts, len(pizza) < len(parts)


def _get_triangles(parts: Iterable[Part]) -> tuple[np.ndarray, np.ndarray]:
    """Return the corners, and normals whose length is twice the area."""
    corners = np.concatenate([part.vertices[part.faces] for part in parts])
    return corners, np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])


def _find_rotation(parts: Iterable[Part]) -> np.ndarray:
    """Return the rotation that takes the flat axis to Z."""
    corners, normals = _get_triangles(parts)
    area = np.linalg.norm(normals, axis=1)
    if not area.any():
        raise FornoError("it has no surface")
    # Each triangle's edge midpoints give the surface's second moments exactly.
    points = (corners + np.roll(corners, 1, axis=1)).reshape(-1, 3) / 2
    variances, axes = np.linalg.eigh(np.cov(points.T, aweights=area.repeat(3), bias=True))
    up = axes[:, 0]
    if variances[0] > 0.4 * variances[1]:  # not flat: trust the formats' convention
        up = np.eye(3)[1]
    elif abs(up[1:]).max() > np.cos(np.radians(3)):  # Y or Z, as files have it
        up = np.eye(3)[abs(up).argmax()]
    elif area @ np.sign((normals @ up / np.maximum(area, 1e-30)).round(1)) < 0:
        up = -up  # the side with toppings has more surface
    right = np.cross(np.eye(3)[abs(up).argmin()], up)
    right /= np.linalg.norm(right)
    return np.array([right, np.cross(up, right), up])


def _fit_circle(parts: Iterable[Part]) -> tuple[np.ndarray, float]:
    """Fit a circle to the outline from above, ignoring where slices are missing."""
    points = _get_triangles(parts)[0].reshape(-1, 3)[:, :2]
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    terms = np.stack([np.cos(angles), np.sin(angles), np.ones_like(angles)], -1)
    extents = np.array([(points @ direction).max() for direction in terms[:, :2]])
    inliers = np.ones(len(angles), bool)
    for _ in range(20):
        circle = np.linalg.lstsq(terms[inliers], extents[inliers], rcond=None)[0]
        inliers = extents - terms @ circle >= -0.02 * circle[2]
    return circle[:2], float(circle[2])


def _estimate_top(parts: list[Part]) -> float:
    """Return the median height of the upper surface, excluding the crust."""
    center, radius = _fit_circle(parts)
    corners, normals = _get_triangles(parts)
    weights = abs(normals[:, 2]) + 1e-9 * np.linalg.norm(normals, axis=1)
    rng, sample_count, grid_size = np.random.default_rng(0), 40_000, 32
    triangles = corners[rng.choice(len(weights), sample_count, p=weights / weights.sum())]
    points = np.einsum("nc,ncx->nx", rng.dirichlet(np.ones(3), sample_count), triangles)
    coordinates = (points[:, :2] - center) / (0.8 * radius)
    inside = np.hypot(*coordinates.T) < 1
    if not inside.any():  # a ring
        return float(points[:, 2].max())
    height_map = np.full((grid_size, grid_size), -np.inf)
    cells = ((coordinates[inside].T + 1) * grid_size / 2).astype(int)
    np.maximum.at(height_map, tuple(cells), points[inside, 2])
    return float(np.median(height_map[np.isfinite(height_map)]))


def _exclude_support(parts: list[Part]) -> list[Part]:
    """Exclude the widest part if it is a board: wider than, and below, a whole pizza.

    A crust is also the widest part, but it rises above the cheese, or carries only a thin layer.
    """
    widest = max(parts, key=lambda part: np.ptp(part.vertices[:, :2], axis=0).sum())
    rest = [part for part in parts if part is not widest]
    if not rest or not (normals := _get_triangles(rest)[1]).any():
        return parts
    radius, top = _fit_circle(rest)[1], _estimate_top(rest)
    is_wider = _fit_circle([widest])[1] > 1.05 * radius
    is_below = widest.vertices[:, 2].max() < top
    is_thick = top - min(part.vertices[:, 2].min() for part in rest) > 0.04 * radius
    top_area = max(normals[:, 2].clip(0).sum(), -normals[:, 2].clip(None, 0).sum()) / 2
    is_whole = top_area > 0.7 * np.pi * radius**2
    return rest if is_wider and is_below and is_thick and is_whole else parts
