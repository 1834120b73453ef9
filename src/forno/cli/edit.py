"""`forno edit` and `forno predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from forno.cli.console import progress_bar
from forno.cli.options import Backbones, Device, ModelPath, Overwrite, Precision, ViewModel
from forno.cli.request import Absent, Amounts, Present, Text, parse_request

Fit = Annotated[str, Option(help="How a photo is made square: crop, pad or squash.")]


def edit(
    photo: Annotated[Path, Argument(help="The photo to change. The file is left as it is.")],
    out: Annotated[Path, Option(help="The directory for the original, reconstruction and edit.")],
    text: Text = None,
    model: ModelPath = None,
    present: Present = None,
    absent: Absent = None,
    amounts: Amounts = None,
    surroundings: Annotated[
        bool, Option("--surroundings", help="Redraw the image, background too, not pieces.")
    ] = False,
    fit: Fit = "crop",
    view_model: ViewModel = None,
    backbones: Backbones = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Change the attributes or the view of a photo."""
    import forno
    from forno.imaging.grid import format_caption

    loaded = forno.load(model, device=device, precision=precision)
    changes = parse_request(loaded, present, amounts, absent, text)
    with progress_bar() as progress:
        inversion = forno.edit(
            photo, out, changes, model=loaded, surroundings=surroundings, fit=fit,
            view_model=view_model, backbones=backbones, overwrite=overwrite, progress=progress,
        )  # fmt: skip
    for title, values in (
        ("Before", inversion.values),
        ("After", loaded.conditions.apply_changes(inversion.values, changes)),
    ):
        echo(f"{title}: {format_caption(loaded.attributes, values) or 'no attributes'}")
    echo(f"Wrote the original, the reconstruction, the edit and a sheet to {out}.")


def predict(
    photos: Annotated[list[Path], Argument(help="Photos, directories or zip files.")],
    model: ModelPath = None,
    out: Annotated[
        Path | None, Option(metavar="TABLE", help="Write a CSV table of labels instead.")
    ] = None,
    classifier: Annotated[
        Path | None, Option(help="A classifier from `forno train-classifier` or `forno import`.")
    ] = None,
    fit: Fit = "crop",
    view_model: ViewModel = None,
    backbones: Backbones = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Predict the attributes and the view of photos."""
    import forno
    from forno.models.classifier import load_classifier

    loaded = forno.load(model, device=device, precision=precision)
    reader = load_classifier(classifier, device=device, precision=precision) if classifier else None
    with progress_bar() as progress:
        predictions = forno.predict(
            photos, out, model=loaded, fit=fit, view_model=view_model, backbones=backbones,
            classifier=reader, overwrite=overwrite, progress=progress,
        )  # fmt: skip
    if out is not None:
        count = len(predictions)
        echo(f"Wrote {count:,} model-labelled row{'s' * (count != 1)} to {out}.")
        return
    attributes = loaded.attributes + (reader.attributes if reader else ())
    formats = {a.name: ".0%" if a.is_binary else ".4g" for a in attributes}
    for photo, values in predictions.items():
        line = ", ".join(f"{name} {value:{formats[name]}}" for name, value in values.items())
        echo(f"{photo}: {line}")
