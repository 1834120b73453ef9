"""Zero-shot labelling of images from attribute names."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from forno.attributes import Attribute, normalize_name, parse_names
from forno.data.columns import MAX_ATTRIBUTES
from forno.data.csv_writer import check_table_path
from forno.data.dataset import METADATA_FILE, SIDECAR_FILE, check_attribute_names, write_labels
from forno.data.photos import read_photo, resize_to_square
from forno.data.sources import SourceFiles, decode_images, make_no_images_error, open_sources
from forno.data.summary import format_label_counts, format_skipped_files, join_printable_lines
from forno.errors import FornoError
from forno.labelling.prompts import compute_directions, compute_scores, find_subject
from forno.labelling.siglip import Siglip
from forno.progress import Progress, ignore_progress
from forno.runtime.device import select_runtime

_BATCH_SIZE = 8
_SUBJECT_BATCH_COUNT = 8


@dataclass(frozen=True, eq=False, repr=False)
class Labelled:
    """Model-labelled images, named by their paths within the directory or archive."""

    photos: tuple[str, ...]
    attributes: tuple[Attribute, ...]
    scores: np.ndarray  # N×A in [0, 1]; 0.5 or more is yes
    subject: str
    model: str
    skipped: dict[str, str]  # the reason for each

    def __repr__(self) -> str:
        return f"<Labelled: {len(self.photos):,} images, {len(self.attributes)} attributes>"

    def __str__(self) -> str:
        lines = [
            f"Model-labelled {len(self.photos):,} images with {self.model}, taking their subject "
            f"to be {self.subject!r} (--subject sets it):",
            *format_label_counts(self.attributes, self.scores >= 0.5),
        ]
        return join_printable_lines(lines + format_skipped_files(self.skipped))


def label(
    photos: Path | str,
    attributes: Sequence[str],
    out: Path | str | None = None,
    *,
    subject: str | None = None,
    siglip: Path | str | None = None,
    overwrite: bool = False,
    device: str = "auto",
    precision: str = "auto",
    progress: Progress = ignore_progress,
) -> Labelled:
    """Score each image of a directory or zip file for each attribute, and write a table to `out`.

    `subject` is what all the images show, such as "teapot"; by default it is inferred from a
    sample. Given the subject, a score depends on no other image and no other attribute.
    """
    source = Path(photos)
    names = list(dict.fromkeys(filter(None, map(normalize_name, parse_names(attributes)))))
    if not 0 < len(names) <= MAX_ATTRIBUTES:
        raise FornoError(f"attributes must have 1 to {MAX_ATTRIBUTES} names, got {len(names)}.")
    check_attribute_names(names)
    if out is not None:
        protected = [source / METADATA_FILE] if (source / SIDECAR_FILE).exists() else []
        check_table_path(Path(out), overwrite, [source, *protected])
    runtime = select_runtime(device, precision)
    with open_sources(source) as sources:
        if not sources.images:
            raise make_no_images_error(source, sources)
        progress("Loading SigLIP", 0)
        model = Siglip(Path(siglip) if siglip else None, runtime)
        batches = _embed_images(sources, model, progress)
        if not (sample := list(islice(batches, _SUBJECT_BATCH_COUNT))):
            raise make_no_images_error(source, sources)
        sample_embeddings = torch.cat([embeddings for _, embeddings in sample])
        subject = (subject or "").strip() or find_subject(model, sample_embeddings, progress)
        directions = compute_directions(model, names, subject)
        rows: dict[str, list[float]] = {}
        for batch, embeddings in chain(sample, batches):
            rows.update(zip(batch, compute_scores(embeddings, directions).tolist(), strict=True))

    files, binary_attributes = tuple(sorted(rows)), tuple(map(Attribute, names))
    scores = np.array([rows[file] for file in files]).round(5)
    if out is not None:
        write_labels(Path(out), files, binary_attributes, scores, model_labelled=model.name)
    skipped = dict(sorted(sources.skipped.items()))
    return Labelled(files, binary_attributes, scores, subject, model.name, skipped)


def _embed_images(
    sources: SourceFiles, model: Siglip, progress: Progress
) -> Iterator[tuple[list[str], Tensor]]:
    """Yield batches of names and embeddings, shuffled so that the first are a random sample."""

    def decode_image(data: io.BytesIO) -> np.ndarray:
        image = read_photo(data, min_size=2 * model.input_size)
        return np.asarray(resize_to_square(image, model.input_size, "squash"))  # as in its training

    names = list(sources.images)
    np.random.default_rng(0).shuffle(names)
    for batch in decode_images(
        {name: sources.images[name] for name in names}, decode_image, sources.skipped,
        batch_size=_BATCH_SIZE, task="Labelling images", progress=progress,
    ):  # fmt: skip
        yield list(batch), model.embed_images(np.stack(list(batch.values())))
