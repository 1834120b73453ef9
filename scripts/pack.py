"""Pack the pizza photos and the `polish` preset's backbones for a machine with no network.

python scripts/pack.py DATA OUT

DATA is as for prepare_pizzas.sh. This writes OUT/pack.00, OUT/pack.01, …: one tar file in parts,
for links that limit its size. The weights become half precision. gpu.sh reads the parts.
"""

import io
import sys
import tarfile
from pathlib import Path

import safetensors.torch
import timm

from forno.training.presets import PRESETS

PART_BYTES = 40 << 20


def main(data_directory, output_directory):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", dereference=True) as archive:
        for name in ("pizzagan64", "pizzagan320", "food101-pizza"):
            archive.add(data_directory / name, f"data/{name}")
        for name in (PRESETS["polish"].backbone, PRESETS["polish"].transformer):
            weights = timm.create_model(name, pretrained=True).state_dict()
            file = safetensors.torch.save(
                {k: v.half() if v.ndim > 1 else v for k, v in weights.items()}
            )
            entry = tarfile.TarInfo(f"backbones/{name}.safetensors")
            entry.size = len(file)
            archive.addfile(entry, io.BytesIO(file))
    output_directory.mkdir(parents=True)
    packed.seek(0)
    for index, part in enumerate(iter(lambda: packed.read(PART_BYTES), b"")):
        (output_directory / f"pack.{index:02d}").write_bytes(part)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
