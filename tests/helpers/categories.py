"""A model with categories."""

from types import SimpleNamespace

import numpy as np

from forno import Attribute
from helpers.models import build_untrained_model

PETS = [Attribute(name, category="class") for name in ("cat", "dog", "fish")]
SIZES = [Attribute(name, category="size") for name in ("size_1", "size_2")]
ATTRIBUTES = (*PETS, *SIZES, Attribute("collar"))
LABELS = np.float32(
    [[1, 0, 0, 1, 0, 0]] * 6 + [[0, 1, 0, 0, 1, 1]] * 3 + [[0, 0, 1, 0, 1, 0], [np.nan] * 6]
)


def build_categorical_model(labels=LABELS):
    return build_untrained_model(SimpleNamespace(attributes=ATTRIBUTES, labels=labels))
