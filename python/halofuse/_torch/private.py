"""Every use of PyTorch's private or C interfaces, each with a public fallback."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch


def _public_current_stream(device_index: int) -> int:
    return int(torch.cuda.current_stream(device_index).cuda_stream)


current_stream: Callable[[int], int] = getattr(
    torch._C, "_cuda_getCurrentRawStream", _public_current_stream
)


def eager_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply`, less several microseconds of preparation that only functorch needs."""
    in_functorch = getattr(torch._C, "_are_functorch_transforms_active", lambda: True)
    direct = super(torch.autograd.Function, function).apply  # type: ignore[misc]

    def apply(*arguments: object) -> Any:
        return function.apply(*arguments) if in_functorch() else direct(*arguments)

    return apply


@functools.cache
def parallel_for() -> int:
    """The address of `torch_parallel_for` (torch 2.10 on), or 0 for the core's own threads.

    Sharing torch's pool avoids competing with its workers, which spin for a while after each use.
    """
    folder = Path(torch.__file__).parent / "lib"
    for name in ("libtorch_cpu.so", "libtorch_cpu.dylib", "torch_cpu.dll"):
        try:
            function = ctypes.CDLL(str(folder / name)).torch_parallel_for
        except (OSError, AttributeError):
            continue
        return ctypes.cast(function, ctypes.c_void_p).value or 0
    return 0
