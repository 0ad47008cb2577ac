"""Which back ends there are, and which of their kernels run."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from halofuse._base import core


@dataclass(frozen=True)
class Backend:
    """`detail` says what the kernels are built for or, if they cannot run, how to get them."""

    built: bool
    available: bool
    detail: str


@dataclass(frozen=True)
class Backends:
    """`instruction_set` is the one in use, and `instruction_sets` all that could be."""

    cpu: Backend
    cuda: Backend
    metal: Backend
    instruction_set: str
    instruction_sets: tuple[str, ...]


def _threads() -> int:
    """torch's limit holds for arrays too: a DataLoader's worker must not take every core."""
    return getattr(sys.modules.get("torch"), "get_num_threads", int)()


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


def _cuda() -> Backend:
    status = core.cuda_status()
    obstacle = status.obstacle
    if getattr(sys.modules.get("torch.version"), "hip", None):
        obstacle = "this PyTorch is for ROCm, and halofuse has no kernels for AMD GPUs"
    return Backend(status.built, not obstacle, obstacle or f"built for {status.architectures}")


def backends() -> Backends:
    """Report what this build holds, what can run here, and the CPU instruction set in use."""
    sets = tuple(map(core.name_of, core.instruction_sets()))
    forced = core.host.instruction_set
    in_use = sets[-1] if forced is None else core.name_of(forced)
    no_metal = metal_obstacle()
    return Backends(
        cpu=Backend(built=True, available=True, detail=in_use),
        cuda=_cuda(),
        metal=Backend(
            built=True, available=not no_metal, detail=no_metal or "compiled on first use"
        ),
        instruction_set=in_use,
        instruction_sets=sets,
    )


@contextmanager
def force_kernels(
    *, instruction_set: str | None = None, general_cuda: bool = False
) -> Iterator[None]:
    """Override the choice of kernels, for tests and benchmarks.

    It applies to the whole process, because autograd runs backward passes on threads of its own.

    Args:
        instruction_set: One of `backends().instruction_sets`.
        general_cuda: Run the general kernels, which Metal shares, even where a tuned one applies.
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
