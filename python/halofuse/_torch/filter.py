"""Autograd for separable filters.

A filter is linear, so its backward pass is its adjoint, and the adjoint's is the filter.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from halofuse._arguments import PADDINGS
from halofuse._call import Call
from halofuse._filter_plan import Plan, plan_for
from halofuse._torch.call import torch_call_for


def _padded(lines: Tensor, radius: int, padding: int) -> Tensor:
    """From slices, because the backward pass of `F.pad` is not repeatable on CUDA."""
    if padding == PADDINGS["valid"]:
        return lines
    if padding == PADDINGS["reflect"]:
        before, after = lines[:, 1 : radius + 1].flip(1), lines[:, -radius - 1 : -1].flip(1)
    elif padding == PADDINGS["replicate"]:
        before, after = lines[:, :1].expand(-1, radius), lines[:, -1:].expand(-1, radius)
    else:
        before = after = lines.new_zeros(len(lines), radius)
    return torch.cat([before, lines, after], 1)


def taps_gradient(
    plan: Plan, image: Tensor, weights: Tensor, taps: Sequence[Tensor | None], axis: int
) -> Tensor:
    """The gradient of `sum(weights * filter(image))` by the taps of axis 0 (y) or 1 (x)."""
    dtype = torch.promote_types(weights.dtype, torch.float32)
    image, weights = image.to(dtype), weights.to(dtype)
    call = torch_call_for(plan.op, "x", image)
    axes, others = list(plan.axes), list(taps)
    axes[axis], others[axis] = (1.0,), None
    across = plan_for(plan.op, call.spec(image), tuple(axes), plan.padding, plan.channels_last)

    dim, size = axis - (3 if plan.channels_last else 2), len(plan.axes[axis])
    lines = run(call, across, image, others).movedim(dim, -1).flatten(0, -2)
    lines = _padded(lines, size // 2, plan.padding)
    weights = weights.movedim(dim, -1).flatten(0, -2)
    return torch.stack(
        [(weights * lines.narrow(1, k, weights.shape[1])).sum() for k in range(size)]
    )


class FilterFunction(torch.autograd.Function):
    """In a backward pass `like`, a meta tensor, gives the result's shape and layout."""

    @staticmethod
    def forward(
        ctx: Any,
        image: Tensor,
        taps_y: Tensor | None,
        taps_x: Tensor | None,
        plan: Plan,
        adjoint: bool,
        like: Tensor | None,
    ) -> Tensor:
        call = torch_call_for(plan.op, "x", image)
        # Only the taps' gradients need the image's values; its own needs just its layout.
        ctx.save_for_backward(image if any(ctx.needs_input_grad[1:3]) else None, taps_y, taps_x)
        ctx.plan, ctx.adjoint, ctx.like = plan, adjoint, torch.empty_like(image, device="meta")
        image = call.accept("x", image)
        if like is None:
            return plan.apply(call, image, (taps_y, taps_x))
        result = torch.empty_strided(
            like.shape, like.stride(), dtype=image.dtype, device=image.device
        )
        plan.write(call, image, result, (taps_y, taps_x), adjoint)
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        image, *taps = ctx.saved_tensors
        gradients: list[Tensor | None] = [None] * 6
        if ctx.needs_input_grad[0]:
            gradients[0] = FilterFunction.apply(
                upstream, *taps, ctx.plan, not ctx.adjoint, ctx.like
            )
        source, weights = (upstream, image) if ctx.adjoint else (image, upstream)
        for axis in range(2):
            if ctx.needs_input_grad[1 + axis]:
                gradients[1 + axis] = taps_gradient(ctx.plan, source, weights, taps, axis)
        return tuple(gradients)


def run(call: Call[Tensor], plan: Plan, image: Tensor, taps: Sequence[Tensor | None]) -> Tensor:
    if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (image, *taps)):
        result: Tensor = FilterFunction.apply(image, *taps, plan, False, None)
        return result
    return plan.apply(call, image, taps)
