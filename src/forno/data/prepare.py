"""Converting images and their labels to a dataset."""

import hashlib
import io
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from forno.attributes import parse_names
from forno.data.dataset import infer_attribute, open_dataset, write_metadata
from forno.data.directories import find_label_files
from forno.data.imagefolder import write_imagefolder
from forno.data.labels import Labels, read_directory_labels, read_labels
from forno.data.photos import check_fit, read_image_sides, read_photo, resize_to_square
from forno.data.schema import ColumnKinds
from forno.data.sources import SourceFiles, decode_images, make_no_images_error, open_sources
from forno.data.splitting import THUMBNAIL_SHAPE, assign_split, find_duplicates, make_thumbnail
from forno.data.staging import IMAGE_DIRECTORY, format_image_name, stage_dataset
from forno.data.summary import Summary, format_truncated_list
from forno.data.tables import File
from forno.errors import FornoError
from forno.progress import Progress, ignore_progress

SIZES = (32, 64, 128, 256, 512, 1024)
MAX_DEFAULT_SIZE = 128
DEFAULT_HOLDOUT = 0.1

# What stays in memory of an image once it is written. `hash` is in [0, 1).
_RECORD = np.dtype([("sides", "i4", 2), ("hash", "f8"), ("thumbnail", "u1", THUMBNAIL_SHAPE)])


