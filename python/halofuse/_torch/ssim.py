"""Autograd for SSIM and the L1 + SSIM loss.

The forward pass writes the gradients along with the value, and the first backward pass only scales
them in place and hands them over. Any later one computes them again.
"""

from __future__ import annotations

from typing import Any

import torch

from halofuse import _core
from halofuse._call import Call
from halofuse._ssim_plan import Inputs, Plan
from halofuse._torch import private
from halofuse._torch.autograd import first_order_only
from halofuse._torch.call import TorchCall, torch_call_for

Gradients = list[torch.Tensor | None]


def _empty_gradients(inputs: Inputs[torch.Tensor], wanted: tuple[bool, ...]) -> Gradients:
    return [
        torch.empty_like(inputs.x) if wanted[0] else None,
        torch.empty_like(inputs.y) if wanted[1] else None,
    ]


def _early_gain(plan: Plan, inputs: Inputs[torch.Tensor], wanted: tuple[bool, ...]) -> float | None:
    """The gain at which gradients can be stored during the forward pass, if they can be."""
    if plan.is_map:
        return None
    x, y, mask, data_range = inputs.arrays()
    if not (wanted[0] and x.dtype is torch.float16) and not (
        wanted[1] and y.dtype is torch.float16
    ):
        return 1.0
    # Divided by the pixel count, a float16 gradient would underflow before a GradScaler's factor
    # reached it. How large it is at another gain depends on values that only the device has.
    return (plan.float16_gain or None) if mask is None and data_range is None else None


def _scale(
    call: TorchCall, plan: Plan, gradient: torch.Tensor, upstream: torch.Tensor, gain: float
) -> None:
    values = call.view(gradient)
    address, dtype, shape, strides = call.view(upstream)
    if shape:
        spread = [(1, 0) if i is None else (shape[i], strides[i]) for i in plan.result_axes]
        shape, strides = tuple(size for size, _ in spread), tuple(stride for _, stride in spread)
    call.run(_core.rescale, values, (address, dtype, shape, strides), gain)


class SsimFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: torch.Tensor,
        y: torch.Tensor,
        mask: torch.Tensor | None,
        data_range: torch.Tensor | None,
        call: TorchCall,
        plan: Plan,
        with_terms: bool,
    ) -> tuple[torch.Tensor, ...]:
        inputs = Inputs(x, y, mask, data_range)
        gain = _early_gain(plan, inputs, ctx.needs_input_grad)
        gradients = None if gain is None else _empty_gradients(inputs, ctx.needs_input_grad)
        results = plan.forward(call, inputs, with_terms, gradients, gain or 1.0)
        ctx.save_for_backward(x, y, mask, data_range)
        if with_terms:
            ctx.mark_non_differentiable(*results[1:])
            ctx.set_materialize_grads(False)
        ctx.plan, ctx.gain = plan, gain
        ctx.early = [] if gradients is None else [gradients]
        return results

    @staticmethod
    def backward(ctx: Any, *upstreams: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        plan: Plan = ctx.plan
        if upstreams[0] is None:
            return (None,) * 7
        call = torch_call_for(plan.op, "the upstream gradient", upstreams[0])
        upstream = call.accept("the upstream gradient", upstreams[0])
        inputs = Inputs(*ctx.saved_tensors)
        try:
            gradients: Gradients = ctx.early.pop()  # Atomic, should two threads run this node.
        except IndexError:
            gradients = _empty_gradients(inputs, ctx.needs_input_grad)
            plan.backward(call, inputs, upstream, gradients)
        else:
            for gradient in gradients:
                if gradient is not None:
                    _scale(call, plan, gradient, upstream, 1 / ctx.gain)
        sources = (inputs.x, inputs.y, upstream)
        return *first_order_only(plan.op, gradients, sources), None, None, None, None, None


_apply = private.eager_apply(SsimFunction)


def run(
    call: Call[torch.Tensor], plan: Plan, inputs: Inputs[torch.Tensor], with_terms: bool
) -> tuple[torch.Tensor, ...]:
    x, y, mask, data_range = inputs.arrays()
    if not ((x.requires_grad or y.requires_grad) and torch.is_grad_enabled()):
        return plan.forward(call, inputs, with_terms)
    results: tuple[torch.Tensor, ...] = _apply(
        x, y, _detached(mask), _detached(data_range), call, plan, with_terms
    )
    return results


def _detached(tensor: torch.Tensor | None) -> torch.Tensor | None:
    return tensor.detach() if tensor is not None and tensor.requires_grad else tensor
