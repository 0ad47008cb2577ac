"""To and from DTensor, whose names became public in torch 2.5."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

try:
    from torch.distributed.tensor import DTensor, Replicate, Shard
except ImportError:
    if not TYPE_CHECKING:
        from torch.distributed._tensor import DTensor, Replicate, Shard

__all__ = ["DTensor", "Replicate", "Shard", "shard_of", "sharded_like"]


def sharded_like(x: DTensor, local: Tensor, whole: Tensor) -> DTensor:
    """A DTensor that is placed as x is, with the shape and strides of `whole`."""
    return DTensor.from_local(
        local,
        x.device_mesh,
        x.placements,
        run_check=False,
        shape=whole.shape,
        stride=whole.stride(),
    )


class _ShardOf(torch.autograd.Function):
    """`to_local`, with a gradient that has the strides of its DTensor, whole and in each shard.

    `to_local` infers the whole gradient's strides as if the shards were even. Where they are not,
    autograd copies a leaf's gradient to correct them, which gathers it on every rank.
    """

    @staticmethod
    def forward(ctx: Any, x: DTensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.to_local().detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> DTensor:
        (x,) = ctx.saved_tensors
        if gradient.stride() != x.to_local().stride():
            gradient = torch.empty_like(x.to_local()).copy_(gradient)
        return sharded_like(x, gradient, x)


def shard_of(x: DTensor) -> Tensor:
    local: Tensor = _ShardOf.apply(x)
    return local
