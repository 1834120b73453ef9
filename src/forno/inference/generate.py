"""Write generated images to a directory or a single file."""

import logging
from collections.abc import Iterator, Mapping, Sequence, Sized
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from forno.data.csv_writer import format_number_cell, write_table
from forno.data.dataset import GENERATION_FILE, METADATA_FILE, Dataset, write_metadata
from forno.data.request_text import format_request
from forno.errors import FornoError
from forno.imaging.conversion import save_image
from forno.imaging.grid import format_caption, make_image_grid
from forno.inference import output
from forno.inference.label_sampler import LabelSampler
from forno.models.conditioning import Request
from forno.models.gan import Model, resolve_model
from forno.progress import Progress, ignore_progress
from forno.storage.atomic import check_overwrite, lock_output_directory
from forno.storage.model_paths import BUNDLED_NAME
from forno.storage.records import write_record
from forno.storage.weights import compute_fingerprint

if TYPE_CHECKING:
    from forno.models.classifier import AttributeReader

MAX_IMAGE_COUNT = 1_000_000
MAX_SHEET_IMAGES = 256
SEED_COLUMN = "generation_seed"

logger = logging.getLogger("forno")


class _Sample(NamedTuple):
    image: Image.Image
    values: dict[str, float]
    seed: int
    masks: Mapping[str, Image.Image]


def generate(
    out: Path | str,
    requests: Sequence[Request],
    *,
    model: Model | Path | str | None = None,
    model_name: str | None = None,
    seed: int = 0,
    truncation: float = 1.0,
    mix_seed: int | None = None,
    mix_from: int = 32,
    like: Dataset | Path | str | None = None,
    balance: bool = False,
    verify: bool = False,
    classifier: "AttributeReader | Path | str | None" = None,
    backbones: Path | str | None = None,
    masks: bool = False,
    format: str | None = None,
    sheet: Path | str | None = None,
    columns: int | None = None,
    overwrite: bool = False,
    return_paths: bool = True,
    progress: Progress = ignore_progress,
) -> list[Path]:
    """Write one image per request, and return their paths. Image i has the seed `seed + i`.

    `out` is a directory, which also gets `metadata.csv`, or an image file for a single request.
    `like` and `balance` sample the unspecified attributes. `verify` retries, with other seeds, the
    images whose labels `classifier` (by default the model's own) does not confirm. `masks` also
    writes segmentation masks. `sheet` is the path of a contact sheet of the first 256 images.
    `model_name` is recorded in `generation.json`. With `return_paths=False`, the result is empty
    and memory use is constant.
    """
    if isinstance(requests, str | Mapping) or not isinstance(requests, Sized):
        raise FornoError("requests must be a list with one request per image.")
    if not 1 <= (count := len(requests)) <= MAX_IMAGE_COUNT:
        raise FornoError(f"The image count must be from 1 to {MAX_IMAGE_COUNT:,}, got {count:,}.")
    if classifier and not verify:
        raise FornoError("--classifier needs --verify.")
    output_path, sheet = Path(out), Path(sheet) if sheet else None
    is_single_file = output.is_image_path(output_path, count, format)
    if sheet:
        output.check_sheet_path(sheet, output_path, overwrite)
    if not isinstance(model, Model):
        model_name = model_name or str(model or BUNDLED_NAME)
    model = resolve_model(model)
    _check_requests(model, requests, progress)
    sampler, verifier = LabelSampler(model.conditions, like, balance), None
    if verify:
        from forno.inference.verifier import Verifier  # it imports timm

        verifier = Verifier(model, classifier, backbones)
    style: dict[str, Any] = {"truncation": truncation, "mix_seed": mix_seed, "mix_from": mix_from}
    sheet_images, captions = [], []

    def generate_samples() -> Iterator[_Sample]:
        for index, specified in enumerate(requests):
            request = sampler.sample(specified, image_seed := seed + index)
            if verifier:
                image, request, image_seed = verifier.generate(request, image_seed, **style)
            else:
                image = model.generate(request, seed=image_seed, **style)
            if sheet and index < MAX_SHEET_IMAGES:
                sheet_images.append(image)
                captions.append(format_caption(model.attributes, request))
            options: dict[str, Any] = {**style, "seed": image_seed, "backbones": backbones}
            image_masks = model.generate_masks(request, **options) if masks else {}
            yield _Sample(image, model.values(request, seed=image_seed), image_seed, image_masks)
            progress(f"Generated {index + 1:,} of {count:,}", (index + 1) / count)

    samples = generate_samples()
    if is_single_file:
        check_overwrite(paths := [output_path], overwrite)
        sample = next(samples)
        output.save_masks(sample.masks, output_path.with_suffix(""), overwrite)
        save_image(sample.image, output_path)
    else:
        record = {"seed": seed, "count": count, **style, "balance": balance, "masks": masks}
        record["model"] = {"name": model_name, "fingerprint": compute_fingerprint(model.generator)}
        record["like"] = None if like is None else str(getattr(like, "directory", like))
        if all(request is requests[0] for request in requests):  # rows do not store regions
            specified = model.conditions.validate_request(requests[0])
            record["request"] = format_request(specified, model.attributes)
        first_sample = next(samples)  # validates the style options before any file changes
        with lock_output_directory(output_path):
            output.clear_directory(output_path, count, format or "png", overwrite)
            write_record(output_path / GENERATION_FILE, output.VERSION, record)
            written = _write_samples(
                output_path, model, chain([first_sample], samples), format or "png", overwrite
            )
            paths = [path for path in written if return_paths]
            if verifier:
                record["confirmed_at_first_attempt"] = verifier.first_attempt_count
                record["unconfirmed"] = verifier.unconfirmed_indices
                write_record(output_path / GENERATION_FILE, output.VERSION, record)
    if sheet:
        save_image(make_image_grid(sheet_images, captions, columns), sheet)
    if verifier:
        level = logging.WARNING if verifier.unconfirmed_indices else logging.INFO
        logger.log(level, verifier.format_report())
    return paths if return_paths else []


def _write_samples(
    directory: Path, model: Model, samples: Iterator[_Sample], image_format: str, overwrite: bool
) -> Iterator[Path]:
    """Yield the path of each image once it and its row are written."""
    write_metadata(directory, [], model.attributes, np.empty(0))
    names = ["file_name", *(attribute.name for attribute in model.attributes), SEED_COLUMN]
    write_table(directory / METADATA_FILE, dict.fromkeys(names, ()))
    # Line buffering keeps the labels of every written image if the process is killed.
    with (directory / METADATA_FILE).open("a", 1, "utf-8", newline="") as table:
        for index, sample in enumerate(samples):
            path = directory / f"{index:06d}.{image_format}"
            output.save_masks(
                sample.masks, directory / output.MASK_DIRECTORY / path.stem, overwrite
            )
            save_image(sample.image, path, durable=False)
            cells = map(format_number_cell, sample.values.values())
            print(path.name, *cells, sample.seed, sep=",", file=table)
            yield path


def _check_requests(model: Model, requests: Sequence[Request], progress: Progress) -> None:
    for index, request in enumerate(requests):
        if index and request is requests[index - 1]:
            continue
        progress("Checking requests", index / len(requests))
        try:
            model.conditions.validate_request(request)
        except FornoError as error:
            prefix = "" if all(other == request for other in requests) else f"Request {index + 1}: "
            raise FornoError(f"{prefix}{error}") from None
