"""Render a dataset."""

import json
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from forno.attributes import VIEW_RANGES, Attribute
from forno.data import dataset
from forno.data.dataset import METADATA_FILE, RENDER_MODELS_FILE, Dataset
from forno.data.staging import format_image_name
from forno.errors import FornoError
from forno.progress import Progress, ignore_progress
from forno.render import output, pool
from forno.render.discovery import open_source
from forno.render.source import Source
from forno.runtime.cpu import count_cpu_cores
from forno.storage.atomic import lock_output_directory
from forno.storage.records import write_record


def render(
    out: Path | str,
    *,
    count: int = 1000,
    size: int = 64,
    seed: int = 0,
    models: Iterable[Path | str] | Path | str = (),
    workers: int | None = None,
    progress: Progress = ignore_progress,
) -> Dataset:
    """Write `count` images of pizzas, with exact view labels, as a dataset in `out`.

    The pizzas are procedural unless `models` names glTF, GLB or OBJ files, directories of them,
    or Pizza3D. Images that are already in `out` are kept, so the same call resumes an interrupted
    render, and a larger `count` extends it. `workers` defaults to the number of cores.
    """
    directory, workers = Path(out), count_cpu_cores() if workers is None else workers
    limits = ("count", count, 1), ("size", size, 8), ("seed", seed, 0), ("workers", workers, 1)
    for name, value, minimum in limits:
        if value < minimum:
            raise FornoError(f"{name} must be at least {minimum}, got {value}.")
    paths = [Path(path) for path in ([models] if isinstance(models, Path | str) else models)]
    source = open_source(paths)
    for package in source.required_packages:
        if find_spec(package) is None:
            raise FornoError(f"Rendering needs {package}. Install it: pip install '.[render]'")

    settings = {"size": int(size), "seed": int(seed), "models": source.compute_fingerprint()}
    with lock_output_directory(directory):
        missing = output.find_missing_images(directory, settings, count)
        is_labelled = _check_labels(directory, source, seed, count)
        missing.sort(key=lambda i: source.sample_metadata(seed, i).model)  # load each model once
        job = {**settings, "out": str(directory), "models": [str(path) for path in paths]}
        pool.render_images(job, missing, workers, progress)
        if not is_labelled:
            _write_labels(directory, source, seed, count)
    return dataset.open_dataset(directory)


def _check_labels(directory: Path, source: Source, seed: int, count: int) -> bool:
    """Return whether `metadata.csv` covers `count` images. Reject extending an edited one."""
    if not (path := directory / METADATA_FILE).exists():
        return False
    previous_count = 0
    with suppress(FileNotFoundError, LookupError, TypeError, ValueError):
        previous_count = len(json.loads((directory / RENDER_MODELS_FILE).read_bytes())["shows"])
    if previous_count == count:
        return True
    with TemporaryDirectory() as temporary:
        _write_labels(Path(temporary), source, seed, previous_count)
        if Path(temporary, METADATA_FILE).read_bytes() != path.read_bytes():
            raise FornoError(
                f"{path} was edited, and count={count} would replace it. "
                f"Move it out of {directory}, or choose another --out."
            )
    return False


def _write_labels(directory: Path, source: Source, seed: int, count: int) -> None:
    (directory / METADATA_FILE).unlink(missing_ok=True)  # it must not predate RENDER_MODELS_FILE
    samples = {format_image_name(i): source.sample_metadata(seed, i) for i in range(count)}
    models = {file: sample.model for file, sample in samples.items()}
    write_record(directory / RENDER_MODELS_FILE, output.VERSION, {"shows": models})
    attributes = [Attribute(name) for name in source.toppings]
    attributes += [Attribute(name, "number", *limits) for name, limits in VIEW_RANGES.items()]
    rows = [[*s.labels, *(getattr(s.view, name) for name in VIEW_RANGES)] for s in samples.values()]
    held_out = [sample.held_out for sample in samples.values()]
    dataset.write_metadata(directory, list(samples), attributes, np.array(rows), held_out=held_out)
