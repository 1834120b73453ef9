"""Selecting the image source for the user's paths."""

from collections.abc import Sequence
from pathlib import Path

from forno.errors import FornoError
from forno.render.models import Models
from forno.render.pizza3d import Pizza3D, is_pizza3d
from forno.render.procedural import Procedural
from forno.render.source import Source

SUFFIXES = (".gltf", ".glb", ".obj")


def open_source(paths: Sequence[Path]) -> Source:
    if not paths:
        return Procedural()
    if any(map(is_pizza3d, paths)):
        if len(paths) > 1:
            raise FornoError("A Pizza3D directory cannot be combined with other models.")
        return Pizza3D(paths[0])
    # A model that is named twice must not be in both splits.
    files = {file.resolve(): file for path in paths for file in _find_model_files(path)}
    return Models(list(files.values()))


def _find_model_files(path: Path) -> list[Path]:
    if not path.exists():
        raise FornoError(f"There is no model at {path}.")
    candidates = [path] if path.is_file() else sorted(path.rglob("[!.]*"))
    files = [file for file in candidates if file.suffix.lower() in SUFFIXES and file.is_file()]
    if not files:
        raise FornoError(f"{path} has no glTF, GLB or OBJ model, and is not Pizza3D.")
    return files
