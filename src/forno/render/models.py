"""The image source of the user's 3D models."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from forno.errors import FornoError
from forno.render.alignment import align_model
from forno.render.camera import sample_view
from forno.render.mesh import Part
from forno.render.model_file import read_model
from forno.render.scene import render_scene
from forno.render.source import SampleMetadata, is_held_out, make_rng


class Models:
    toppings: Sequence[str] = ()
    required_packages: Sequence[str] = ("mitsuba", "trimesh")

    def __init__(self, files: Sequence[Path]) -> None:
        self.files = files

    def compute_fingerprint(self) -> list[str]:
        """Read every model, so that an invalid one is rejected before anything is written."""
        return [_load_model.__wrapped__(file, 2)[2] for file in self.files]

    def sample_metadata(self, seed: int, index: int) -> SampleMetadata:
        model = index % len(self.files)
        name = "/".join(self.files[model].absolute().parts[-2:])  # many are called scene.gltf
        view = sample_view(make_rng(seed, index, "view"))
        return SampleMetadata(name, is_held_out(model, len(self.files)), view)

    def render_image(self, seed: int, index: int, size: int) -> np.ndarray:
        file = self.files[index % len(self.files)]
        parts, has_dish, _ = _load_model(file, min(8 * size, 1024))
        view = self.sample_metadata(seed, index).view
        return render_scene(make_rng(seed, index, "scene"), parts, view, size, has_dish)


@lru_cache(1)
def _load_model(file: Path, max_size: int) -> tuple[list[Part], bool, str]:
    parts, digest = read_model(file, max_size)
    try:
        return *align_model(parts), digest
    except FornoError as error:
        raise FornoError(f"{file} cannot be used: {error}.") from error
