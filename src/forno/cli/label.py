"""`forno label`, `audit` and `relabel`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from forno.cli.console import progress_bar
from forno.cli.options import Backbones, Device, Overwrite, Precision, Seed

DatasetPath = Annotated[Path, Argument(help="A dataset made by `forno prepare`.")]


def label(
    photos: Annotated[Path, Argument(help="A directory or zip file of images.")],
    attributes: Annotated[str, Option(help='What to look for, in English: "lid,long spout".')],
    out: Annotated[Path, Option(help="The CSV file for the labels.")],
    subject: Annotated[
        str | None, Option(help="What all the images show, such as teapot. Optional.")
    ] = None,
    siglip: Annotated[
        Path | None, Option(help="A directory with a SigLIP model, for offline use.")
    ] = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Label images from attribute names alone (zero-shot)."""
    import forno

    with progress_bar() as progress:
        labelled = forno.label(
            photos, attributes, out, subject=subject, siglip=siglip, overwrite=overwrite,
            device=device, precision=precision, progress=progress,
        )  # fmt: skip
    echo(f"{labelled}\nWrote {out}. Pass it to `forno prepare` as --labels.")


def audit(
    dataset: DatasetPath,
    out: Annotated[Path, Option(help="The CSV file for the ranking.")],
    top: Annotated[int, Option(min=1, help="List at most this many labels.")] = 100_000,
    backbones: Backbones = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Rank a dataset's labels by how likely they are to be wrong."""
    import forno

    with progress_bar() as progress:
        result = forno.audit(
            dataset, out, top=top, backbones=backbones, seed=seed, overwrite=overwrite,
            device=device, precision=precision, progress=progress,
        )  # fmt: skip
    echo(
        f"{result}\nWrote {out}, likely errors first. Put yes, no, unknown or a number in its "
        "'correction' column, and pass it to `forno relabel` as --corrections."
    )


def relabel(
    dataset: DatasetPath,
    out: Annotated[Path, Option(help="The CSV file for the new labels.")],
    corrections: Annotated[
        list[Path] | None, Option(help="An audit's table with corrections in it. Repeatable.")
    ] = None,
    drop: Annotated[str, Option(help="Omit these attributes, as in a,b,c.")] = "",
    min_count: Annotated[
        int, Option(min=0, help="Omit binary attributes with fewer positive images.")
    ] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Write a dataset's labels as a new table, with corrections applied."""
    import forno

    result = forno.relabel(
        dataset, out, corrections=corrections or (), drop=drop, min_count=min_count,
        overwrite=overwrite,
    )  # fmt: skip
    echo(f"{result}\nPass it to `forno prepare` as --labels.")
