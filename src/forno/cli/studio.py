"""`forno studio`."""

import os
import webbrowser
from pathlib import Path
from typing import Annotated

from typer import Option, echo

from forno.cli.options import Backbones, Device, Precision, ViewModel


def studio(
    model: Annotated[
        list[str] | None,
        Option(help="A model, or `bundled` (the default). Give two to compare them."),
    ] = None,
    dataset: Annotated[Path | None, Option(help="A dataset whose labels to review.")] = None,
    run: Annotated[Path | None, Option(help="A run directory to monitor.")] = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 selects any free port.")] = 8765,
    host: Annotated[
        str, Option(help="Any address but loopback needs a token: FORNO_TOKEN, or a random one.")
    ] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="An additional host name to accept.")
    ] = None,
    open_browser: Annotated[bool, Option("--open", help="Open the page in a browser.")] = False,
    backbones: Backbones = None,
    view_model: ViewModel = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Generate, blend and edit images in a browser."""
    from forno.studio.server import serve

    def announce_url(url: str) -> None:
        echo(f"The studio is at {url}\nPress Ctrl-C to stop it.")
        if open_browser:
            webbrowser.open(url)

    serve(
        model or (), dataset=dataset, run=run, host=host, port=port, allow_hosts=allow_host or (),
        token=os.environ.get("FORNO_TOKEN") or None, backbones=backbones, view_model=view_model,
        device=device, precision=precision, ready=announce_url,
    )  # fmt: skip
