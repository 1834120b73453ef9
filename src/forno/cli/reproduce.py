"""`forno reproduce` and `forno compare-labels`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from forno.cli.auxiliary import Backbone, Mirror, Preset, Size
from forno.cli.console import progress_bar
from forno.cli.evaluate import Features, InceptionWeights
from forno.cli.options import Backbones, Device, Overwrite, Precision, Seed
from forno.errors import FornoError
from forno.reproduction.published import DEFAULT_PRESETS


def reproduce(
    dataset: Annotated[Path, Argument(help="A prepared dataset with binary attributes.")],
    out: Annotated[Path, Option(help="The study's directory. An existing study resumes.")],
    minutes: Annotated[float | None, Option(help="Training time per row. Default: 20.")] = None,
    kimg: Annotated[float | None, Option(help="Instead: thousands of images per row.")] = None,
    width: Annotated[int, Option(help="Channels of the coarse layers. The papers: 512.")] = 64,
    batch: Annotated[int | None, Option(help="Batch size. Default: each preset's own.")] = None,
    backbone: Annotated[
        str, Option(help="The timm network of the classifier, retrieval model and DAMSM.")
    ] = "resnet18.a1_in1k",
    rows: Annotated[
        str | None,
        Option(
            help="Comma-separated presets, or ablations for fast's. Default: the papers', fast."
        ),
    ] = None,
    seeds: Annotated[
        str, Option(help="Every row gets the first seed, and the first row gets them all.")
    ] = "0,1,2",
    all_seeds: Annotated[bool, Option("--all-seeds", help="Give every row every seed.")] = False,
    count: Annotated[int, Option(help="Images that score each row.")] = 2000,
    view_count: Annotated[int, Option(help="Images at each fixed view; 0 for none.")] = 64,
    view_model: Annotated[Path | None, Option(help="The view regressor of the 2021 rows.")] = None,
    features: Features = "dinov2",
    inception_weights: InceptionWeights = None,
    backbones: Backbones = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Train and score every row of the two MPG papers' tables, at one budget."""
    from forno import reproduce
    from forno.reproduction.study import MARKDOWN_FILE

    try:
        parsed_seeds = [int(seed) for seed in _split_list(seeds)]
    except ValueError:
        raise FornoError(f"--seeds takes integers such as 0,1,2, got {seeds!r}.") from None
    with progress_bar() as progress:
        results = reproduce(
            dataset, out, minutes=minutes, kimg=kimg, width=width, batch=batch, backbone=backbone,
            rows=DEFAULT_PRESETS if rows is None else _split_list(rows), seeds=parsed_seeds,
            all_seeds=all_seeds, count=count, view_count=view_count, view_model=view_model,
            features=features, inception_weights=inception_weights, backbones=backbones,
            device=device, precision=precision, progress=progress,
        )  # fmt: skip
    echo(f"Wrote {out / MARKDOWN_FILE}. Runs scored so far: {len(results['costs'])}.")


def compare_labels(
    before: Annotated[Path, Argument(help="A prepared dataset with the original labels.")],
    after: Annotated[Path, Argument(help="Its images, prepared with the new labels.")],
    out: Annotated[Path, Option(help="The directory for the scores, the chart and the networks.")],
    preset: Preset = "fast",
    backbone: Backbone = "resnet50.a1_in1k",
    size: Size = None,
    kimg: Annotated[
        float | None, Option(help="Thousands of images per network. Default: 16 and 6 for fast.")
    ] = None,
    seed: Seed = 0,
    mirror: Mirror = True,
    backbones: Backbones = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Compare two labellings by the AP and MedR of networks trained on each."""
    from forno import compare_labels
    from forno.reproduction.relabelling import CHART_FILE, format_comparison

    with progress_bar() as progress:
        results = compare_labels(
            before, after, out, preset=preset, backbone=backbone, size=size, kimg=kimg, seed=seed,
            mirror=mirror, backbones=backbones, overwrite=overwrite, device=device,
            precision=precision, progress=progress,
        )  # fmt: skip
    echo("\n".join([*format_comparison(results), f"Wrote {out / CHART_FILE}."]))


def _split_list(text: str) -> list[str]:
    return text.replace(",", " ").split()
