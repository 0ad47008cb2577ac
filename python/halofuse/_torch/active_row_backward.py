"""The active-row backward pass as an operator, and its routes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from halofuse._base import core
from halofuse._base.arguments import type_name
from halofuse._base.plan import Plan
from halofuse._torch import private
from halofuse._torch import tensors as library
from halofuse._torch.operator import Operator, Options, Tensors
from halofuse._torch.registration import register


def check_mask(op: str, mask: object, device: torch.device) -> None:
    if not isinstance(mask, Tensor):
        raise TypeError(f"{op}: active must be a bool tensor or ActiveRows; got {type_name(mask)}")
    if mask.dtype is not torch.bool:
        raise TypeError(f"{op}: active must be bool, a mask of the rows; got {mask.dtype}")
    if mask.device != device:
        raise ValueError(
            f"{op}: active must be on the operands' device, {device}; got {mask.device}"
        )


class ActiveRowOperator(Operator):
    """Its tensors end with the mask and, for `ActiveRows`, the table."""

    def check(self, op: str, tensors: Tensors, given: Any) -> None:
        for index, tensor in enumerate(tensors[:-2]):
            if isinstance(tensor, Tensor) and not tensor.is_floating_point():
                raise TypeError(
                    f"{op}: {self.names[index]} must be floating point; got {tensor.dtype}"
                )
        check_mask(op, tensors[-2], tensors[0].device)
        super().check(op, tensors, given)


def as_rows(batched: Tensor) -> Tensor:
    if batched.ndim == 2:
        return batched
    return batched.reshape(math.prod(batched.shape[:-1]), batched.shape[-1])


def multiply(left: Tensor, right: Tensor, *, out: Tensor) -> None:
    """The vendor's matrix product. Given `out`, it is beyond the reach of autocast."""
    is_column_major = out.ndim == 2 and not out.is_mps and out.t().is_contiguous()
    if out.dtype is left.dtype and (out.is_contiguous() or is_column_major):
        torch.mm(left, right, out=as_rows(out))
    else:
        product = torch.mm(left, right, out=left.new_empty(left.shape[0], right.shape[1]))
        out.copy_(product.view(out.shape))


_VENDOR_PRODUCTS = core.KernelChoice("torch.mm", True, "PyTorch")


def is_small_for_vendor(grad_y: Tensor, operand: Tensor | None, count: int) -> bool:
    """Whether our own products take the GPU about as long as two `torch.mm`, which take the
    host far longer. They need tensor cores, and rows of x or the weight that are aligned."""
    if operand is None or not (grad_y.is_cuda and torch.cuda.is_available()):  # It may be fake.
        return False
    *batch, inputs = map(private.example_size, (*grad_y.shape[:-1], operand.shape[-1]))
    return (
        grad_y.element_size() == 2
        and torch.cuda.get_device_capability(grad_y.device) >= (8, 0)
        and operand.is_contiguous()
        and inputs % 8 == 0
        and count <= 512
        and max(math.prod(batch), 128) * inputs * max(count, 128) <= 2**29
    )


def _around_vendor_products(
    native: core.ActiveRowPlan, grad_y: Tensor, count: int, x_order: Sequence[int]
) -> Callable[..., None]:
    into_x: Callable[..., object] = torch.mm if grad_y.ndim == 2 and not x_order else multiply
    specs = native.packing(count, library.backend_of(grad_y) or core.Device.cpu)
    new_columns, new_rows, new_sums = (
        library.allocator_in_order(grad_y, library.DTYPES[spec.dtype], spec.shape)
        for spec in (specs.grad_y, specs.weight, specs.bias_sums)
    )

    def kernel(*tensors: Any) -> None:
        grad_y, _, table, x, weight, by_x, by_weight, by_bias = tensors
        columns = new_columns()
        packed = None if x is None and weight is None else new_rows()
        sums = None if by_bias is None else new_sums()
        native.gather(
            table, count, grad_y, columns, weight, None if weight is None else packed, sums
        )
        if core.host.explanation is not None:
            core.note(_VENDOR_PRODUCTS)
        if weight is not None:
            into_x(columns, packed, out=by_x)
        if x is not None:  # The weight's rows are spent, so their gradient takes their place.
            torch.mm(columns.t(), x if x.ndim == 2 else as_rows(x), out=packed)
        if x is not None or sums is not None:
            native.scatter(table, count, None if x is None else packed, by_weight, sums, by_bias)

    return kernel


