"""The square of a photo that a model reads: around the object, if its view can be predicted."""

import numpy as np
from PIL import Image

from forno.attributes import VIEW_RANGES
from forno.data.photos import resize_to_square
from forno.editing.compositing import Box
from forno.models.predictor import Predictor

SEARCH_STEPS = 3
MIN_SCALE, ZOOMED_SCALE = 1.1, 1.5  # a smaller object is near the view regressor's limit


def find_frame(photo: Image.Image, fit: str, predictor: Predictor | None) -> Box:
    """Return the square that `fit` selects. With a view `predictor`, `crop` finds the object."""
    if fit == "squash":
        return Box()
    size = np.array(photo.size)
    center, side = size / 2, max(size) if fit == "pad" else min(size)
    names = {attribute.name for attribute in predictor.attributes} if predictor else set()
    if fit == "crop" and predictor and VIEW_RANGES.keys() <= names:
        frame, side = find_frame(photo, "pad", None), max(size)
        for _ in range(SEARCH_STEPS):
            view = predictor.read([crop_frame(photo, frame, predictor.size)])[0]
            center = center + side * np.array([view["dx"], view["dy"]])
            zoom = view["scale"] / ZOOMED_SCALE if view["scale"] < MIN_SCALE else 1
            side = min(*size, side * zoom)
            center = center.clip(side / 2, size - side / 2)
            frame = _make_square(center, side, size)
    return _make_square(center, side, size)


def crop_frame(photo: Image.Image, frame: Box, size: int) -> Image.Image:
    """Return the `frame` that `find_frame` gave, at `size` pixels."""
    if min(frame) < -1e-6:
        return resize_to_square(photo, size, "pad")
    corners = np.reshape(frame, (2, 2)).clip(0, 1) * photo.size
    return photo.resize((size, size), Image.Resampling.LANCZOS, tuple(corners.ravel()))


def _make_square(center: np.ndarray, side: float, size: np.ndarray) -> Box:
    return Box(*((center + np.array([[-side], [side]]) / 2) / size).ravel().tolist())
