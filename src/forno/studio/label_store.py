"""A dataset's corrected labels: search, histograms and corrections."""

import math
import threading
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import HTTPException
from pydantic import Field

from forno.attributes import VIEW_RANGES, Attribute, find_attribute_index, shorten_float32
from forno.data.dataset import METADATA_FILE, Dataset
from forno.errors import FornoError
from forno.labelling.audit import Audit, audit
from forno.labelling.corrections import Corrections
from forno.models.view_reader import load_view_reader
from forno.progress import Progress
from forno.studio.jobs import Job
from forno.studio.schemas import StrictBody

BIN_COUNT = 20
MAX_PAGE_SIZE = 200
VIEW_CHUNK_SIZE, MAX_VIEW_RESOLUTION = 256, 256

Filter = tuple[float, float] | Literal["unknown"]


class SearchQuery(StrictBody):
    filters: dict[str, Filter] = Field(default_factory=dict)
    changed: bool = False
    order: Literal["doubt", "file"] = "file"
    attribute: str | None = None
    start: Annotated[int, Field(ge=0)] = 0
    limit: Annotated[int, Field(ge=0, le=MAX_PAGE_SIZE)] = 48


class Correction(StrictBody):
    attribute: str
    value: float | None
    source: str | None = None
    expected: dict[str, float | None] = Field(default_factory=dict)


class RankedAudit:
    """An audit, with the row and column of each known label in order of decreasing doubt."""

    def __init__(self, result: Audit) -> None:
        self.probabilities, self.doubt = result.probabilities, result.doubt
        self.rows, self.columns = result.ranking().T


