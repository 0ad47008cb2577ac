"""Runs the launches that the core plans for Metal, compiling each shader when it first comes."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from halofuse._base import core


@functools.cache
def _pipeline(source: str, name: str) -> Callable[..., None]:
    kernel: Callable[..., None] = getattr(torch.mps.compile_shader(source), name)
    return kernel


def launch(
    beside: Tensor,
    source: str,
    name: str,
    groups: int,
    parameters: list[int],
    buffers: list[Tensor | None],
) -> None:
    # Every argument of a kernel must be a tensor with storage, even those that it ignores.
    unused = beside.new_empty(16, dtype=torch.uint8)
    _pipeline(source, name)(
        parameters,
        *(unused if buffer is None or buffer.numel() == 0 else buffer for buffer in buffers),
        threads=(core.metal_group_size, groups),
        group_size=(core.metal_group_size, 1),
        arg_casts="int32",
    )
