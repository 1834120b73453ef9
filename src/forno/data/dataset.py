"""The dataset format: square images, `metadata.csv` and `forno.json`."""

import hashlib
import json
import math
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
from PIL import Image

from forno.attributes import Attribute, normalize_name, shorten_float32
from forno.data import csv_writer
from forno.data.metadata import format_prepare_hint, read_metadata, read_values
from forno.data.photos import read_photo
from forno.data.splitting import read_split
from forno.data.tables import File, read_bytes
from forno.errors import FornoError
from forno.progress import Progress, ignore_progress
from forno.runtime.cpu import count_cpu_cores
from forno.storage.records import parse_record, write_record

VERSION = 2
METADATA_FILE = "metadata.csv"
SIDECAR_FILE = "forno.json"
CORRECTIONS_FILE = "corrections.csv"
# The records by which `generate` and `render` recognize their output directories.
GENERATION_FILE, RENDER_FILE, RENDER_MODELS_FILE = "generation.json", "render.json", "models.json"
MODEL_LABELLED = "model_labelled"  # the table column and sidecar key that name the labelling model
PREDICT_MODEL_NAME = "forno predict"  # its tables hold values; those of other models hold scores
RESERVED_COLUMNS = ("file_name", "source", "split", "generation_seed", MODEL_LABELLED)
MAX_IN_MEMORY_BYTES = 1 << 30  # a larger array of decoded images is backed by a temporary file

