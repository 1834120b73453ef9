"""`forno import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from forno.cli.options import Overwrite

OPTION_BY_KIND = {
    "generator": "--model",
    "classifier": "--classifier",
    "view regressor": "--view-model",
}


def import_(
    checkpoint: Annotated[Path, Argument(help="A generator, classifier or view regressor.")],
    out: Annotated[Path, Option(metavar="MODEL", help="The safetensors file to write.")],
    attributes: Annotated[
        str | None, Option(help="The ingredients in order, as in a,b,c. Default: the papers' ten.")
    ] = None,
    scale_unit: Annotated[
        str, Option(help="The diameter that the checkpoint's scale 1 means: half-frame or frame.")
    ] = "half-frame",
    classifier: Annotated[
        Path | None, Option(help="The imported classifier that this generator was trained with.")
    ] = None,
    view_model: Annotated[
        Path | None, Option(help="The imported regressor that this generator was trained with.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Convert a checkpoint of the MPG papers' authors, without running code from it."""
    from forno.importing.api import import_checkpoint

    result = import_checkpoint(
        checkpoint, out, attributes=attributes, scale_unit=scale_unit, classifier=classifier,
        view_model=view_model, overwrite=overwrite,
    )  # fmt: skip
    echo(f"Wrote a {result.kind} to {out}, for use as {OPTION_BY_KIND[result.kind]}.")
    echo(f"Attributes: {', '.join(result.attributes)}.")
