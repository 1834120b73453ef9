"""Realism scores of one directory of images against another."""

from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from statistics import median_low
from typing import Any

from forno.data.dataset import SIDECAR_FILE, open_dataset
from forno.data.photos import ImageReadError, read_image_sides, read_photo
from forno.data.sources import SourceFiles, decode_images, open_sources
from forno.data.summary import format_truncated_list
from forno.errors import FornoError
from forno.evaluation.feature_cache import extract_features
from forno.evaluation.features import Extractor, load_extractor
from forno.evaluation.realism import MIN_SAMPLE_COUNT, score_realism
from forno.progress import Progress, ignore_progress
from forno.runtime.device import select_runtime
from forno.runtime.rng import derive_seed
from forno.storage.atomic import check_overwrite, write_json

MAX_RESOLUTION = 1024


def compare(
    real: Path | str,
    other: Path | str,
    out: Path | str | None = None,
    *,
    features: str | Extractor = "dinov2",
    size: int | None = None,
    seed: int = 0,
    backbones: Path | str | None = None,
    inception_weights: Path | str | None = None,
    overwrite: bool = False,
    device: str = "auto",
    precision: str = "auto",
    progress: Progress = ignore_progress,
) -> dict[str, Any]:
    """Score `other` against `real`, and write the scores to the JSON file `out` if given.

    Both are center-cropped at `size`: by default the smaller of their median short sides.
    """
    derive_seed(seed)  # rejects an invalid seed before feature extraction
    check_overwrite([Path(out)] if out else [], overwrite)
    paths, feature_sets = (Path(real), Path(other)), []
    skipped: dict[str, str] = {}
    with open_sources(paths[0]) as first, open_sources(paths[1]) as second:
        for path, sources in zip(paths, (first, second), strict=True):
            if (path / SIDECAR_FILE).is_file():  # metadata.csv does not list sample grids
                sources.images = {name: path / name for name in open_dataset(path).files}
        sizes = [_filter_images(paths[0], first), _filter_images(paths[1], second)]
        size = min(MAX_RESOLUTION, *sizes) if size is None else size
        if not 8 <= size <= MAX_RESOLUTION:
            raise FornoError(f"size must be in [8, {MAX_RESOLUTION}], got {size}.")
        runtime = select_runtime(device, precision)
        extractor = load_extractor(features, size, runtime, backbones, inception_weights)
        for path, sources in zip(paths, (first, second), strict=True):
            options = size, extractor, f"Reading {path}", progress
            try:
                feature_sets.append(extract_features([*sources.images.values()], *options))
            except ImageReadError:  # a truncated file has a valid header
                _filter_images(path, sources, lambda content: min(read_photo(content).size))
                feature_sets.append(extract_features([*sources.images.values()], *options))
            skipped |= {str(path / name): reason for name, reason in sources.skipped.items()}
    realism = score_realism(feature_sets[0], feature_sets[1], extractor, seed)
    scores = {"version": 1, "size": size, **realism, "skipped": skipped}
    if out:
        write_json(Path(out), scores)
    return scores


def _read_header_size(content: BytesIO) -> int:
    return read_image_sides(content)[0]


def _filter_images(
    path: Path, sources: SourceFiles, read_size: Callable[[BytesIO], int] = _read_header_size
) -> int:
    """Skip the images on which `read_size` fails, and return the others' median short side."""
    batches = decode_images(sources.images, read_size, sources.skipped)
    sizes = {name: size for batch in batches for name, size in batch.items()}
    if len(sizes) < MIN_SAMPLE_COUNT:
        names = format_truncated_list([*sources.skipped], 5)
        hint = f" Skipped: {names}." if sources.skipped else ""
        raise FornoError(f"{path} has {len(sizes)} images, and needs {MIN_SAMPLE_COUNT}.{hint}")
    sources.images = {name: sources.images[name] for name in sizes}
    return median_low(sizes.values())
