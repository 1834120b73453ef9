"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

ModelPath = Annotated[
    str | None,  # Path would drop the "./" that marks a name as local
    Option(help="A model file, run directory or Hub OWNER/NAME[@REVISION]. Default: bundled."),
]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1, mps, …")]
Precision = Annotated[str, Option(help="auto, bf16 or float32.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files of the same names.")]
Kimg = Annotated[float | None, Option(help="Stop after this many thousand training images.")]
Seed = Annotated[int, Option(min=0, help="The random seed.")]
Truncation = Annotated[float, Option(help="From 0 to 2. Below 1: more typical, less diverse.")]
Backbones = Annotated[
    Path | None, Option(help="A directory of timm weights (NAME.safetensors), for offline use.")
]
ViewModel = Annotated[
    Path | None, Option(help="The view regressor, if the model does not use the bundled one.")
]