_ESCAPING_PATH = re.compile(r"^[/\\]|^[a-zA-Z]:|(^|[/\\])\.\.([/\\]|$)")


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Images and their labels. `labels` is N×A float32, with NaN for unknown.

    It is a map-style dataset for a PyTorch `DataLoader`, although it needs only NumPy.
    """

    directory: Path
    files: tuple[str, ...]
    attributes: tuple[Attribute, ...]
    labels: np.ndarray
    held_out: np.ndarray  # whether each image is in the test split
    sources: tuple[str, ...] = ()  # the original images' paths, if each is known and distinct
    model_labelled: str | None = None  # the name of the model that produced the labels
    source_resolutions: Mapping[str, int] = field(default_factory=dict)  # of upscaled files
    transform: Callable[[Any], Any] | None = None  # applied to each indexed image

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        """Return an image as 3×H×W float32 in [0, 1], and its row of `labels`.

        They are tensors in a program that has imported PyTorch, and otherwise NumPy arrays.
        """
        if not isinstance(index, SupportsIndex):
            raise FornoError(f"A dataset index must be an integer, got {index!r}.")
        image = np.asarray(self._read_image(self.files[index]), np.float32) / 255
        image, labels = np.ascontiguousarray(image.transpose(2, 0, 1)), self.labels[index].copy()
        if torch := sys.modules.get("torch"):  # torchvision and mixed batches need tensors
            image, labels = torch.from_numpy(image), torch.from_numpy(labels)
        return self.transform(image) if self.transform else image, labels

    def __repr__(self) -> str:
        counts = f"{len(self.files):,} images, {len(self.attributes)} attributes"
        return f"<Dataset {str(self.directory)!r}: {counts}>"

    @property
    def source_names(self) -> tuple[str, ...]:
        """A name for each image that is stable when the dataset is prepared again."""
        return self.sources or self.files

    @property
    def protected_paths(self) -> tuple[Path, Path]:
        """The tables that belong to the dataset, which no other output may replace."""
        return self.directory / METADATA_FILE, self.directory / CORRECTIONS_FILE

    @cached_property
    def size(self) -> int:
        """The width and height of the images, in pixels."""
        return self._read_image(self.files[0]).width

    def get_split(self, split: str, transform: Callable[[Any], Any] | None = None) -> "Dataset":
        """Return the images of `split`, "train" or "test". Indexing applies `transform` to each."""
        if split not in ("train", "test"):
            raise FornoError(f"split must be 'train' or 'test', got {split!r}.")
        mask = self.held_out == (split == "test")
        return replace(
            self, files=tuple(compress(self.files, mask)), labels=self.labels[mask],
            held_out=self.held_out[mask], sources=tuple(compress(self.sources, mask)),
            transform=transform,
        )  # fmt: skip

    def filter_attributes(self, predicate: Callable[[Attribute], bool]) -> "Dataset":
        """Return a copy with only the attributes for which `predicate` is true."""
        columns = [i for i, attribute in enumerate(self.attributes) if predicate(attribute)]
        attributes = tuple(self.attributes[i] for i in columns)
        return replace(self, attributes=attributes, labels=self.labels[:, columns])

    def pixels(self, size: int | None = None, progress: Progress = ignore_progress) -> np.ndarray:
        """Return all images as N×size×size×3 uint8, resized if `size` is given."""
        size, image_count = size or self.size, len(self.files)
        shape = (image_count, size, size, 3)
        if math.prod(shape) <= MAX_IN_MEMORY_BYTES:
            images = np.empty(shape, np.uint8)
        else:
            with tempfile.TemporaryFile() as file:  # the mapping outlives the handle
                images = np.memmap(file, np.uint8, "w+", shape=shape)

        def load_image(index: int) -> None:
            image = self._read_image(self.files[index])
            images[index] = np.asarray(image.resize((size, size), Image.Resampling.LANCZOS))

        with ThreadPoolExecutor(count_cpu_cores()) as executor:
            for start in range(0, image_count, 512):
                stop = min(start + 512, image_count)
                list(executor.map(load_image, range(start, stop)))
                progress("Reading images", stop / image_count)
        return images

    def compute_fingerprint(self) -> str:
        """Hash the labels, the split, every file's name and length, and a sample's bytes."""
        lengths = [(self.directory / file).stat().st_size for file in self.files]
        kinds = [(attribute.name, attribute.kind) for attribute in self.attributes]
        digest = hashlib.sha256(json.dumps([self.files, lengths, kinds]).encode())
        digest.update(self.labels.tobytes() + self.held_out.tobytes())
        for file in self.files[:: max(1, len(self.files) // 32)]:
            digest.update((self.directory / file).read_bytes())
        return digest.hexdigest()[:16]

    def _read_image(self, file: str) -> Image.Image:
        image = read_photo(path := self.directory / file)
        if image.width != image.height:
            raise FornoError(f"{path} is not square. {format_prepare_hint(self.directory)}")
        return image


def open_dataset(folder: Path | str) -> Dataset:
    """Read and validate a dataset's metadata. No image is decoded."""
    directory = Path(folder)
    sidecar = read_sidecar(directory / SIDECAR_FILE)
    table = read_metadata(directory / METADATA_FILE)
    files = tuple(cell.removeprefix("./") for cell in table.get_column("file_name"))
    for (line, _), file in zip(table.rows, files, strict=True):
        if not file or _ESCAPING_PATH.search(file):
            raise table.make_cell_error(line, "file_name", f"{file!r} is not inside the dataset.")
    names = [name for name in table.columns if name and name not in RESERVED_COLUMNS]
    labels, attributes = np.empty((len(files), len(names)), np.float32), []
    for name, column in zip(names, labels.T, strict=True):
        kind = sidecar.kinds.get(name)
        column[:] = read_values(table, name, kind)
        attributes.append(infer_attribute(name, column, kind, sidecar.categories.get(name)))
    split = read_split(table)
    held_out = np.array([split.get(index, False) for index in range(len(files))])
    sources = tuple(cell.removeprefix("./") for cell in table.get_column("source"))
    if len(set(sources) - {""}) < len(files):  # absent, or a column of credits
        sources = ()
    provenance = sources, sidecar.model_labelled, sidecar.source_resolutions
    return Dataset(directory, files, tuple(attributes), labels, held_out, *provenance)


def infer_attribute(
    name: str, values: np.ndarray, kind: str | None = None, category: str | None = None
) -> Attribute:
    """Return the attribute of a column. Without `kind`, it is binary if all values are 0 or 1."""
    known = values[~np.isnan(values)]
    if kind == "flag" or (kind is None and np.isin(known, (0, 1)).all()):
        return Attribute(name, category=category)
    low, high = map(shorten_float32, (known.min(), known.max())) if known.size else (0.0, 1.0)
    return Attribute(name, "number", low, high)


