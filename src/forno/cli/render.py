"""`forno render`."""

from pathlib import Path
from typing import Annotated

import typer

from forno.cli.console import progress_bar


def render(
    out: Annotated[Path, typer.Option(help="The dataset directory to create, resume or extend.")],
    count: Annotated[int, typer.Option(help="The number of images.")] = 1000,
    size: Annotated[int, typer.Option(help="The image resolution, in pixels.")] = 64,
    seed: Annotated[int, typer.Option(help="Another seed gives other pizzas and views.")] = 0,
    models: Annotated[
        list[Path] | None,
        typer.Option(help="A glTF, GLB or OBJ file, a directory of them, or Pizza3D. Repeatable."),
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Processes. Default: one per core.")] = None,
) -> None:
    """Render 3D pizzas as a dataset, with exact topping and view labels."""
    from forno.render import render as render_dataset

    with progress_bar() as progress:
        dataset = render_dataset(
            out, count=count, size=size, seed=seed, models=models or (), workers=workers,
            progress=progress,
        )  # fmt: skip
    test_count = dataset.held_out.sum()
    typer.echo(f"{out} has {len(dataset.files)} images, {test_count} of them in the test split.")
