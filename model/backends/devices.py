"""Validates device names and selects the device for each worker."""

import ctypes
import logging
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from combo_beam.corpus.errors import UsageError, describe_error


def check_device_name(device: str) -> None:
    """Raises `UsageError` unless `device` is a valid device name. The device need not exist."""
    if not re.fullmatch(r"auto|cpu|cpu-float32|cuda(:\d+)?", device):
        raise UsageError(f"unknown device {device!r}; expected auto, cpu, cpu-float32, cuda or cuda:N")


class _GpuInventory(NamedTuple):
    listed_count: int = 0
    """The number of GPUs that torch lists, usable or not."""
    errors: Mapping[int, str] = {}
    """Maps the index of each unusable GPU to the reason."""


@cache
def _inspect_gpus() -> _GpuInventory:
    try:  # Importing torch takes seconds, so it is skipped if there is no driver.
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        import torch
    except OSError, ImportError:  # The CPU image has no torch.
        return _GpuInventory()
    # The count comes from NVML, which also lists GPUs that the CUDA runtime cannot use.
    gpu_count = torch.cuda.device_count()
    errors = {}
    with warnings.catch_warnings(action="ignore"):
        for gpu_index in range(gpu_count):
            try:
                # This call raises if the driver is too old.
                major, minor = torch.cuda.get_device_capability(gpu_index)
                if not _has_kernels(torch.cuda.get_arch_list(), major, minor):
                    errors[gpu_index] = (
                        f"this build of torch has no kernels for compute capability {major}.{minor}"
                    )
            except Exception as error:
                errors[gpu_index] = describe_error(error)
    return _GpuInventory(listed_count=gpu_count, errors=errors)


def _has_kernels(architectures: Sequence[str], major: int, minor: int) -> bool:
    """Returns whether a build for `architectures` runs on compute capability `major`.`minor`.

    Machine code (`sm_80`) runs on later minor versions, and PTX (`compute_80`) on all later versions.
    """
    matches = (re.fullmatch(r"(sm|compute)_(\d+)(\d)[a-z]?", name) for name in architectures)
    builds = [(match[1], int(match[2]), int(match[3])) for match in matches if match]
    return not builds or any(
        (build_major, build_minor) <= (major, minor) and (prefix == "compute" or build_major == major)
        for prefix, build_major, build_minor in builds
    )


def count_usable_gpus() -> int:
    """Returns the number of GPUs that torch can run on."""
    inventory = _inspect_gpus()
    return inventory.listed_count - len(inventory.errors)


def resolve_device(device: str, worker_index: int = 0) -> str:
    """Selects the device for one worker of this machine.

    Args:
        device: "auto", "cpu", "cpu-float32", "cuda" or "cuda:N".
        worker_index: The worker's index on this machine. Usable GPUs are assigned round-robin.

    Returns:
        "cpu", "cpu-float32" or "cuda:N".

    Raises:
        UsageError: `device` is unknown, or names a GPU that cannot be used.
    """
    check_device_name(device)
    if device.startswith("cpu"):
        return device
    errors = _inspect_gpus().errors
    gpu_count = count_usable_gpus() + len(errors)
    usable_indices = [index for index in range(gpu_count) if index not in errors]
    if device == "auto" and not usable_indices:
        if errors:
            _warn_about_cpu_fallback(next(iter(errors.values())))
        return "cpu"
    if not usable_indices:
        cause = f" that it can use: {next(iter(errors.values()))}" if errors else ""
        raise UsageError(f"device {device!r} is unavailable: torch finds no CUDA GPU on this machine{cause}")
    gpu_index = int(device.partition(":")[2] or usable_indices[worker_index % len(usable_indices)])
    if gpu_index not in usable_indices:
        reason = errors.get(gpu_index, f"this machine has only {gpu_count} GPU(s)")
        raise UsageError(f"device {device!r} is unavailable: {reason}")
    return f"cuda:{gpu_index}"


def resolve_torch_device(device: str) -> str:
    """Resolves `device` like `resolve_device`, and returns torch's name, which has no precision suffix."""
    return resolve_device(device).removesuffix("-float32")


@cache
def _warn_about_cpu_fallback(reason: str) -> None:
    logging.getLogger(__name__).warning("Using the CPU, since the GPU is unusable: %s", reason)