def check_attribute_names(names: Iterable[str], reserved: Iterable[str] = ()) -> None:
    if conflicts := set(names) & {*RESERVED_COLUMNS, *reserved}:
        raise FornoError(f"An attribute cannot be named {min(conflicts)!r}: the name is reserved.")


def write_metadata(
    directory: Path,
    files: Sequence[str],
    attributes: Sequence[Attribute],
    labels: np.ndarray,
    *,
    sources: Sequence[str] | None = None,
    held_out: Sequence[bool] | np.ndarray | None = None,
    model_labelled: str | None = None,
    source_resolutions: Mapping[str, int] | None = None,
) -> None:
    """Describe the images in `directory`. Call it last: `metadata.csv` marks completion."""
    columns = _format_columns(files, attributes, labels, sources, held_out)
    optional: dict = {"categories": {a.name: a.category for a in attributes if a.category}}
    optional |= {MODEL_LABELLED: model_labelled, "enlarged": source_resolutions}
    sidecar = {"attributes": {a.name: a.kind for a in attributes}}
    sidecar |= {key: value for key, value in optional.items() if value}
    write_record(Path(directory) / SIDECAR_FILE, VERSION, sidecar)
    csv_writer.write_table(Path(directory) / METADATA_FILE, columns)


def write_labels(
    path: Path,
    files: Sequence[str],
    attributes: Sequence[Attribute],
    labels: np.ndarray,
    *,
    sources: Sequence[str] | None = None,
    held_out: np.ndarray | None = None,
    model_labelled: str | None = None,
) -> None:
    """Write a label table for `prepare`. It has no sidecar, so a column names its model."""
    columns = _format_columns(files, attributes, labels, sources, held_out)
    if model_labelled:
        columns[MODEL_LABELLED] = [csv_writer.format_name_cell(model_labelled)] * len(files)
    csv_writer.write_table(path, columns)


def _format_columns(
    files: Sequence[str],
    attributes: Sequence[Attribute],
    labels: np.ndarray,
    sources: Sequence[str] | None,
    held_out: Sequence[bool] | np.ndarray | None,
) -> dict[str, Iterable[str]]:
    check_attribute_names(attribute.name for attribute in attributes)
    labels = np.asarray(labels).reshape(len(files), len(attributes))
    columns: dict[str, Iterable[str]] = {"file_name": map(csv_writer.format_path_cell, files)}
    for attribute, values in zip(attributes, labels.T, strict=True):
        columns[attribute.name] = map(csv_writer.format_number_cell, values)
    if sources is not None:
        columns["source"] = map(csv_writer.format_path_cell, sources)
    if held_out is not None:
        columns["split"] = ("test" if is_test else "train" for is_test in held_out)
    return columns


class Sidecar(NamedTuple):
    kinds: dict[str, str]  # by attribute name, as `categories` is
    categories: dict[str, str]
    source_resolutions: dict[str, int]
    model_labelled: str | None


def read_sidecar(path: File) -> Sidecar:
    if not path.exists():
        return Sidecar({}, {}, {}, None)
    hint = "Delete it to infer the kinds."
    sidecar = parse_record(read_bytes(path), path, VERSION, hint)
    try:
        kinds = dict(sidecar["attributes"])
        if not set(kinds.values()) <= {"flag", "number"}:
            raise ValueError("an attribute's kind is neither flag nor number")
        resolutions = {file: int(size) for file, size in dict(sidecar.get("enlarged", {})).items()}
        categories = {k: normalize_name(v) for k, v in dict(sidecar.get("categories", {})).items()}
    except (KeyError, TypeError, ValueError) as error:
        raise FornoError(f"{path} is corrupt ({error}). {hint}") from error
    return Sidecar(kinds, categories, resolutions, sidecar.get(MODEL_LABELLED))
