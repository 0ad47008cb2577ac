"""Autograd for PSNR."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from halofuse import _core
from halofuse._call import Call
from halofuse._psnr import forward
from halofuse._torch.autograd import first_order_only
from halofuse._torch.call import torch_call_for


def backward(
    plan: _core.PsnrPlan, saved: Sequence[Any], upstream: Tensor, wanted: Sequence[bool]
) -> list[Tensor | None]:
    """`saved` is x, y, the mask, the data range, and the sums of squared errors."""
    call = torch_call_for("psnr", "the upstream gradient", upstream)
    upstream = call.accept("the upstream gradient", upstream)
    gradients = [torch.empty_like(saved[i]) if wanted[i] else None for i in range(2)]
    call.run(plan.run_backward, call.views(*saved, upstream, *gradients))
    return gradients


class PsnrFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, call: Call[Tensor], plan: _core.PsnrPlan, *inputs: Tensor | None
    ) -> Tensor:
        result, errors = forward(call, plan, inputs)
        ctx.save_for_backward(*inputs, errors)
        ctx.plan = plan
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        gradients = backward(ctx.plan, saved, upstream, ctx.needs_input_grad[2:])
        return None, None, *first_order_only("psnr", gradients, (*saved[:2], upstream)), None, None


def run(call: Call[Tensor], plan: _core.PsnrPlan, inputs: Sequence[Any]) -> Any:
    x, y, *constants = inputs
    if not ((x.requires_grad or y.requires_grad) and torch.is_grad_enabled()):
        return forward(call, plan, inputs)[0]
    return PsnrFunction.apply(
        call, plan, x, y, *(t if t is None else t.detach() for t in constants)
    )
