"""The camera, and the definition of the four view labels.

The pizza has radius 1 and the center of its top surface is the origin. Z is up, X is the
image's right, and the camera stands on the side of negative Y.
"""

import math
from dataclasses import dataclass

import numpy as np

from forno.attributes import VIEW_RANGES


@dataclass(frozen=True)
class View:
    """The four labels, and the camera's distance in pizza diameters, which is not a label."""

    angle: float
    scale: float
    dx: float
    dy: float
    distance: float

    @property
    def eye(self) -> tuple[float, float, float]:
        tilt, radius = math.radians(self.angle), 2 * self.distance
        return 0.0, -radius * math.sin(tilt), radius * math.cos(tilt)

    @property
    def up(self) -> tuple[float, float, float]:
        tilt = math.radians(self.angle)
        return 0.0, math.cos(tilt), math.sin(tilt)

    @property
    def field_of_view(self) -> float:
        """In degrees: at the pizza's depth, the frame is 2 / scale diameters wide."""
        return math.degrees(2 * math.atan(1 / (self.scale * self.distance)))


def sample_view(rng: np.random.Generator) -> View:
    """Sample a view, rounded first so that the table holds exactly what was rendered."""
    # Photographs are mostly centered, but the edges of the range need examples too.
    low, high = VIEW_RANGES["dx"]
    offset_scale = rng.choice([0.3, 0.6, 1.0])
    dx, dy = offset_scale * rng.uniform(low, high, 2)
    angle, scale = rng.uniform(*VIEW_RANGES["angle"]), rng.uniform(*VIEW_RANGES["scale"])
    distance = 1 / rng.uniform(1 / 6, 1 / 2.5)  # uniform in the strength of the perspective
    return View(round(angle, 2), *(round(float(x), 4) for x in (scale, dx, dy, distance)))
