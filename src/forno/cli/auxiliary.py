"""`forno train-classifier`, `forno train-retrieval` and `forno train-view`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from forno.cli.console import progress_bar
from forno.cli.options import Backbones, Device, Kimg, Overwrite, Precision, Seed
from forno.cli.train import MIRROR_HELP, estimate_overhead

LabelledDataset = Annotated[Path, Argument(help="A labelled dataset, from `forno prepare`.")]
OutputFile = Annotated[Path, Option(metavar="FILE", help="The safetensors file to write.")]
Preset = Annotated[str, Option(help="fast, or paper for the papers' settings.")]
Backbone = Annotated[str, Option(help="Any timm network.")]
SIZE_HELP = "The network's input size, in pixels. Default: twice the dataset's, up to 224."
Size = Annotated[int | None, Option(min=32, max=512, help=SIZE_HELP)]
Mirror = Annotated[bool, Option(help=MIRROR_HELP)]
Minutes = Annotated[float | None, Option(help="Stop after this long. Default for fast: 10.")]


def train_classifier(
    dataset: LabelledDataset,
    out: OutputFile,
    preset: Preset = "fast",
    backbone: Backbone = "resnet50.a1_in1k",
    size: Size = None,
    minutes: Minutes = None,
    kimg: Kimg = None,
    seed: Seed = 0,
    mirror: Mirror = True,
    backbones: Backbones = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Train a classifier, and score it on the held-out images."""
    start_time = time.monotonic()
    from forno import train_classifier

    with progress_bar() as progress:
        training = train_classifier(
            dataset, out, preset=preset, backbone=backbone, size=size, minutes=minutes, kimg=kimg,
            seed=seed, mirror=mirror, backbones=backbones, overwrite=overwrite, device=device,
            precision=precision, progress=progress, elapsed_seconds=estimate_overhead(start_time),
        ).training  # fmt: skip
    echo(f"Wrote {out} after {training['images'] / 1000:.1f} kimg.")
    if not (test_scores := training.get("held_out")):
        echo("It is not scored: no labelled image is held out. See `forno prepare --holdout`.")
        return
    echo(f"On {test_scores['photos']:,} held-out images:")
    for name, scores in test_scores["attributes"].items():
        if scores.get("ap") is not None:
            echo(f"  {name}: AP {scores['ap']:.3f} (chance {scores['chance']:.3f})")
        elif scores.get("rmse") is not None:
            echo(f"  {name}: RMSE {scores['rmse']:.3g}")
        else:
            echo(f"  {name}: not scored, as its held-out labels are missing or constant")
    if test_scores["map"] is not None:
        echo(f"mAP {test_scores['map']:.3f} (chance {test_scores['chance']:.3f})")


def train_retrieval(
    dataset: LabelledDataset,
    out: OutputFile,
    preset: Preset = "fast",
    backbone: Backbone = "resnet50.a1_in1k",
    size: Size = None,
    minutes: Minutes = None,
    kimg: Kimg = None,
    seed: Seed = 0,
    mirror: Mirror = True,
    backbones: Backbones = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Train a model that retrieves the image for a set of labels."""
    start_time = time.monotonic()
    from forno import train_retrieval

    with progress_bar() as progress:
        training = train_retrieval(
            dataset, out, preset=preset, backbone=backbone, size=size, minutes=minutes, kimg=kimg,
            seed=seed, mirror=mirror, backbones=backbones, overwrite=overwrite, device=device,
            precision=precision, progress=progress, elapsed_seconds=estimate_overhead(start_time),
        ).training  # fmt: skip
    echo(f"Wrote {out} after {training['images'] / 1000:.1f} kimg.")
    if test_scores := training.get("held_out"):
        echo(
            f"MedR {test_scores['medr']:.1f} (chance {test_scores['chance']:.1f}) "
            f"among {test_scores['lists']:,} held-out label sets. Lower is better."
        )
    else:
        echo("It is not scored: the held-out images have fewer than two label sets.")


def train_view(
    renders: Annotated[Path, Argument(help="A dataset with views, as from `forno render`.")],
    out: Annotated[Path, Option(help="The regressor's file, for `forno train --view-model`.")],
    photos: Annotated[
        Path | None, Option(help="A dataset of real photos to adapt to. It needs no labels.")
    ] = None,
    preset: Preset = "fast",
    backbone: Annotated[
        str | None, Option(help="Any timm network. Default: ResNet-18, or ResNeXt-101 for paper.")
    ] = None,
    size: Annotated[
        int | None, Option(help="The network's input size. Default: 96 px, or 224 for paper.")
    ] = None,
    minutes: Minutes = None,
    kimg: Kimg = None,
    seed: Seed = 0,
    backbones: Backbones = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Train a regressor that predicts the angle, scale and position of an image's object."""
    start_time = time.monotonic()
    from forno import train_view_reader

    with progress_bar() as progress:
        reader = train_view_reader(
            renders, out, photos=photos, preset=preset, backbone=backbone, size=size,
            minutes=minutes, kimg=kimg, seed=seed, backbones=backbones, overwrite=overwrite,
            device=device, precision=precision, progress=progress,
            elapsed_seconds=estimate_overhead(start_time),
        )  # fmt: skip
    echo(f"Wrote {out}.")
    if rmse := reader.training.get("rmse"):
        echo("RMSE on held-out renders: " + ", ".join(f"{k} {v:.3g}" for k, v in rmse.items()))
