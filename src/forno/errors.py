"""Exceptions."""

import re

_OUT_OF_MEMORY = re.compile("out of memory|DefaultCPUAllocator|_ALLOC_FAILED|Invalid buffer size")


class FornoError(Exception):
    """Invalid input. The message names the cause and, if known, the fix."""


class NewerFormatError(FornoError):
    """A valid file with the format version of a later release."""


def is_out_of_memory(error: Exception) -> bool:
    """PyTorch reports most failed allocations on CPU, CUDA and MPS as a plain RuntimeError."""
    is_torch_error = isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(str(error))
    return isinstance(error, MemoryError) or bool(is_torch_error)


def check_version(path: object, version: int, max_version: int) -> None:
    if version > max_version:
        raise NewerFormatError(
            f"{path} has format version {version}, and this Forno reads up to {max_version}. "
            "Upgrade Forno to open it."
        )
