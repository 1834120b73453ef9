"""Safetensors files with a JSON header that records their kind and format version."""

import hashlib
import json
import textwrap
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from forno.errors import FornoError, check_version, is_out_of_memory
from forno.storage.atomic import atomic_write, check_overwrite
from forno.storage.migrations import migrate_weights

BUNDLED_DIRECTORY = Path(__file__).parents[1] / "bundled"
VERSIONS = dict.fromkeys(
    ("model", "checkpoint", "view regressor", "classifier", "retrieval model", "referee"), 2
)
"""The current format version of each kind of file."""

Network = TypeVar("Network", bound=nn.Module)
_LOAD_ERRORS = (AttributeError, FornoError, LookupError, RuntimeError, TypeError, ValueError)


def save_weights(
    path: Path, kind: str, header: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> None:
    """Write `tensors` with a JSON `header`, atomically."""
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    if kind == "checkpoint":
        header = {**header, "crc": _compute_crc(cpu_tensors)}
    metadata = json.dumps({"kind": kind, "version": VERSIONS[kind], **header})
    with atomic_write(path) as partial:
        partial.write_bytes(safetensors.torch.save(cpu_tensors, {"forno": metadata}))


def cast_kernels_to_half(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Store kernels at half precision: they are most of a backbone, and tolerate rounding."""
    return {name: tensor.half() if tensor.ndim == 4 else tensor for name, tensor in tensors.items()}


def all_finite(tensors: Iterable[Tensor]) -> bool:
    return all(tensor.isfinite().all() for tensor in tensors)


def load_weights(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the header and tensors of a file of this `kind`, migrated to today's version."""
    if not path.is_file():
        raise FornoError(f"There is no {kind} file at {path}.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["forno"])
            actual_kind, version = header.pop("kind"), int(header.pop("version"))
            if actual_kind != kind:
                raise FornoError(f"{path} contains a {actual_kind}, not a {kind}.")
            check_version(path, version, VERSIONS[kind])
            # Without the copy, a tensor stays mapped to the file and changes with it.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            if not all_finite(tensors.values()):
                raise FornoError(f"{path} is corrupt: it contains values that are not finite.")
            # The checksum depends on the order of the stored names, so it precedes the migration.
            if kind == "checkpoint" and header.pop("crc", None) != _compute_crc(tensors):
                raise FornoError(f"{path} is corrupt: its checksum is wrong.")
            return migrate_weights(kind, version, header, tensors)
    except safetensors.SafetensorError as error:
        raise FornoError(f"{path} is corrupt or is not a safetensors file ({error}).") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise FornoError(f"{path} is not a Forno {kind}: it has no valid header.") from error


def build_with_weights(build: Callable[[], Network], tensors: Mapping[str, Tensor]) -> Network:
    """Return `build()` with `tensors` loaded. Shapes are checked before any allocation."""
    with torch.device("meta"):
        build().requires_grad_(False).load_state_dict(dict(tensors), assign=True)
    with torch.random.fork_rng([]):
        network = build()
    network.load_state_dict(tensors)
    return network


@contextmanager
def wrap_load_errors(path: Path) -> Iterator[None]:
    """Report errors raised while building objects from `path` as corruption of that file."""
    try:
        yield
    except _LOAD_ERRORS as error:
        if is_out_of_memory(error):
            raise
        raise FornoError(f"{path} is corrupt: {textwrap.shorten(str(error), 300)}") from error


def check_weights_path(path: Path, overwrite: bool) -> None:
    """Reject an invalid output path before training starts."""
    if path.is_dir():
        raise FornoError(f"{path} is a directory. Name a file, such as {path / 'a.safetensors'}.")
    check_overwrite([path], overwrite)
    if not next(parent for parent in path.absolute().parents if parent.exists()).is_dir():
        raise FornoError(f"{path} cannot be written: part of that path is a file.")


def compute_fingerprint(network: nn.Module) -> str:
    """Return a hash of the weights, which identifies a network under any file name."""
    data = b"".join(tensor.numpy(force=True).tobytes() for tensor in network.state_dict().values())
    return hashlib.sha256(data).hexdigest()[:16]


def _compute_crc(tensors: Mapping[str, Tensor]) -> int:
    crc = 0
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].numpy().data, crc)
    return crc
