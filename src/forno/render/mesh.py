"""Triangle meshes, independent of the renderer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class Material:
    """`color` is linear RGB: one triple, or a texture whose first row is at v = 0."""

    color: np.ndarray
    roughness: float = 1.0  # 1 is diffuse, which renders fastest


@dataclass(frozen=True, eq=False)
class Part:
    vertices: np.ndarray
    faces: np.ndarray
    uv: np.ndarray
    material: Material
    smooth: bool = True

    def transform(self, x: float = 0, y: float = 0, z: float = 0, *, angle: float = 0) -> "Part":
        """Rotate by `angle` radians about the vertical axis, then translate."""
        c, s = np.cos(angle), np.sin(angle)
        rotation = np.array([[c, s, 0], [-s, c, 0], [0, 0, 1]])
        return replace(self, vertices=self.vertices @ rotation + (x, y, z))


def make_mesh(points: np.ndarray, material: Material, span: float = 1, smooth: bool = True) -> Part:
    """Triangulate a rows × columns × 3 grid. The texture covers ±`span`, projected from above."""
    index = np.arange(points[..., 0].size).reshape(points.shape[:2])
    a, b, c, d = index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]
    faces = np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)
    vertices = points.reshape(-1, 3)
    return Part(vertices, faces, vertices[:, :2] / (2 * span) + 0.5, material, smooth)


def revolve(
    profile: Sequence[tuple[float, float]], material: Material, sides: int = 48, span: float = 1
) -> Part:
    """Revolve (radius, height) points about the vertical axis. Four sides make a square tray."""
    radius, height = np.array(profile).T[..., None]
    angle = np.linspace(0, 2 * np.pi, sides + 1) + np.pi / 4
    radius = np.maximum(radius, 1e-4) * (np.sqrt(2) if sides == 4 else 1)
    points = np.broadcast_arrays(radius * np.cos(angle), radius * np.sin(angle), height)
    return make_mesh(np.stack(points, -1), material, span, smooth=False)


def make_box(
    width: float, depth: float, height: float, material: Material, span: float = 1
) -> Part:
    """Return a box on z = 0 that extends to ±`width` and ±`depth`."""
    block = revolve([(0, height), (1, height), (1, 0)], material, sides=4)
    points = block.vertices.reshape(3, 5, 3) * (width, depth, 1)
    return make_mesh(points, material, span, smooth=False)
