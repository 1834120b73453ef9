"""Read a glTF, GLB or OBJ file, and nothing outside its directory."""

import hashlib
import io
import math
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote

import numpy as np

from forno.errors import FornoError
from forno.render.mesh import Material, Part
from forno.render.textures import linearize

_ROUGHNESS = 0.55


class _AssetResolver:
    """Trimesh's only access to other files. It suppresses exceptions, so `errors` records them."""

    def __init__(self, model: Path) -> None:
        self.directory = model.parent.resolve()
        self.digest = hashlib.sha256()
        self.errors: list[str] = []

    def get(self, name: str) -> bytes:
        name = name.strip().replace("\\", "/")
        reason = "is missing"
        for spelling in (name, unquote(name)):  # glTF escapes its names; OBJ does not
            # Check the text first: on Windows, resolving //host/share accesses the network.
            if ":" in spelling or PureWindowsPath(spelling).anchor or not (
                (path := (self.directory / spelling).resolve()).is_relative_to(self.directory)
            ):  # fmt: skip
                reason = "is outside its directory"
            elif path.is_file():
                content = path.read_bytes()
                self.digest.update(content)
                return content
        self.errors.append(f"it needs {name!r}, which {reason}")
        raise FileNotFoundError(name)

    __getitem__ = get


def read_model(path: Path, max_size: int) -> tuple[dict[str, Part], str]:
    """Return the parts by name, with node transforms applied, and a hash of all that was read.

    Textures are downscaled to at most `max_size` texels per side.
    """
    import trimesh

    resolver, content = _AssetResolver(path), path.read_bytes()
    resolver.digest.update(content)
    parts: dict[str, Part] = {}
    materials: dict[int, Material] = {}
    load: Any = trimesh.load
    try:
        kind = path.suffix[1:].lower()
        scene = load(io.BytesIO(content), kind, resolver=resolver, force="scene", process=False)
        for node in scene.graph.nodes_geometry:
            transform, name = scene.graph[node]
            mesh = scene.geometry[name]
            if isinstance(mesh, trimesh.Trimesh) and len(mesh.faces):
                parts[f"{node} {name}"] = _convert_mesh(mesh, transform, materials, max_size)
    except Exception as error:  # a corrupt file can make trimesh raise anything
        resolver.errors.append(f"{type(error).__name__}: {error}")
    if not parts:
        resolver.errors.append("it has no triangles")
    if not all(np.isfinite(part.vertices).all() for part in parts.values()):
        resolver.errors.append("some of its coordinates are not numbers")
    if resolver.errors:
        raise FornoError(f"{path} cannot be used: {resolver.errors[0]}.")
    return dict(sorted(parts.items())), resolver.digest.hexdigest()[:16]


def _convert_mesh(mesh: Any, transform: np.ndarray, materials: dict, max_size: int) -> Part:
    vertices = np.asarray(mesh.vertices) @ transform[:3, :3].T + transform[:3, 3]
    faces = np.asarray(mesh.faces)[:, :: -1 if np.linalg.det(transform) < 0 else 1]
    if faces.min() < 0 or faces.max() >= len(vertices):
        raise ValueError("a face names a vertex that does not exist")
    if mesh.visual.kind != "texture":
        return _bake_face_colors(vertices, faces, mesh.visual.face_colors[:, :3] / 255)
    source, uv = mesh.visual.material, mesh.visual.uv
    if id(source) not in materials:
        materials[id(source)] = _convert_material(source, max_size)
    if uv is None or len(uv) != len(vertices):
        uv = np.zeros((len(vertices), 2))
    return Part(vertices, faces, np.nan_to_num(uv), materials[id(source)])


def _convert_material(source: Any, max_size: int) -> Material:
    if hasattr(source, "baseColorFactor"):  # glTF, whose factor is already linear
        image, factor = source.baseColorTexture, source.baseColorFactor
        tint = np.ones(3) if factor is None else factor[:3] / 255
    else:
        image = source.image
        tint = linearize(source.diffuse[:3] / 255) if image is None else np.ones(3)
    if image is None:
        return Material(tint, _ROUGHNESS)
    image = image.convert("RGB").resize([min(max(size, 2), max_size) for size in image.size])
    texture = linearize(np.asarray(image)[::-1] / 255)
    return Material(texture * tint.astype(np.float32), _ROUGHNESS)


def _bake_face_colors(vertices: np.ndarray, faces: np.ndarray, colors: np.ndarray) -> Part:
    """Convert vertex or face colors to a texture with one texel for each face."""
    size = math.isqrt(len(faces)) + 1
    rows, columns = np.divmod(np.arange(len(faces)).repeat(3), size)
    uv = (np.stack([columns, rows], -1) + 0.5) / size
    material = Material(linearize(np.resize(colors, (size, size, 3))), _ROUGHNESS)
    corners = vertices[faces].reshape(-1, 3)
    return Part(corners, np.arange(len(corners)).reshape(-1, 3), uv, material, smooth=False)
