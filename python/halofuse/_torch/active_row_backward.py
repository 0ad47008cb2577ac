"""The active-row backward pass as a plain function of tensors, and its two routes."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from halofuse import _core
from halofuse._active_row import ActiveRows
from halofuse._call import CPU, CUDA, Spec
from halofuse._torch.call import CpuCall, TorchCall


class Gradients(NamedTuple):
    """Outputs to be filled; None for those that are not wanted."""

    x: Tensor | None = None
    weight: Tensor | None = None
    bias: Tensor | None = None


@functools.lru_cache(maxsize=256)
def plan_for(op: str, *specs: Spec) -> _core.ActiveRowPlan:
    plan: _core.ActiveRowPlan = getattr(_core.ActiveRowPlan, op.removeprefix("active_row_"))(*specs)
    return plan


def as_rows(batched: Tensor) -> Tensor:
    if batched.ndim == 2:
        return batched
    return batched.reshape(math.prod(batched.shape[:-1]), batched.shape[-1])


def multiply_into(result: Tensor, left: Tensor, right: Tensor) -> None:
    """The vendor's matrix product. Given `out`, it is beyond the reach of autocast."""
    if result.dtype is left.dtype and result.is_contiguous():
        torch.mm(left, right, out=as_rows(result))
    else:
        product = torch.mm(left, right, out=left.new_empty(left.shape[0], right.shape[1]))
        result.copy_(product.view(result.shape))


def _around_vendor_products(
    call: TorchCall,
    plan: _core.ActiveRowPlan,
    grad_y: Tensor,
    rows: ActiveRows,
    x: Tensor | None,
    weight: Tensor | None,
    into: Gradients,
) -> None:
    table, count = rows._table, rows.count
    # All GPUs pad alike.
    columns_spec, rows_spec, sums_spec = plan.packing(
        count, CPU if isinstance(call, CpuCall) else CUDA
    )
    columns = call.empty(columns_spec)
    packed = None if weight is None else call.empty(rows_spec)
    sums = None if into.bias is None else call.empty(sums_spec)
    call.run(plan.gather, count, call.views(table, grad_y, columns, weight, packed, sums))
    if into.x is not None and packed is not None:
        multiply_into(into.x, columns, packed)
    if x is None:
        packed = None
    else:
        packed = call.empty(rows_spec) if packed is None else packed  # The weight's rows are spent.
        multiply_into(packed, columns.t(), as_rows(x))
    if packed is not None or sums is not None:
        call.run(plan.scatter, count, call.views(table, packed, into.weight, sums, into.bias))


def _dense(grad_y: Tensor, x: Tensor | None, weight: Tensor | None, into: Gradients) -> None:
    grad_y = as_rows(grad_y)
    if into.x is not None and weight is not None:
        multiply_into(into.x, grad_y, weight)
    if into.weight is not None and x is not None:
        multiply_into(into.weight, grad_y.t(), as_rows(x))
    if into.bias is not None:
        into.bias.copy_(grad_y.sum(0))


def backward(
    call: TorchCall,
    plan: _core.ActiveRowPlan,
    grad_y: Tensor,
    active: Tensor | ActiveRows,
    x: Tensor | None,
    weight: Tensor | None,
    into: Gradients,
    exact_input_grad: bool = False,
) -> None:
    """Fill the gradients, which get no autograd history."""
    if torch.is_grad_enabled():
        with torch.no_grad():
            return backward(call, plan, grad_y, active, x, weight, into, exact_input_grad)
    x = None if into.weight is None else x
    weight = None if into.x is None else weight
    if exact_input_grad and weight is not None:
        _dense(grad_y, None, weight, Gradients(x=into.x))
        weight, into = None, into._replace(x=None)
        if into.weight is None and into.bias is None:
            return
    if not isinstance(active, ActiveRows):
        call.run(plan.run, call.views(grad_y, active, x, weight, *into))
    elif active.count == grad_y.shape[-1]:
        _dense(grad_y, x, weight, into)
    else:
        _around_vendor_products(call, plan, grad_y, active, x, weight, into)
