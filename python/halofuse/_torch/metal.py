"""The Metal library, compiled once, and its pipelines, each built on first use."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch

from halofuse import _core
from halofuse._backends import metal_obstacle

_lock = threading.Lock()
_library: Any = None
_kernels: dict[str, Callable[..., None]] = {}


def kernel(op: str, name: str) -> Callable[..., None]:
    global _library  # noqa: PLW0603
    with _lock:
        if _library is None:
            if not hasattr(torch.mps, "compile_shader"):
                raise RuntimeError(f"{op}: {metal_obstacle()}")
            _library = torch.mps.compile_shader(_core.metal_source())
        if name not in _kernels:
            _kernels[name] = getattr(_library, name)
        return _kernels[name]
