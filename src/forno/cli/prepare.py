"""`forno prepare`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from forno.cli.console import progress_bar
from forno.errors import FornoError


def prepare(
    photos: Annotated[Path, Argument(help="A directory or zip file of images.")],
    out: Annotated[Path, Option(help="The directory for the dataset.")],
    labels: Annotated[
        list[Path] | None,
        Option(help="A label table. Repeatable. Default: tables or subdirectories in PHOTOS."),
    ] = None,
    file_column: Annotated[
        str | None, Option(help="The column of file names. Default: inferred.")
    ] = None,
    column: Annotated[
        list[str] | None,
        Option(help="NAME=KIND: binary, number, category, tags, split or ignore. Repeatable."),
    ] = None,
    size: Annotated[
        int | None,
        Option(help="A power of two, 32 to 1024. Default: what the images support, up to 128."),
    ] = None,
    fit: Annotated[str, Option(help="How images become square: crop, pad or squash.")] = "crop",
    attributes: Annotated[
        str | None, Option(help="Keep only these columns or tags, as in a,b,c.")
    ] = None,
    no_labels: Annotated[
        bool, Option("--no-labels", help="Ignore label files and subdirectory names.")
    ] = False,
    holdout: Annotated[
        float | None,
        Option(help="The test fraction. Default: 0.1, unless the input has a split."),
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a dataset in --out.")] = False,
) -> None:
    """Convert images and their labels to a dataset."""
    from forno.data.prepare import prepare as prepare_dataset

    if no_labels and (labels or attributes or file_column or column):
        raise FornoError("--no-labels cannot be combined with options that select labels.")
    with progress_bar() as progress:
        summary = prepare_dataset(
            photos, out, labels=labels, file_column=file_column, columns=column, size=size, fit=fit,
            attributes=[] if no_labels else attributes or None, holdout=holdout,
            overwrite=overwrite, progress=progress,
        )  # fmt: skip
    typer.echo(str(summary))
