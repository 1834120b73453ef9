"""Samples of every run in one grid, because a score can improve while the images get worse."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from forno.imaging.grid import make_image_grid
from forno.models.gan import load
from forno.reproduction.study import GRID_FILE, RunSpec, Study
from forno.storage.atomic import atomic_write

IMAGES_PER_SIDE, TILES_PER_ROW = 3, 4


def write_sample_grid(study: Study, specs: Sequence[RunSpec]) -> None:
    tiles = [_load_or_render_tile(study, spec) for spec in specs]
    grid = make_image_grid(tiles, [f"{s.preset}, seed {s.seed}" for s in specs], TILES_PER_ROW)
    with atomic_write(study.directory / GRID_FILE) as temporary_path:
        grid.save(temporary_path, quality=92)


def _load_or_render_tile(study: Study, spec: RunSpec) -> Image.Image:
    """Show the first binary attributes singly. Cached, because each run rewrites the grid."""
    run = study.get_run_directory(spec)
    if not (path := run.path / "tile.png").exists():
        model = load(run.model_path, device=study.device, precision=study.precision)
        names = [attribute.name for attribute in model.attributes if attribute.is_binary]
        images = [
            model.generate([names[i % len(names)]], seed=i) for i in range(IMAGES_PER_SIDE**2)
        ]
        rows = [np.hstack([*row]) for row in np.split(np.array(images), IMAGES_PER_SIDE)]
        with atomic_write(path) as temporary_path:
            Image.fromarray(np.vstack(rows)).save(temporary_path)
    with Image.open(path) as tile:
        return tile.copy()
