"""CPU core count and allocator settings. This module does not import PyTorch."""

import ctypes
import os
import platform


def count_cpu_cores() -> int:
    """Count the cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def retain_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the OS, which causes page faults on reuse."""
    if platform.libc_ver()[0] == "glibc":
        for parameter in (-1, -3):  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD
            ctypes.CDLL(None).mallopt(parameter, 1 << 30)
