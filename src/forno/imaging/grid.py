"""Captioned image grids, saved as one image or as an animation."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from forno.attributes import Attribute
from forno.errors import FornoError
from forno.storage.atomic import atomic_write, check_overwrite

MIN_CELL_SIZE = 128  # smaller images are upscaled, so that captions fit
GAP, LINE_HEIGHT, MAX_LINES = 4, 13, 4
STILL_SUFFIXES, ANIMATION_SUFFIXES = (".png", ".jpg", ".jpeg"), (".gif", ".webp")
MAX_CELLS = 1024
SWEEP_MILLISECONDS = 2000


def format_caption(attributes: Sequence[Attribute], values: Mapping[str, float]) -> str:
    """List the binary attributes that are present, and each continuous value."""
    words = []
    for attribute in attributes:
        value = values.get(attribute.name)
        if value is not None and (value or not attribute.is_binary):
            is_present = attribute.is_binary and float(value) == 1
            region = getattr(value, "region_name", None)
            name = attribute.name + (f":{region}" if region else "")
            words.append(name if is_present else f"{name}={value:.4g}")
    return ", ".join(words)


def _load_font() -> ImageFont.FreeTypeFont:
    """Pillow's own font lacks accents. Matplotlib's is found without its slow import."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", 10)


def make_image_grid(
    images: Sequence[Image.Image], captions: Sequence[str] = (), column_count: int | None = None
) -> Image.Image:
    """Lay square images out in rows, each above its caption."""
    column_count = column_count or min(len(images), max(8, math.isqrt(len(images))))
    cell_size = max(images[0].width, MIN_CELL_SIZE)
    texts = [textwrap.wrap(text, cell_size // 6, max_lines=MAX_LINES) for text in captions]
    width, height = cell_size + GAP, cell_size + GAP + LINE_HEIGHT * max(map(len, texts), default=0)
    row_count = math.ceil(len(images) / column_count)
    grid = Image.new("RGB", (column_count * width + GAP, row_count * height + GAP), "white")
    draw, font = ImageDraw.Draw(grid), _load_font()
    for index, image in enumerate(images):
        left, top = GAP + index % column_count * width, GAP + index // column_count * height
        grid.paste(image.resize((cell_size, cell_size), Image.Resampling.LANCZOS), (left, top))
        for line, text in enumerate(texts[index] if texts else ()):
            draw.text((left, top + cell_size + LINE_HEIGHT * line), text, "black", font)
    return grid


@dataclass(frozen=True)
class ImageGrid:
    """Images and their captions, row after row."""

    images: Sequence[Image.Image]
    captions: Sequence[str]
    column_count: int

    def __repr__(self) -> str:
        return f"<ImageGrid: {len(self.images)} images in {self.column_count} columns>"

    def render(self) -> Image.Image:
        return make_image_grid(self.images, self.captions, self.column_count)

    def render_frames(self) -> list[Image.Image]:
        """Return one frame for each column, in which the rows stand side by side."""
        step = self.column_count
        grids = [make_image_grid(self.images[i::step], self.captions[i::step]) for i in range(step)]
        size = max(grid.size for grid in grids)  # longer captions make a taller grid
        frames = [Image.new("RGB", size, "white") for _ in grids]
        for frame, grid in zip(frames, grids, strict=True):
            frame.paste(grid)
        return frames

    def save(self, path: Path | str, *, overwrite: bool = False) -> None:
        """Write the grid or, for `.gif` and `.webp`, an animation that plays forward and back."""
        path, suffixes = Path(path), STILL_SUFFIXES + ANIMATION_SUFFIXES
        if path.suffix.lower() not in suffixes:
            raise FornoError(f"The name must end in one of {', '.join(suffixes)}.")
        check_overwrite([path], overwrite)
        with atomic_write(path) as temporary_path:
            if path.suffix.lower() in STILL_SUFFIXES:
                self.render().save(temporary_path, quality=92)
            else:
                first, *rest = self.render_frames()
                first.save(
                    temporary_path, save_all=True, append_images=rest + rest[-2::-1], loop=0,
                    quality=92, duration=max(20, SWEEP_MILLISECONDS // self.column_count),
                )  # fmt: skip


def check_grid_shape(row_count: int, column_count: int) -> None:
    if row_count < 1 or column_count < 2 or row_count * column_count > MAX_CELLS:
        raise FornoError(
            f"A grid needs a row, two steps and at most {MAX_CELLS:,} images, "
            f"not {row_count} × {column_count}."
        )
