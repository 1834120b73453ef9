"""Regions: the parts of an image, or of its object, that a requested attribute applies to."""

from collections.abc import Mapping
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageOps

from forno.attributes import normalize_name
from forno.data.photos import read_photo
from forno.errors import FornoError

REGION_NAMES = ("left", "right", "top", "bottom", "center")
REGION_SYNONYMS = {"centre": "center", "middle": "center", "upper": "top", "lower": "bottom"}
MASK_SIZE = 128
CENTER_RADIUS = 0.55  # as a fraction of the object's radius, or of half the image's width
MAX_CELL_COUNT = 16  # each cell costs one pass of the generator

Region = str | PathLike[str] | Image.Image


class RegionalAmount(float):
    """A binary attribute's `amount`, which applies only within `region`.

    `region` is one of `REGION_NAMES`, or a mask as an image or a `Path`, in which white is inside.
    A string never opens a file, so requests from the network cannot read any.
    """

    region: str | Image.Image

    def __new__(cls, region: Region, amount: float = 1.0) -> Self:
        self = super().__new__(cls, amount)
        self.region = _parse_name(region) if isinstance(region, str) else _read_mask(region)
        return self

    def __reduce__(self) -> tuple[type, tuple[Region, float]]:
        return type(self), (self.region, float(self))

    def __repr__(self) -> str:
        return f"RegionalAmount({self.region_name!r}, {self:g})"

    def __eq__(self, other: object) -> bool:
        return getattr(other, "region", None) == self.region and float.__eq__(self, other) is True

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = float.__hash__

    @property
    def region_name(self) -> str:
        return self.region if isinstance(self.region, str) else "mask"

    def rasterize(self) -> np.ndarray:
        """Return the region as a MASK_SIZE×MASK_SIZE boolean array."""
        if isinstance(self.region, Image.Image):
            return np.asarray(self.region) > 127
        y, x = (2 * np.indices((MASK_SIZE, MASK_SIZE)) + 1) / MASK_SIZE - 1
        masks = x < 0, x > 0, y < 0, y > 0, np.hypot(x, y) < CENTER_RADIUS
        return masks[REGION_NAMES.index(self.region)]


def replace_amount(value: float, amount: float) -> float:
    """Return `amount`, in the region of `value` if it has one."""
    return RegionalAmount(value.region, amount) if isinstance(value, RegionalAmount) else amount


def find_region_name(text: str) -> str | None:
    name = REGION_SYNONYMS.get(normalize_name(text), normalize_name(text))
    return name if name in REGION_NAMES else None


def parse_region(text: str, mask_directory: Path | None) -> Region:
    """Return a region's name or, if `mask_directory` allows files, the path of a mask."""
    is_file = mask_directory and not find_region_name(text) and Path(text).suffix[1:2].isalpha()
    return Path(mask_directory or "", text.strip()) if is_file else text


def _parse_name(text: str) -> str:
    if name := find_region_name(text):
        return name
    raise FornoError(f"Unknown region {text!r}. Use {', '.join(REGION_NAMES)} or a mask image.")


def _read_mask(source: PathLike[str] | Image.Image) -> Image.Image:
    image = source if isinstance(source, Image.Image) else read_photo(Path(source))
    mask = image.convert("L")
    # `read_photo` has checked the file, but it puts a transparent one on white.
    with (
        nullcontext(source)
        if isinstance(source, Image.Image)
        else Image.open(Path(source)) as stored
    ):
        if stored.has_transparency_data:
            alpha = ImageOps.exif_transpose(stored).convert("RGBA").getchannel("A")
            mask = alpha if np.asarray(alpha).min() < 128 else mask
    if np.asarray(mask).max() == 1:  # label images store 0 and 1
        mask = mask.point(lambda value: 255 * value)
    mask = mask.resize((MASK_SIZE, MASK_SIZE), Image.Resampling.BILINEAR)
    if np.asarray(mask).max() <= 127:
        name = "The mask" if source is image else f"The mask {source}"
        raise FornoError(f"{name} selects nothing. Paint the region white, on black.")
    return mask


def split_into_cells(request: Mapping[str, float]) -> list[tuple[np.ndarray, dict[str, float]]]:
    """Partition the plane by the regions in `request`. Return each cell's mask and amounts."""
    regional = {name: v for name, v in request.items() if isinstance(v, RegionalAmount)}
    if not regional:
        return []
    cells: list[tuple[np.ndarray, dict[str, float]]] = [(np.ones((MASK_SIZE,) * 2, bool), {})]
    for name, value in regional.items():
        region = value.rasterize()
        inside = [(mask & region, amounts | {name: float(value)}) for mask, amounts in cells]
        outside = [(mask & ~region, amounts) for mask, amounts in cells]
        cells = [cell for cell in outside + inside if cell[0].any()]
        if len(cells) > MAX_CELL_COUNT:
            raise FornoError(f"The regions overlap in more than {MAX_CELL_COUNT} combinations.")
    return cells
