"""The Metal library, compiled once, and its pipelines, each built on first use."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from halofuse._base import core
from halofuse._base.backends import metal_obstacle

_lock = threading.Lock()
_library: Any = None
_kernels: dict[str, Callable[..., None]] = {}


def check(op: str) -> None:
    if not hasattr(torch.mps, "compile_shader"):
        raise RuntimeError(f"{op}: {metal_obstacle()}")


def _kernel(name: str) -> Callable[..., None]:
    global _library  # noqa: PLW0603
    with _lock:
        if _library is None:
            _library = torch.mps.compile_shader(core.metal_source())
        if name not in _kernels:
            _kernels[name] = getattr(_library, name)
        return _kernels[name]


def launch(
    beside: Tensor, name: str, groups: int, parameters: list[int], buffers: list[Tensor | None]
) -> None:
    # Every argument of a kernel must be a tensor with storage, even those that it ignores.
    unused = beside.new_empty(16, dtype=torch.uint8)
    _kernel(name)(
        parameters,
        *(unused if buffer is None or buffer.numel() == 0 else buffer for buffer in buffers),
        threads=(core.metal_group_size, groups),
        group_size=(core.metal_group_size, 1),
        arg_casts="int32",
    )