def _dense(*tensors: Any) -> None:
    grad_y, (x, weight, by_x, by_weight, by_bias) = as_rows(tensors[0]), tensors[3:]
    core.note(_VENDOR_PRODUCTS)
    if by_x is not None:
        multiply(grad_y, weight, out=by_x)
    if by_weight is not None:
        multiply(grad_y.t(), as_rows(x), out=by_weight)
    if by_bias is not None:
        by_bias.copy_(grad_y.sum(0))


def _fill(route: Callable[..., None], exact_input_grad: bool, *tensors: Any) -> None:
    """A route takes grad_y, the mask, any table, x, the weight, and the three gradients."""
    grad_y, x, weight, cast_weight, mask, table, by_x, by_weight, by_bias = tensors
    weight = weight if cast_weight is None else cast_weight
    if exact_input_grad and weight is not None:
        _dense(grad_y, mask, table, None, weight, by_x, None, None)
        weight = by_x = None
        if by_weight is None and by_bias is None:
            return
    route(grad_y, mask, table, x, weight, by_x, by_weight, by_bias)


def _native_plan(tensors: Tensors) -> core.ActiveRowPlan:
    grad_y, x, weight, cast_weight, mask, _ = tensors
    upstream, active = library.spec(grad_y), library.spec(mask)
    if x is not None or weight is None:  # For the bias alone, any x will do.
        return core.ActiveRowPlan.grad_weight(
            upstream if x is None else library.spec(x), upstream, active
        )
    operand = weight if cast_weight is None else cast_weight
    return core.ActiveRowPlan.grad_input(upstream, library.spec(operand), active)


def constant_unless(mask: Tensor, rows: Tensor) -> Tensor:
    """Derivatives of every order treat inactive rows as constants."""
    return torch.where(mask if rows.ndim == 1 else mask[:, None], rows, rows.detach())


class LinearBackward(ActiveRowOperator):
    """The gradients of x, given the weight; of the weight, given x; and of the bias, given a dtype.

    `table` and `count` come from `ActiveRows`. The orders are those of the gradients' axes.
    """

    def __init__(self) -> None:
        schema = (
            "Tensor grad_y, Tensor? x, Tensor? weight, Tensor? cast_weight, Tensor mask, "
            "Tensor? table, SymInt count, bool exact_input_grad, ScalarType weight_dtype, "
            "ScalarType? bias_dtype, int[] x_order, int[] weight_order"
        )
        names = "grad_y", "x", "weight", "cast_weight", "active", "table"
        super().__init__("active_row_linear_backward", schema.split(", "), names, range(3), 3)

    def plan(self, tensors: Tensors, options: Options) -> Plan:
        (grad_y, x, weight, _, _, table), native = tensors, _native_plan(tensors)
        count, exact_input_grad, weight_dtype, bias_dtype, x_order, weight_order = options
        count = private.example_size(count)
        route: Callable[..., None] = partial(native.run, count)
        if table is not None and count == private.example_size(grad_y.shape[-1]):
            route = _dense
        elif table is not None and not is_small_for_vendor(
            grad_y, weight if x is None else x, count
        ):
            route = _around_vendor_products(native, grad_y, count, x_order)
        (*batch, rows), new = grad_y.shape, partial(library.allocator_in_order, grad_y)
        return Plan(
            partial(_fill, route, exact_input_grad),
            None if weight is None else new(grad_y.dtype, (*batch, weight.shape[1]), x_order),
            None if x is None else new(weight_dtype, (rows, x.shape[-1]), weight_order),
            None if bias_dtype is None else new(bias_dtype, (rows,)),
        )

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

    def flops(self, tensors: Tensors, options: Options, outputs: Tensors) -> int:
        """Only the device knows a bare mask, so all of its rows are counted."""
        (grad_y, x, _, _, _, table), (count, exact_input_grad), by_x = (
            tensors,
            options[:2],
            outputs[0],
        )
        rows = grad_y.shape[-1] if table is None else count
        of_weight = 0 if x is None else x.numel() * rows
        of_x = (
            0 if by_x is None else by_x.numel() * (grad_y.shape[-1] if exact_input_grad else rows)
        )
        return 2 * int(of_weight + of_x)


BACKWARD = register(LinearBackward())
