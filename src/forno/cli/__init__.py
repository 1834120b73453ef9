"""The `forno` command: each subcommand parses, calls the Python API and prints."""

import atexit
import gc
import io
import logging
import signal
import sys
import textwrap
from typing import Annotated

import typer

from forno import __version__
from forno.cli.analyze import compare_models, interpolate, sefa, traverse
from forno.cli.auxiliary import train_classifier, train_retrieval, train_view
from forno.cli.edit import edit, predict
from forno.cli.evaluate import compare, evaluate
from forno.cli.export import export, push
from forno.cli.generate import generate, info
from forno.cli.importing import import_
from forno.cli.label import audit, label, relabel
from forno.cli.prepare import prepare
from forno.cli.render import render
from forno.cli.reproduce import compare_labels, reproduce
from forno.cli.studio import studio
from forno.cli.train import train
from forno.errors import FornoError, is_out_of_memory

app = typer.Typer(
    add_completion=False, no_args_is_help=True,
    pretty_exceptions_enable=False, rich_markup_mode=None,
)  # fmt: skip
COMMANDS = (
    generate, studio, edit, predict, info, export, prepare, label, audit, relabel, train, render,
    train_view, train_classifier, train_retrieval, evaluate, compare, traverse, sefa, import_,
    reproduce, compare_labels, compare_models, interpolate, push,
)  # fmt: skip
for command in COMMANDS:
    app.command(command.__name__.strip("_").replace("_", "-"))(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"forno {__version__}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Generate images from attributes, and train the models that generate them."""


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)  # looked up late: a progress bar replaces it


def _reduce_gc_overhead() -> None:
    """Importing PyTorch creates many long-lived objects, which each full collection scans."""
    threshold0, threshold1, _ = gc.get_threshold()
    gc.set_threshold(threshold0, threshold1, 200)  # no full collection during imports
    atexit.register(gc.freeze)  # or at exit


def main() -> None:
    _reduce_gc_overhead()
    for stream in (sys.stdout, sys.stderr):  # redirected on Windows, they use a legacy code page
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("forno")
    logger.handlers, logger.propagate = [_StderrHandler()], False
    logger.setLevel(logging.INFO)
    # The default action skips `finally` blocks, which remove partial files and release locks.
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="forno")
    except (FornoError, OSError) as error:
        sys.exit(f"Error: {error}")
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        sys.exit(
            f"Error: Out of memory ({textwrap.shorten(str(error), 200) or 'MemoryError'}).\n"
            "When training, lower --batch, or raise --accumulate to split each batch of `forno "
            "train`. Otherwise, close other programs or choose another --device."
        )
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