class LabelStore:
    """Rereads the corrections for each request, because other processes may add to them."""

    def __init__(self, dataset: Dataset, backbones: Path | None, view_model: Path | None) -> None:
        self.dataset, self.backbones, self.view_model = dataset, backbones, view_model
        self.names = [attribute.name for attribute in dataset.attributes]
        self.lacks_view = not VIEW_RANGES.keys() & set(self.names)
        self.audit_job, self.view_job = Job(self._run_audit), Job(self._predict_views)
        self._metadata_version = _get_file_version(dataset.directory / METADATA_FILE)
        self._corrections, self._write_lock = Corrections(dataset), threading.Lock()
        self._corrections.read()  # rejects a corrupt file at startup

    def describe_dataset(self) -> dict[str, Any]:
        return {
            "name": str(self.dataset.directory),
            "photos": len(self.dataset.files),
            "attributes": self.dataset.attributes,
            "lacks_view": self.lacks_view,
            "corrections": str(self._corrections.path),
        }

    def get_record(self, index: int) -> dict[str, Any]:
        return self._make_record(index, *self._read_labels()[1:])

    def save_correction(self, index: int, correction: Correction) -> dict[str, Any]:
        """Write `correction`, and return the image's record with its `previous` labels."""
        dataset = self.dataset
        if _get_file_version(dataset.directory / METADATA_FILE) != self._metadata_version:
            raise HTTPException(409, "The dataset has changed on disk. Restart the studio.")
        # A file name is no identity: every prepared dataset has an images/000001.png.
        if correction.source not in (None, source := dataset.source_names[index]):
            raise HTTPException(409, f"Image {index} is now {source!r}, not {correction.source!r}.")
        with self._write_lock:
            previous = self.get_record(index)["labels"]
            for name, expected in correction.expected.items():
                actual = previous[self.names[find_attribute_index(name, dataset.attributes)]]
                # An already applied correction passes, so that a client can repeat a request.
                if actual != expected and previous.get(correction.attribute) != correction.value:
                    shown = "unknown" if actual is None else f"{actual:g}"
                    raise HTTPException(
                        412, f"Not saved: another tab or program has set {name} to {shown}."
                    )
            value = math.nan if correction.value is None else correction.value
            self._corrections.record(dataset.files[index], correction.attribute, value)
            return self.get_record(index) | {"previous": previous}

    def search_labels(self, query: SearchQuery) -> dict[str, Any]:
        attributes, values, is_checked = self._read_labels()
        masks = {
            (column := find_attribute_index(name, attributes)): _apply_filter(values[:, column], f)
            for name, f in query.filters.items()
        }
        is_candidate: np.ndarray = np.ones(len(values), bool)
        if query.changed:
            is_candidate &= _find_changes(self.dataset.labels, values).any(axis=1)

        def combine_masks(ignored_column: int | None = None) -> np.ndarray:
            selected = [mask for column, mask in masks.items() if column != ignored_column]
            return np.logical_and.reduce([is_candidate, *selected])

        is_match, query_column = combine_masks(), None
        if query.attribute:
            query_column = find_attribute_index(query.attribute, self.dataset.attributes)
        if query.order == "file":
            rows, columns, is_listed = np.arange(len(values)), None, is_match
        elif ranking := self.audit_job.result:
            rows, columns = ranking.rows, ranking.columns
            is_listed = is_match[rows] & ~is_checked[rows, columns]
            if query_column is not None:
                is_listed &= columns == query_column
        else:
            raise FornoError("order='doubt' requires a completed audit.")
        # Offsets index a fixed order, so corrections between pages cannot cause skips.
        offsets = query.start + np.flatnonzero(is_listed[query.start :])
        results = []
        for offset in offsets[: query.limit]:
            label_column = query_column if columns is None else columns[offset]
            name = None if label_column is None else self.names[label_column]
            results.append(self._make_record(int(rows[offset]), values, is_checked) | {"ask": name})
        return {
            "photos": int(is_match.sum()),
            "checked": int(is_checked.sum()),
            "results": results,
            "next": int(offsets[query.limit]) if len(offsets) > query.limit else None,
            # Each histogram ignores its own filter, so it shows what a wider one would add.
            "histograms": [
                _compute_histogram(attribute, values[combine_masks(column), column])
                for column, attribute in enumerate(attributes)
            ],
        }

    @cached_property
    def _rows_by_file(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for index, file_name in enumerate(self.dataset.files):
            rows.setdefault(file_name, []).append(index)
        return rows

    def _read_labels(self) -> tuple[list[Attribute], np.ndarray, np.ndarray]:
        """Return the attributes, their N×A corrected values, and a mask of the checked labels."""
        attributes, values = list(self.dataset.attributes), self.dataset.labels.copy()
        is_checked = np.zeros(values.shape, bool)
        for (file_name, name), value in self._corrections.read().items():
            column = self.names.index(name)
            for row in self._rows_by_file[file_name]:  # indexing by a list is many times slower
                values[row, column], is_checked[row, column] = value, True
        if self.view_job.result is not None:
            attributes += [Attribute(name, "number", *span) for name, span in VIEW_RANGES.items()]
            values = np.hstack([values, self.view_job.result])
        return attributes, values, is_checked

    def _make_record(self, index: int, values: np.ndarray, checked: np.ndarray) -> dict[str, Any]:
        ranking, names, original = self.audit_job.result, self.names, self.dataset.labels[index]
        return {
            "index": index,
            "file_name": self.dataset.files[index],
            "source": self.dataset.source_names[index],
            "labels": _name_values(names, values[index]),
            "original": _name_values(names, original),
            "checked": [names[i] for i in np.flatnonzero(checked[index])],
            "changed": [names[i] for i in np.flatnonzero(_find_changes(original, values[index]))],
            "predicted": _name_values(names, ranking.probabilities[index]) if ranking else None,
            "doubt": _name_values(names, ranking.doubt[index]) if ranking else None,
            "view": _name_values(list(VIEW_RANGES), values[index, len(names) :]) or None,
        }

    def _run_audit(self, progress: Progress) -> RankedAudit:
        return RankedAudit(audit(self.dataset, backbones=self.backbones, progress=progress))

    def _predict_views(self, progress: Progress) -> np.ndarray:
        regressor, files, views = load_view_reader(self.view_model), self.dataset.files, []
        resolution = min(self.dataset.size, MAX_VIEW_RESOLUTION)
        for start in range(0, len(files), VIEW_CHUNK_SIZE):
            progress("Estimating views", start / len(files))
            chunk = replace(self.dataset, files=files[start : start + VIEW_CHUNK_SIZE])
            views.append(regressor.read(chunk.pixels(resolution)))
        return np.concatenate(views)


def _get_file_version(path: Path) -> tuple[int, ...] | None:
    try:
        stat = path.stat()
    except FileNotFoundError:
        return None
    return stat.st_ino, stat.st_mtime_ns, stat.st_size


def _find_changes(original: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return where `values` differ from `original`, ignoring appended view columns."""
    corrected = values[..., : original.shape[-1]]
    return (corrected != original) & ~(np.isnan(corrected) & np.isnan(original))


def _apply_filter(values: np.ndarray, bounds: Filter) -> np.ndarray:
    if bounds == "unknown":
        return np.isnan(values)
    return (bounds[0] <= values) & (values <= bounds[1])


def _name_values(names: list[str], row: np.ndarray) -> dict[str, float | None]:

    pairs = zip(names, row, strict=False)
    return {name: shorten_float32(value) if np.isfinite(value) else None for name, value in pairs}


def _compute_histogram(attribute: Attribute, values: np.ndarray) -> dict[str, Any]:
    known = values[~np.isnan(values)].astype(float).clip(attribute.low, attribute.high)
    fractions = (known - attribute.low) / (attribute.high - attribute.low or 1)
    counts = np.histogram(fractions, 2 if attribute.is_binary else BIN_COUNT, (0, 1))[0]
    return {**vars(attribute), "counts": counts.tolist(), "unknown": len(values) - len(known)}
