"""Image grids: `forno traverse`, `sefa`, `interpolate` and `compare-models`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

import forno
from forno.attributes import parse_names
from forno.cli.console import progress_bar
from forno.cli.options import Device, ModelPath, Overwrite, Precision, Seed, Truncation
from forno.cli.request import Amounts, Present, parse_request

OutputPath = Annotated[Path, Option(help="A .png or .jpg grid, or a .gif or .webp animation.")]
Steps = Annotated[int, Option(help="The number of grid columns or animation frames.")]
Captions = Annotated[bool, Option(help="Caption each image with its varied inputs.")]


def traverse(
    across: Annotated[
        str, Option(help="The horizontal axis: NAME[=FROM:TO], a category, style, seed or A,B.")
    ],
    out: OutputPath,
    down: Annotated[str | None, Option(help="The vertical axis. Default: one row.")] = None,
    model: ModelPath = None,
    present: Present = None,
    amounts: Amounts = None,
    steps: Steps = 7,
    rows: Annotated[int, Option(help="The row count for --down.")] = 5,
    seed: Seed = 0,
    truncation: Truncation = 1.0,
    captions: Captions = True,
    overwrite: Overwrite = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Generate a grid in which attributes, the view or the latent vary."""
    loaded_model = forno.load(model, device=device, precision=precision)
    request = parse_request(loaded_model, present, amounts)
    with progress_bar() as progress:
        forno.traverse(
            loaded_model, across, down, request=request, steps=steps, rows=rows,
            seed=seed, truncation=truncation, captions=captions, progress=progress,
        ).save(out, overwrite=overwrite)  # fmt: skip
    echo(f"Wrote {out}.")


def sefa(
    out: OutputPath,
    model: ModelPath = None,
    present: Present = None,
    amounts: Amounts = None,
    directions: Annotated[int, Option(help="The number of directions, strongest first.")] = 3,
    steps: Steps = 11,
    reach: Annotated[float, Option(help="The maximum offset along a direction.")] = 5.0,
    seed: Seed = 0,
    truncation: Truncation = 0.7,
    captions: Captions = True,
    overwrite: Overwrite = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Generate a grid along the style directions that change an image most."""
    loaded_model = forno.load(model, device=device, precision=precision)
    request = parse_request(loaded_model, present, amounts)
    with progress_bar() as progress:
        forno.sefa(
            loaded_model, request=request, directions=directions, steps=steps, reach=reach,
            seed=seed, truncation=truncation, captions=captions, progress=progress,
        ).save(out, overwrite=overwrite)  # fmt: skip
    echo(f"Wrote {out}.")


def interpolate(
    first: Annotated[str, Option(metavar="A,B", help="The top row's binary attributes.")],
    second: Annotated[str, Option(metavar="A,B", help="The bottom row's binary attributes.")],
    out: OutputPath,
    model: ModelPath = None,
    amounts: Amounts = None,
    steps: Steps = 7,
    rows: Annotated[int, Option(help="The number of grid rows.")] = 5,
    seed: Seed = 0,
    truncation: Truncation = 1.0,
    captions: Captions = True,
    overwrite: Overwrite = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Generate a grid that interpolates label embeddings down, and z across."""
    loaded_model = forno.load(model, device=device, precision=precision)
    top, bottom = (parse_request(loaded_model, [names], amounts) for names in (first, second))
    with progress_bar() as progress:
        forno.interpolate(
            loaded_model, top, bottom, steps=steps, rows=rows, seed=seed, truncation=truncation,
            captions=captions, progress=progress,
        ).save(out, overwrite=overwrite)  # fmt: skip
    echo(f"Wrote {out}.")


def compare_models(
    models: Annotated[list[str], Argument(help="A model file or run directory for each row.")],
    add: Annotated[str, Option(metavar="A,B", help="Binary attributes: each column adds one.")],
    out: OutputPath,
    seed: Seed = 0,
    truncation: Truncation = 1.0,
    captions: Captions = True,
    overwrite: Overwrite = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Generate a grid in which several models add attributes one after another."""
    loaded_models = {path: forno.load(path, device=device, precision=precision) for path in models}
    with progress_bar() as progress:
        forno.compare_models(
            loaded_models, parse_names(add), seed=seed, truncation=truncation, captions=captions,
            progress=progress,
        ).save(out, overwrite=overwrite)  # fmt: skip
    echo(f"Wrote {out}.")
