"""Predict the attributes of image files, and write them as a label table."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from forno.data.csv_writer import check_table_path
from forno.data.dataset import METADATA_FILE, PREDICT_MODEL_NAME, SIDECAR_FILE, write_labels
from forno.data.photos import check_fit, read_photo, resize_to_square
from forno.data.sources import decode_images, open_sources
from forno.data.summary import format_truncated_list
from forno.data.tables import File
from forno.errors import FornoError
from forno.models.classifier import AttributeReader, load_classifier
from forno.models.gan import Model, resolve_model
from forno.models.predictor import Predictor
from forno.progress import Progress, ignore_progress

logger = logging.getLogger("forno")


def predict(
    photos: Iterable[Path | str] | Path | str,
    out: Path | str | None = None,
    *,
    model: Model | Path | str | None = None,
    fit: str = "crop",
    view_model: Path | str | None = None,
    classifier: AttributeReader | Path | str | None = None,
    backbones: Path | str | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> dict[str, dict[str, float]]:
    """Return `Predictor.read` of each image in these files, directories or ZIP files, by name.

    With `out`, also write them as a model-labelled table that `prepare` reads.
    """
    check_fit(fit)
    paths = [Path(photos)] if isinstance(photos, Path | str) else [*map(Path, photos)]
    if out is not None:
        tables = [path / METADATA_FILE for path in paths if (path / SIDECAR_FILE).exists()]
        check_table_path(Path(out), overwrite, paths + tables)
    predictions: dict[str, dict[str, float]] = {}
    with ExitStack() as stack:
        files, skipped = _list_images(paths, stack)
        model = resolve_model(model)
        if isinstance(classifier, Path | str):
            classifier = load_classifier(classifier, device=str(model.runtime.device))
        predictor = Predictor(
            model, backbones=backbones, view_model=view_model, classifier=classifier
        )
        if not predictor.attributes:
            raise FornoError("This model has no classifier or view regressor to predict with.")

        def decode(data: BytesIO) -> Image.Image:
            image = read_photo(data, min_size=2 * predictor.size)
            return resize_to_square(image, predictor.size, fit)

        for batch in decode_images(files, decode, skipped, progress=progress):
            predictions.update(zip(batch, predictor.read([*batch.values()]), strict=True))
    if not predictions:
        reasons = format_truncated_list([f"{name} ({text})" for name, text in skipped.items()], 5)
        raise FornoError(f"Found no readable image{reasons and ': '}{reasons}.")
    for name, reason in skipped.items():
        logger.warning("Skipped %s: %s.", name, reason)
    if out is not None:
        attributes, names = predictor.attributes, list(predictions)
        values = np.array([list(row.values()) for row in predictions.values()], np.float32)
        labels = np.where([a.is_binary for a in attributes], values >= 0.5, values)
        write_labels(Path(out), names, attributes, labels, model_labelled=PREDICT_MODEL_NAME)
    return predictions


def _list_images(paths: Sequence[Path], stack: ExitStack) -> tuple[dict[str, File], dict[str, str]]:
    """Return the files and the reasons for skipped ones. With several `paths`, names start with
    their path. `stack` closes the archives."""
    files: dict[str, File] = {}
    skipped: dict[str, str] = {}
    for path in paths:
        if not path.exists():
            raise FornoError(f"There is no image, directory or ZIP file at {path}.")
        source = stack.enter_context(open_sources(path))
        root = path if path.is_dir() or path.suffix.lower() == ".zip" else path.parent
        prefix = root if len(paths) > 1 else Path()
        files |= {(prefix / name).as_posix(): file for name, file in source.images.items()}
        skipped |= {(prefix / name).as_posix(): reason for name, reason in source.skipped.items()}
        if root != path and not source.images:
            skipped.setdefault((prefix / path.name).as_posix(), "it is not an image")
    return files, skipped
