"""`forno train`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from forno.cli.console import is_main_process, progress_bar
from forno.cli.options import Backbones, Device, Kimg, Precision

MIRROR_HELP = "Augment with horizontal flips, unless they are found to change a label."


def estimate_overhead(start_time: float) -> float:
    """Return the import time since `start_time`, plus 50% for interpreter start and exit."""
    return 1.5 * (time.monotonic() - start_time)


def train(
    datasets: Annotated[list[Path], Argument(help="Datasets from `forno prepare` or `render`.")],
    out: Annotated[Path, Option(help="The run directory. An existing run resumes.")],
    preset: Annotated[
        str | None,
        Option(help="fast (default), pizza (with views), long (for hours), mpg2021, mpg2020, …"),
    ] = None,
    init: Annotated[
        str | None, Option(help="A model to fine-tune. 'bundled' is the pizza model.")
    ] = None,
    keep_attributes: Annotated[
        bool, Option("--keep-attributes", help="Keep those of --init, by replaying its images.")
    ] = False,
    minutes: Annotated[float | None, Option(help="Stop after this long. Default: 15.")] = None,
    kimg: Kimg = None,
    seed: Annotated[int | None, Option(min=0, help="The random seed. Default: 0.")] = None,
    view: Annotated[
        bool | None,
        Option("--view/--no-view", help="Learn view control. The images must show pizza."),
    ] = None,
    view_model: Annotated[
        Path | None, Option(help="Learn view control with a regressor from `forno train-view`.")
    ] = None,
    width: Annotated[int | None, Option(help="Channels at low resolutions.")] = None,
    batch: Annotated[int | None, Option(help="The batch size, over all ranks.")] = None,
    accumulate: Annotated[int, Option(min=1, help="Gradient accumulation steps per batch.")] = 1,
    augment: Annotated[
        bool | None, Option("--augment", help="Adaptive augmentation, for the mpg presets.")
    ] = None,
    mirror: Annotated[bool | None, Option(help=MIRROR_HELP)] = None,
    compile: Annotated[
        bool, Option("--compile", help="Use torch.compile, which takes minutes to start.")
    ] = False,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Write curves and samples to OUT/tensorboard.")
    ] = False,
    backbone: Annotated[
        str | None, Option(help="A timm network to replace the preset's backbone.")
    ] = None,
    backbones: Backbones = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Train a model on your images."""
    start_time = time.monotonic()
    from forno import train  # seconds of imports, which count towards --minutes

    with progress_bar() as progress:
        model = train(
            datasets, out, preset=preset, init=init, minutes=minutes, kimg=kimg, seed=seed,
            view=view, view_model=view_model, width=width, batch=batch, accumulate=accumulate,
            augment=augment, mirror=mirror, compile=compile, backbones=backbones, device=device,
            keep_attributes=keep_attributes, tensorboard=tensorboard, backbone=backbone,
            precision=precision, progress=progress, elapsed_seconds=estimate_overhead(start_time),
        )  # fmt: skip
    if is_main_process():
        echo(f"Wrote {out / 'model.safetensors'} after {model.training['images'] / 1000:.1f} kimg.")
