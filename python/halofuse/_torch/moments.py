"""Autograd for SSIM's formula alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from halofuse import _core
from halofuse._call import Call
from halofuse._moments import NAMES, OP, forward
from halofuse._torch.autograd import first_order_only
from halofuse._torch.call import torch_call_for


def backward(
    moments: Sequence[Tensor], c1: float, c2: float, upstream: Tensor, wanted: Sequence[bool]
) -> list[Tensor | None]:
    call = torch_call_for(OP, "mu1", moments[0])
    moments = list(map(call.accept, NAMES, moments))
    upstream = call.accept("the upstream gradient", upstream)
    gradients = [torch.empty_like(m) if w else None for m, w in zip(moments, wanted, strict=True)]
    call.run(_core.ssim_from_moments_backward, call.views(*moments, upstream, *gradients), c1, c2)
    return gradients


class MomentsFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call[Tensor], c1: float, c2: float, *moments: Tensor) -> Tensor:
        ctx.save_for_backward(*moments)
        ctx.c1, ctx.c2 = c1, c2
        return forward(call, moments, c1, c2)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        moments = ctx.saved_tensors
        gradients = backward(moments, ctx.c1, ctx.c2, upstream, ctx.needs_input_grad[3:])
        return None, None, None, *first_order_only(OP, gradients, (*moments, upstream))


def run(call: Call[Tensor], moments: Sequence[Tensor], c1: float, c2: float) -> Any:
    if torch.is_grad_enabled() and any(moment.requires_grad for moment in moments):
        return MomentsFunction.apply(call, c1, c2, *moments)
    return forward(call, moments, c1, c2)
