"""Read a PyTorch checkpoint without running the code that a pickle can hold."""

import argparse
import pickle
import re
import warnings
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from forno.errors import FornoError

MAX_BYTES = 8 << 30  # theirs, with optimizer state, are about 1 GB


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    entries: Mapping[str, Any]
    args: Mapping[str, Any]  # the training command's options
    size: int  # in bytes, unpacked

    def get_tensors(self, entry: str) -> dict[str, Tensor]:
        """Return one network's weights, without the prefix that `DataParallel` adds."""
        weights = {k.removeprefix("module."): v for k, v in self.entries[entry].items()}
        # A tensor with stride 0 can be far larger than its storage.
        if sum(tensor.nbytes for tensor in weights.values()) > self.size:
            raise ValueError("it declares larger networks than it stores")
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise ValueError("it has weights that are not finite")
        return weights

    def get_history(self) -> dict[str, int]:
        """Return the training step and image counts, where the checkpoint records them."""
        steps = self.entries.get("batch_idx", self.entries.get("batch"))
        batch_size = self.args.get("batch_size", self.args.get("batch"))
        if not isinstance(steps, int):
            return {}
        images = {"images": steps * batch_size} if isinstance(batch_size, int) else {}
        return {"steps": steps} | images


def read_checkpoint(path: Path) -> Checkpoint:
    """Load tensors, plain containers and `argparse.Namespace`, and reject anything else."""
    if not path.is_file():
        raise FornoError(f"There is no checkpoint file at {path}.")
    if path.suffix == ".safetensors":
        raise FornoError(f"{path} is not a PyTorch checkpoint. Forno's own files need no import.")
    try:
        if (size := _get_unpacked_size(path)) > MAX_BYTES:
            raise FornoError(f"{path} is larger than {MAX_BYTES >> 30} GiB, which is the limit.")
        with torch.serialization.safe_globals([argparse.Namespace]), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they advise loading with no restriction
            entries = torch.load(path, map_location="cpu", weights_only=True)
    except (FornoError, PermissionError):
        raise
    except Exception as error:  # a corrupt pickle can raise anything
        match = re.search(r"GLOBAL (\S{1,100})", str(error))
        if match and isinstance(error, pickle.UnpicklingError):
            raise FornoError(
                f"{path} is rejected: loading it would run {match[1]!r}. Only tensors, plain "
                "values and argparse.Namespace are read."
            ) from error
        raise FornoError(
            f"{path} is not a PyTorch checkpoint, or is corrupt. If it is a zipped directory, "
            "extract it; if it was downloaded, check that it is complete."
        ) from error
    entries = entries if isinstance(entries, Mapping) else {}
    args = entries.get("args")
    args = vars(args) if isinstance(args, argparse.Namespace) else args
    return Checkpoint(path, entries, args if isinstance(args, Mapping) else {}, size)


def _get_unpacked_size(path: Path) -> int:
    if not zipfile.is_zipfile(path):  # as before PyTorch 1.6
        return path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())