def prepare(
    photos: Path | str,
    out: Path | str,
    *,
    labels: Path | str | Sequence[Path | str] | None = None,
    file_column: str | None = None,
    columns: ColumnKinds = None,
    size: int | None = None,
    fit: str = "crop",
    attributes: Collection[str] | None = None,
    holdout: float | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> Summary:
    """Write the images of a directory or zip file to `out` as a dataset of square images.

    `labels` is one table or several; by default, those among the images, or else subdirectories.
    `file_column` names the column of file names, and `columns` maps column names to kinds; both
    are otherwise inferred. `attributes` keeps only those columns or tags; an empty list ignores all
    labels. `holdout` is the test fraction: by default 0.1, unless the input has a split.
    """
    source, output_directory = Path(photos), Path(out)
    if size is not None and size not in SIZES:
        raise FornoError(f"size must be one of {', '.join(map(str, SIZES))}, got {size}.")
    check_fit(fit)
    if holdout is not None and not 0 <= holdout < 1:
        raise FornoError(f"holdout must be at least 0 and below 1, got {holdout}.")
    tables = [*map(Path, [labels] if isinstance(labels, Path | str) else labels or ())]
    selection = None if attributes is None else parse_names(attributes)

    progress("Finding images", 0)
    with (
        stage_dataset(output_directory, source, tables, overwrite) as stage,
        open_sources(source) as sources,
    ):
        if not sources.images:
            raise make_no_images_error(source, sources)
        origin, parsed = _find_labels(sources, source, tables, selection, file_column, columns)
        if parsed.is_unusable:
            raise FornoError(
                f"{origin} has no usable column: {'; '.join(parsed.schema)}. Declare one with "
                "--column NAME=KIND, or pass --no-labels."
            )
        size = size or _choose_size(sources, fit)
        records = _convert_images(sources, stage.directory, size, fit, progress)
        indices = np.flatnonzero(records["sides"][:, 0])
        if not indices.size:
            raise make_no_images_error(source, sources)
        names = [name for name in sources.images if name not in sources.skipped]
        records, notes = records[indices], parsed.notes
        duplicates = find_duplicates(records["thumbnail"])
        split = {n: parsed.held_out.get(i) for n, i in zip(names, indices.tolist(), strict=True)}
        if holdout is None:
            holdout = 0 if parsed.held_out or parsed.from_dataset else DEFAULT_HOLDOUT
            if holdout and (kept_count := len(split.keys() & stage.old_split)):
                split = {name: stage.old_split.get(name) for name in names}
                notes.append(f"{kept_count:,} images keep their split from the replaced dataset.")
        elif parsed.held_out:
            notes.append("--holdout applies only to images whose split is not specified.")
        held_out = _split_images(split, records["hash"], holdout, duplicates, notes)

        values = {name: column[indices] for name, column in parsed.values.items()}
        matrix = np.array(list(values.values()), np.float64).reshape(len(values), len(names)).T
        kinds = dict.fromkeys(parsed.numbers, "number")
        inferred = [
            infer_attribute(n, v, kinds.get(n), parsed.categories.get(n)) for n, v in values.items()
        ]
        files = [format_image_name(index) for index in indices.tolist()]
        sides = zip(files, records["sides"][:, int(fit == "pad")].tolist(), strict=True)
        upscaled = {file: side for file, side in sides if side < size}
        write_metadata(
            stage.directory, files, inferred, matrix, sources=names, source_resolutions=upscaled,
            held_out=held_out if held_out.any() else None, model_labelled=parsed.model_labelled,
        )  # fmt: skip
        write_imagefolder(open_dataset(stage.directory))

    if conflict_count := sum(len({matrix[i].tobytes() for i in group}) > 1 for group in duplicates):
        notes.append(f"Groups of duplicates whose labels disagree: {conflict_count:,}.")
    if sources.others:
        notes.append(f"Not images: {format_truncated_list(sources.others)}.")
    if not origin and selection is None and (unused := format_truncated_list([*sources.tables])):
        notes.append(f"To use a table, name it with --labels: {unused}.")
    short_sides = records["sides"][:, 0]
    return Summary(
        dataset=open_dataset(output_directory),
        short_sides=(int(short_sides.min()), int(np.median(short_sides)), int(short_sides.max())),
        enlarged=len(upscaled),
        labels_from=(origin or "the subdirectories") if values else None,
        schema=parsed.schema,
        unlabelled=[names[i] for i in np.flatnonzero(np.isnan(matrix).all(axis=1)) if values],
        duplicates=[[names[index] for index in group] for group in duplicates],
        skipped=dict(sorted(sources.skipped.items())),
        notes=notes + stage.notes,
    )


def _find_labels(
    sources: SourceFiles,
    root: Path,
    tables: Sequence[Path],
    selection: Collection[str] | None,
    file_column: str | None,
    columns: ColumnKinds,
) -> tuple[str, Labels]:
    """Return the names of the label files, if there are any, and the labels."""
    if selection is not None and not selection:
        return "", Labels()
    images = list(sources.images)
    paths = {path.resolve(): path for path in tables}
    files: list[File] = list(paths.values())
    # By file name: the directory among the images in which each table is stored.
    stored = {
        str(paths.get(file.resolve(), file) if isinstance(file, Path) and paths else file): name
        for name, file in sources.tables.items()
    }
    files = files or [sources.tables[name] for name in find_label_files(sources.tables, images)]
    if not files:
        if file_column is not None:
            raise FornoError("--file-column needs a table. Pass one with --labels.")
        return "", read_directory_labels(images, selection, columns)
    return format_truncated_list([*map(str, files)]), read_labels(
        files, images, selection, root_name=root.resolve().name, file_column=file_column,
        directories={file: name[: name.rfind("/") + 1] for file, name in stored.items()},
        columns=columns,
    )  # fmt: skip


def _split_images(
    split: dict[str, bool | None],
    hashes: np.ndarray,
    holdout: float,
    duplicates: list[list[int]],
    notes: list[str],
) -> np.ndarray:
    """Return whether each image is held out. `split` has None for those that are unspecified."""
    names, specified = list(split), {i: v for i, v in enumerate(split.values()) if v is not None}
    held_out = assign_split(hashes, holdout, duplicates, specified)
    if moved := [names[index] for index, value in specified.items() if held_out[index] != value]:
        notes.append(f"Moved to train, where their duplicates are: {format_truncated_list(moved)}.")
    if held_out.all():
        held_out[:] = False
        notes.append("Nothing is held out, because nothing would be left to train on.")
    return held_out


def _choose_size(sources: SourceFiles, fit: str) -> int:
    """Return the largest size that upscales at most half of a sample of the images."""
    sample = dict(list(sources.images.items())[:: len(sources.images) // 200 + 1])
    batches = decode_images(sample, read_image_sides, {})  # failures are reported on conversion
    sides = [lengths[fit == "pad"] for batch in batches for lengths in batch.values()]
    median_side = min(sorted(sides)[len(sides) // 2] if sides else 0, MAX_DEFAULT_SIZE)
    return max((size for size in SIZES if size <= median_side), default=SIZES[0])


def _convert_images(
    sources: SourceFiles, directory: Path, size: int, fit: str, progress: Progress
) -> np.ndarray:
    """Write every readable image and return their records. Those of the others stay zero."""
    indices = {name: index for index, name in enumerate(sources.images)}
    records = np.zeros(len(indices), _RECORD)
    (directory / IMAGE_DIRECTORY).mkdir()

    def convert_image(data: io.BytesIO) -> tuple[io.BytesIO, tuple]:
        # Twice the size, so that the last downscaling step uses the better filter.
        image = resize_to_square(read_photo(data, min_size=2 * size), size, fit)
        image.save(png := io.BytesIO(), "PNG", compress_level=1)
        content_hash = int.from_bytes(hashlib.sha256(data.getvalue()).digest()[:6]) / 2**48
        return png, (read_image_sides(data), content_hash, make_thumbnail(image))

    for batch in decode_images(sources.images, convert_image, sources.skipped, progress=progress):
        for name, (png, record) in batch.items():
            (directory / format_image_name(indices[name])).write_bytes(png.getvalue())
            records[indices[name]] = record
    return records
