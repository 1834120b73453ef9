"""A feature extractor that needs no download."""

from forno.evaluation.features import Extractor

THUMBNAIL_EXTRACTOR = Extractor(
    "4×4 pixels", lambda x: x.reshape(len(x), 4, 8, 4, 8, 3).mean((2, 4)).reshape(len(x), -1) / 255
)
