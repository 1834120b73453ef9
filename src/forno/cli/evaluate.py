"""`forno evaluate` and `forno compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from forno.cli.console import progress_bar
from forno.cli.options import Backbones, Device, ModelPath, Overwrite, Precision, Seed

Features = Annotated[str, Option(help="dinov2, or inception for FID and KID.")]
InceptionWeights = Annotated[Path | None, Option(help="A local torch-fidelity weights file.")]


def evaluate(
    dataset: Annotated[Path, Argument(help="The dataset that the model was trained on.")],
    out: Annotated[Path, Option(help="The directory for report.html and report.json.")],
    model: ModelPath = None,
    count: Annotated[int, Option(help="Images for realism, control and memorisation.")] = 2000,
    view_count: Annotated[int, Option(help="Images at each fixed view; 0 for none.")] = 64,
    sweep_count: Annotated[int, Option(help="Images at each swept value; 0 for none.")] = 24,
    repeats: Annotated[
        int, Option(help="Classifiers per mix of real and generated; 0 for none.")
    ] = 5,
    photos: Annotated[int, Option(help="Use at most this many real images.")] = 10_000,
    view_model: Annotated[
        Path | None, Option(help="Also predict views with this regressor.")
    ] = None,
    features: Features = "dinov2",
    inception_weights: InceptionWeights = None,
    backbones: Backbones = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Report a model's realism, attribute control, diversity and value as training data."""
    import forno
    from forno.evaluation.formatting import format_report
    from forno.evaluation.report import HTML_FILE

    loaded = forno.load(model, device=device, precision=precision)
    with progress_bar() as progress:
        report = forno.evaluate(
            dataset, out, model=loaded, count=count, view_count=view_count,
            sweep_count=sweep_count, photos=photos, view_model=view_model, features=features,
            inception_weights=inception_weights, backbones=backbones, seed=seed,
            repeats=repeats, overwrite=overwrite, progress=progress,
        )  # fmt: skip
    echo("\n".join([*format_report(report), f"Wrote {out / HTML_FILE}."]))


def compare(
    real: Annotated[Path, Argument(help="A directory of real images.")],
    other: Annotated[Path, Argument(help="The directory of images to score.")],
    out: Annotated[Path | None, Option(help="Also write the scores to this JSON file.")] = None,
    size: Annotated[int | None, Option(help="Resolution. Default: the smaller median.")] = None,
    features: Features = "dinov2",
    inception_weights: InceptionWeights = None,
    backbones: Backbones = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Measure the feature distances between two directories of images."""
    import forno
    from forno.data.summary import format_skipped_files, join_printable_lines
    from forno.evaluation.formatting import format_realism

    with progress_bar() as progress:
        scores = forno.compare(
            real, other, out, size=size, features=features, inception_weights=inception_weights,
            backbones=backbones, seed=seed, overwrite=overwrite, device=device,
            precision=precision, progress=progress,
        )  # fmt: skip
    lines = [f"Compared at {scores['size']} px.", *format_realism(scores)]
    echo(join_printable_lines(lines + format_skipped_files(scores["skipped"])))
