"""Which back ends there are, and which of their kernels run."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from halofuse._base import core


@dataclass(frozen=True)
class Backend:
    """`detail` says what compiles the kernels, and for what; or, if they cannot run, why not.

    Example:
        >>> cuda = halofuse.backends().cuda
        >>> advice = "ready" if cuda.available else cuda.detail
    """

    built: bool
    available: bool
    detail: str


@dataclass(frozen=True)
class KernelCache:
    """Where compiled kernels are kept. `obstacle` says why no new one is, or is empty."""

    folder: str = ""
    kernels: int = 0
    bytes: int = 0
    most_bytes: int = 0
    obstacle: str = ""


@dataclass(frozen=True)
class Backends:
    """`instruction_set` is the one in use, and `instruction_sets` all that could be.

    Example:
        >>> found = halofuse.backends()
        >>> found.instruction_set in found.instruction_sets
        True
    """

    cpu: Backend
    cuda: Backend
    metal: Backend
    instruction_set: str
    instruction_sets: tuple[str, ...]
    hip: Backend = Backend(built=False, available=False, detail="")
    cache: KernelCache = KernelCache()


small_cases: dict[str, Callable[..., Any]] = {}
"""For the check on first use. The layers above say how their operators are called."""


def _threads() -> int:
    """torch's limit holds for arrays too: a DataLoader's worker must not take every core."""
    return getattr(sys.modules.get("torch"), "get_num_threads", int)()


def _compiler_folders() -> list[str]:
    """Wherever NVRTC comes with PyTorch, JAX or CuPy: in pip's packages, or a conda environment."""
    libraries = "bin" if sys.platform == "win32" else "lib"
    folders = ["torch/lib", f"nvidia/cu13/{libraries}", f"nvidia/cuda_nvrtc/{libraries}"]
    if sys.platform == "win32":
        folders.append("nvidia/cu13/bin/x86_64")
    # A relative entry is the working folder, which holds the user's data and not packages.
    roots = [root for root in sys.path if isinstance(root, str) and os.path.isabs(root)]
    of_conda = ["Library/bin", "bin"] if sys.platform == "win32" else ["lib"]
    return [
        *(os.path.join(root, folder) for root in roots for folder in folders),
        *(os.path.join(sys.prefix, folder) for folder in of_conda),
    ]


core.search_for_compilers_in(_compiler_folders())
core.host.threads = _threads
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(core.host, "is_forked", True))


def metal_obstacle() -> str:
    """Why the Metal kernels cannot run here; empty if they can."""
    if sys.platform != "darwin" and "torch" not in sys.modules:
        return "Metal needs macOS"
    try:
        import torch
    except ImportError:
        return "the Metal kernels run through PyTorch: pip install 'torch>=2.7'"
    if not torch.backends.mps.is_available():
        return "Metal needs macOS, and a PyTorch with the mps device"
    if not hasattr(torch.mps, "compile_shader"):
        return f"Metal needs torch 2.7 or later, not {torch.__version__}: pip install -U torch"
    return ""


def _gpus(status: core.GpuStatus) -> Backend:
    each = [gpu.obstacle or f"{gpu.architecture}, by {gpu.compiler}" for gpu in status.gpus]
    if len(set(each)) > 1:
        each = [f"GPU {index}: {text}" for index, text in enumerate(each)]
    return Backend(True, not status.obstacle, "; ".join(dict.fromkeys(each)) or status.obstacle)


def _cuda() -> Backend:
    if getattr(sys.modules.get("torch.version"), "hip", None):
        return Backend(True, False, "this PyTorch is for ROCm")
    return _gpus(core.cuda_status())


def _hip() -> Backend:
    if os.path.exists("/dev/kfd"):  # AMD's driver. The runtime comes with PyTorch.
        with suppress(ImportError):
            importlib.import_module("torch")
    return _gpus(core.hip_status())


def _cache() -> KernelCache:
    cache = core.cache_status()
    return KernelCache(
        str(cache.folder), cache.kernels, cache.bytes, cache.most_bytes, cache.obstacle
    )


def backends() -> Backends:
    """Report what can run here, the CPU instruction set in use, and the cache of GPU kernels.

    Example:
        >>> halofuse.backends().cpu.available
        True
    """
    sets = tuple(map(core.name_of, core.instruction_sets()))
    forced = core.host.instruction_set
    in_use = sets[-1] if forced is None else core.name_of(forced)
    hip, no_metal = _hip(), metal_obstacle()
    return Backends(
        cpu=Backend(built=True, available=True, detail=in_use),
        cuda=_cuda(),
        metal=Backend(
            built=True, available=not no_metal, detail=no_metal or "compiled on first use"
        ),
        instruction_set=in_use,
        instruction_sets=sets,
        hip=hip,
        cache=_cache(),
    )


@contextmanager
def force_kernels(
    *, instruction_set: str | None = None, general_cuda: bool = False
) -> Iterator[None]:
    """Override the choice of kernels, for tests and benchmarks.

    It applies to the whole process, because autograd runs backward passes on threads of its own.

    Args:
        instruction_set: One of `backends().instruction_sets`.
        general_cuda: Run the kernels that all GPUs share, even where a tuned one applies.

    Example:
        >>> narrowest = halofuse.backends().instruction_sets[0]
        >>> with halofuse.force_kernels(instruction_set=narrowest):
        ...     halofuse.backends().instruction_set == narrowest
        True
    """
    host, sets = core.host, {core.name_of(one): one for one in core.instruction_sets()}
    if instruction_set is not None and instruction_set not in sets:
        raise ValueError(
            f"force_kernels: instruction_set must be one of {list(sets)} here; "
            f"got {instruction_set!r}"
        )
    before = host.instruction_set, host.general_kernels
    host.instruction_set = None if instruction_set is None else sets[instruction_set]
    host.general_kernels = bool(general_cuda)
    try:
        yield
    finally:
        host.instruction_set, host.general_kernels = before
