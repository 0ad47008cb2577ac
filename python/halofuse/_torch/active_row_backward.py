"""The active-row backward pass as an operator, and its two routes."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from halofuse import _core
from halofuse._call import CPU, CUDA, Spec
from halofuse._torch.call import CpuCall, TorchCall, TracedCall
from halofuse._torch.operator import Operator, Options, Tensors


class Gradients(NamedTuple):
    """Outputs to be filled; None for those that are not wanted."""

    x: Tensor | None = None
    weight: Tensor | None = None
    bias: Tensor | None = None


@functools.lru_cache(maxsize=256)
def plan_for(factory: str, *specs: Spec) -> _core.ActiveRowPlan:
    plan: _core.ActiveRowPlan = getattr(_core.ActiveRowPlan, factory)(*specs)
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
    table: Tensor,
    count: int,
    x: Tensor | None,
    weight: Tensor | None,
    into: Gradients,
) -> None:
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


def _fill(
    call: TorchCall, plan: _core.ActiveRowPlan, tensors: Tensors, options: Options, into: Gradients
) -> None:
    grad_y, x, weight, cast_weight, mask, table = tensors
    weight = weight if cast_weight is None else cast_weight
    count, exact_input_grad = options[:2]
    if exact_input_grad and weight is not None:
        _dense(grad_y, None, weight, Gradients(x=into.x))
        weight, into = None, into._replace(x=None)
        if into.weight is None and into.bias is None:
            return
    if table is None:
        call.run(plan.run, call.views(grad_y, mask, x, weight, *into))
    elif count == grad_y.shape[-1]:
        _dense(grad_y, x, weight, into)
    else:
        _around_vendor_products(call, plan, grad_y, table, count, x, weight, into)


def constant_unless(mask: Tensor, rows: Tensor) -> Tensor:
    """Derivatives of every order treat inactive rows as constants."""
    return torch.where(mask if rows.ndim == 1 else mask[:, None], rows, rows.detach())


class LinearBackward(Operator):
    """The gradients of x, given the weight; of the weight, given x; and of the bias, given a dtype.

    `table` and `count` come from `ActiveRows`. The orders are those of the gradients' axes.
    """

    name = "active_row_linear_backward"
    tensor_schema = (
        "Tensor grad_y, Tensor? x, Tensor? weight, Tensor? cast_weight, Tensor mask, Tensor? table"
    )
    option_schema = (
        "SymInt count, bool exact_input_grad, ScalarType weight_dtype, ScalarType? bias_dtype, "
        "int[] x_order, int[] weight_order"
    )
    sources = outputs = results = 3

    def plan(self, call: TorchCall, tensors: Tensors, options: Options) -> _core.ActiveRowPlan:
        grad_y, x, weight, cast_weight, mask, _ = tensors
        upstream, active = call.spec(grad_y), call.spec(mask)
        if x is not None:
            return plan_for("grad_weight", call.spec(x), upstream, active)
        if weight is None:  # For the bias alone, any x will do.
            return plan_for("grad_weight", upstream, upstream, active)
        operand = weight if cast_weight is None else cast_weight
        return plan_for("grad_input", upstream, call.spec(operand), active)

    def run(
        self, call: TorchCall, plan: _core.ActiveRowPlan, tensors: Tensors, options: Options
    ) -> Tensors:
        grad_y, x, weight = tensors[:3]
        weight_dtype, bias_dtype, x_order, weight_order = options[2:]
        *batch, rows = grad_y.shape
        empty = call.empty_in_order
        into = Gradients(
            None if weight is None else empty((*batch, weight.shape[1]), grad_y.dtype, x_order),
            None if x is None else empty((rows, x.shape[-1]), weight_dtype, weight_order),
            None if bias_dtype is None else empty((rows,), bias_dtype),
        )
        if type(call) is not TracedCall:
            _fill(call, plan, tensors, options, into)
        return tuple(into)

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        grad_y, x, weight, _, mask, _ = tensors
        _, exact_input_grad, weight_dtype, bias_dtype = options[:4]
        active, by_x, by_weight = torch.where(mask, grad_y, 0), None, None
        if weight is not None and exact_input_grad:
            by_x = F.linear(grad_y, constant_unless(mask, weight).to(grad_y.dtype).t())
        elif weight is not None:
            by_x = F.linear(active, torch.where(mask[:, None], weight, 0).to(grad_y.dtype).t())
        if x is not None:
            product = as_rows(active).t() @ as_rows(x)
            by_weight = torch.where(mask[:, None], product, 0).to(weight_dtype)
        return (
            by_x,
            by_weight,
            None if bias_dtype is None else as_rows(active).sum(0).to(bias_dtype),
        )


BACKWARD = LinearBackward()
