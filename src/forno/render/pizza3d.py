"""Images from the MPG authors' Pizza3D directory, which holds renders and no 3D models."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from forno.attributes import normalize_name
from forno.errors import FornoError
from forno.render.camera import sample_view
from forno.render.materials import make_tabletop
from forno.render.source import SampleMetadata, is_held_out, make_rng

_NAME = re.compile(r"(\d+)_(\d+(?:\.\d+)?)_.*\.jpg")
_BLACK_THRESHOLD = 16  # above the JPEG artifacts of a black background


def is_pizza3d(path: Path) -> bool:
    return (path / "labels10.txt").is_file() or (path / "categories10.txt").is_file()


class Pizza3D:
    """Each image is one of the directory's, scaled, shifted and composited on a table."""

    required_packages: Sequence[str] = ()

    def __init__(self, directory: Path) -> None:
        try:
            lines = (directory / "categories10.txt").read_text("utf-8-sig").splitlines()
            rows = (directory / "labels10.txt").read_text("utf-8-sig").strip().splitlines()
            self.labels = [[float(cell) for cell in row.split()] for row in rows]
        except (OSError, ValueError) as error:
            raise FornoError(f"{directory} cannot be read as Pizza3D: {error}") from error
        self.toppings: Sequence[str] = [normalize_name(line) for line in lines if line.strip()]
        if any(len(row) != len(self.toppings) or set(row) - {0, 1} for row in self.labels):
            raise FornoError(f"{directory}/labels10.txt needs one 0 or 1 per category in each row.")
        self.renders = []
        for path in sorted(directory.glob("images/[!.]*.jpg")):
            match = _NAME.fullmatch(path.name)
            if not match or not 1 <= int(match[1]) <= len(self.labels):
                raise FornoError(f"{path} is not named MODEL_ANGLE_*.jpg after a labelled model.")
            self.renders.append((path, int(match[1]), float(match[2])))
        if not self.renders:
            raise FornoError(f"{directory}/images contains no .jpg images.")
        self.models = sorted({model for _, model, _ in self.renders})
        # Shuffled, so that a small count still covers the models and angles.
        self.order = np.random.default_rng(0).permutation(len(self.renders))

    def compute_fingerprint(self) -> str:
        files = [(path.name, path.stat().st_size) for path, _, _ in self.renders]
        return hashlib.sha256(repr((files, self.toppings, self.labels)).encode()).hexdigest()[:16]

    def sample_metadata(self, seed: int, index: int) -> SampleMetadata:
        _, model, angle = self._get_render(index)
        view = replace(sample_view(make_rng(seed, index, "view")), angle=angle)
        held_out = is_held_out(self.models.index(model), len(self.models))
        return SampleMetadata(f"Pizza3D {model}", held_out, view, self.labels[model - 1])

    def render_image(self, seed: int, index: int, size: int) -> np.ndarray:
        view = self.sample_metadata(seed, index).view
        cutout, diameter = _remove_background(self._get_render(index)[0])
        frame_size = 2 * diameter / view.scale  # in the source image's pixels
        left = cutout.width / 2 - (0.5 + view.dx) * frame_size
        top = cutout.height / 2 - (0.5 + view.dy) * frame_size
        warp_size = size * max(1, round(frame_size / size))  # warps do not antialias
        extent = left, top, left + frame_size, top + frame_size
        shape = warp_size, warp_size
        pizza = cutout.transform(shape, Image.Transform.EXTENT, extent, Image.Resampling.BICUBIC)
        pizza = pizza.resize((size, size), Image.Resampling.LANCZOS)
        texture = make_tabletop(make_rng(seed, index, "scene")).color ** (1 / 2.2)
        table = Image.fromarray((texture * 255).astype(np.uint8)).resize((size, size))
        table.paste(pizza, mask=pizza)
        return np.asarray(table)

    def _get_render(self, index: int) -> tuple[Path, int, float]:
        return self.renders[self.order[index % len(self.renders)]]


def _remove_background(path: Path) -> tuple[Image.Image, int]:
    """Return the image with its black background transparent, and the pizza's width."""
    try:
        with Image.open(path) as file:
            image = file.convert("RGB")
    except (OSError, SyntaxError, ValueError) as error:
        raise FornoError(f"{path} cannot be read: {error}") from error
    bright = np.asarray(image).max(-1) > _BLACK_THRESHOLD
    filtered = Image.fromarray(bright * np.uint8(255)).filter(ImageFilter.MedianFilter(3))
    foreground = np.asarray(filtered) > 0
    # Olives are black too: keep whatever has pizza on all four sides of it.
    inside = np.ones_like(foreground)
    for axis in (0, 1):
        cumulative_count = foreground.cumsum(axis)
        total = foreground.sum(axis, keepdims=True)
        inside &= foreground | ((cumulative_count > 0) & (cumulative_count < total))
    columns = np.flatnonzero(inside.any(0))
    if not columns.size:
        raise FornoError(f"{path} is all black.")
    image.putalpha(Image.fromarray(inside * np.uint8(255)))
    return image, int(columns[-1] - columns[0] + 1)
