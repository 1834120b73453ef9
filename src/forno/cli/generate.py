"""`forno generate` and `forno info`."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

import forno
from forno.cli.console import progress_bar
from forno.cli.options import Backbones, Device, ModelPath, Overwrite, Precision, Truncation
from forno.cli.request import Amounts, Present, Text, merged, parse_request
from forno.errors import FornoError
from forno.runtime.cpu import retain_freed_memory


def generate(
    out: Annotated[Path, Option(help="A directory, or a .png, .jpg or .webp file for one image.")],
    text: Text = None,
    model: ModelPath = None,
    present: Present = None,
    amounts: Amounts = None,
    table: Annotated[Path | None, Option("--from", help="A table with a request per row.")] = None,
    column: Annotated[
        list[str] | None, Option(help="NAME=KIND: how to read a column of --from. Repeatable.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="The first seed. Image i has seed + i.")] = 0,
    count: Annotated[int | None, Option(min=1, max=10**6, help="Images. Default: 1.")] = None,
    truncation: Truncation = 1.0,
    mix_seed: Annotated[int | None, Option(min=0, help="The seed of the fine layers.")] = None,
    mix_from: Annotated[int, Option(help="The coarsest of those layers, in pixels.")] = 32,
    like: Annotated[
        Path | None, Option(metavar="DATASET", help="Sample unspecified attributes from this.")
    ] = None,
    balance: Annotated[bool, Option("--balance", help="Even out rare attributes.")] = False,
    verify: Annotated[
        bool, Option("--verify", help="Resample images whose labels a classifier does not confirm.")
    ] = False,
    classifier: Annotated[Path | None, Option(help="For --verify. Default: the model's.")] = None,
    backbones: Backbones = None,
    masks: Annotated[bool, Option("--masks", help="Also write segmentation masks.")] = False,
    image_format: Annotated[
        str | None, Option("--format", help="png, jpg or webp. Default: png.")
    ] = None,
    sheet: Annotated[Path | None, Option(help="Also write a contact sheet to this file.")] = None,
    columns: Annotated[int | None, Option(min=1, help="The sheet's column count.")] = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Generate images with the requested attributes."""
    if table is not None and count is not None:
        raise FornoError("--from generates one image per row, so it takes no --count.")
    if column and table is None:
        raise FornoError("--column needs --from. For the width of --sheet, use --columns.")

    retain_freed_memory()
    loaded_model = forno.load(model, device=device, precision=precision)
    shared_request = parse_request(loaded_model, present, amounts, text=text)
    if table is None:
        requests = [shared_request] * (count or 1)
    else:
        rows = forno.read_requests(table, loaded_model.attributes, columns=column, report=echo)
        requests = [merged(row, shared_request, f"{table} and the command line") for row in rows]
    with progress_bar() as progress:
        forno.generate(
            out, requests, model=loaded_model, seed=seed, truncation=truncation,
            mix_seed=mix_seed, mix_from=mix_from, sheet=sheet, columns=columns,
            like=like, balance=balance, verify=verify, classifier=classifier, backbones=backbones,
            format=image_format, model_name=model or "bundled", masks=masks,
            overwrite=overwrite, return_paths=False, progress=progress,
        )  # fmt: skip
    echo(f"Wrote {len(requests):,} image{'s' * (len(requests) != 1)} to {out}.")


def info(model: ModelPath = None) -> None:
    """Show a model's attributes, and how it was trained."""
    from forno.inference.summary import format_model_summary

    echo(format_model_summary(forno.load(model, device="cpu")))
