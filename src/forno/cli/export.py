"""`forno export` and `forno push`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

import forno
from forno.cli.console import progress_bar
from forno.cli.options import ModelPath, Overwrite, Truncation


def export(
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    model: ModelPath = None,
    truncation: Truncation = 1.0,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as an ONNX file, which runs without PyTorch."""
    with progress_bar() as progress:
        error = forno.export(
            out, model=model, truncation=truncation, overwrite=overwrite, progress=progress
        )
    echo(f"Wrote {out}. Its pixels differ from PyTorch's by at most {error:.1e}.")


def push(
    model: Annotated[str, Argument(help="A model file or run directory.")],
    repository: Annotated[str, Argument(metavar="OWNER/NAME")],
    public: Annotated[bool, Option("--public", help="Default: a private repository.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Update an existing one.")] = False,
) -> None:
    """Upload a model to the Hugging Face Hub, with a generated model card."""
    echo(f"Uploaded to {forno.push(model, repository, public=public, overwrite=overwrite)}.")
