"""Replacing the dataset in an output directory only once the new one is complete."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from forno.data import dataset
from forno.data.dataset import CORRECTIONS_FILE, METADATA_FILE, SIDECAR_FILE, open_dataset
from forno.data.imagefolder import remove_imagefolder
from forno.errors import FornoError
from forno.storage.atomic import lock_output_directory, make_partial_path

IMAGE_DIRECTORY = "images"


class Stage(NamedTuple):
    directory: Path
    old_split: dict[str, bool]  # whether each source of the replaced dataset was held out
    notes: list[str]  # filled when the block ends


def format_image_name(index: int) -> str:
    return f"{IMAGE_DIRECTORY}/{index:06d}.png"


@contextmanager
def stage_dataset(
    directory: Path, source: Path, tables: Sequence[Path], overwrite: bool
) -> Iterator[Stage]:
    """Lock `directory`, and yield a hidden one whose dataset moves there if the block succeeds."""
    if source.resolve().is_relative_to(directory.resolve()):
        raise FornoError(f"{directory} contains the input images. Choose another --out.")
    if (directory / METADATA_FILE).resolve() in (table.resolve() for table in tables):
        raise FornoError(f"{directory / METADATA_FILE} would be replaced. Choose another --out.")
    with lock_output_directory(directory):
        if any(not path.name.startswith(".") for path in directory.iterdir()):
            if not (directory / SIDECAR_FILE).exists():
                raise FornoError(f"{directory} is not empty or a dataset. Choose another --out.")
            if not overwrite:
                raise FornoError(f"{directory} already has a dataset. Replace it with --overwrite.")
        stage = Stage(make_partial_path(directory), {}, [])
        old_files: tuple[str, ...] = ()
        with suppress(FornoError):  # no dataset, or one too corrupt to list its files
            old_dataset = open_dataset(directory)
            old_files = old_dataset.files
            stage.old_split.update(zip(old_dataset.sources, old_dataset.held_out, strict=False))
        try:
            stage.directory.mkdir()
            yield stage
            _back_up_corrections(directory, stage.notes)
            _move_dataset(stage.directory, directory, old_files)
        finally:
            shutil.rmtree(stage.directory, ignore_errors=True)


def _back_up_corrections(directory: Path, notes: list[str]) -> None:
    """Corrections refer to the old images, and a new image may have an old one's name."""
    if (directory / CORRECTIONS_FILE).exists():
        backup = next(p for n in count(1) if not (p := directory / f"corrections-{n}.csv").exists())
        (directory / CORRECTIONS_FILE).rename(backup)
        notes.append(
            f"The old dataset's corrections are now in {backup}. If the new labels lack them, "
            f"apply them with `forno relabel {directory} --corrections {backup} --out TABLE`."
        )


def _move_dataset(source: Path, target: Path, old_files: tuple[str, ...]) -> None:
    # If its record remained, `generate` or `render` would treat the new dataset as its output.
    records = dataset.GENERATION_FILE, dataset.RENDER_FILE, dataset.RENDER_MODELS_FILE
    for name in (*records, METADATA_FILE):
        (target / name).unlink(missing_ok=True)
    (source / SIDECAR_FILE).replace(target / SIDECAR_FILE)  # first, so that --overwrite can retry
    for file in old_files:
        (target / file).unlink(missing_ok=True)
    remove_imagefolder(target, old_files)
    for directory in filter(Path.is_dir, list(source.iterdir())):
        _move_tree(directory, target / directory.name)
    (source / METADATA_FILE).replace(target / METADATA_FILE)


def _move_tree(source: Path, target: Path) -> None:
    if source.is_dir() and target.exists():  # it may contain files that the user added
        for path in list(source.iterdir()):
            _move_tree(path, target / path.name)
    else:
        source.replace(target)
