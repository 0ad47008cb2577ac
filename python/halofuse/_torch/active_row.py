"""The active-row operators, with their arguments and autocast."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from halofuse import _core
from halofuse._active_row import ActiveRows
from halofuse._arguments import type_name
from halofuse._call import Spec
from halofuse._torch.active_row_backward import BACKWARD, constant_unless, plan_for
from halofuse._torch.call import TorchCall, autocast_dtype, dtype_under, order_of
from halofuse._torch.operator import Operator, Options, Tensors


def mask_of(active: Tensor | ActiveRows) -> Tensor:
    return active._mask if isinstance(active, ActiveRows) else active


def checked_mask(op: str, active: object, rows: int | None, device: torch.device) -> Tensor:
    """The mask of a valid `active`. Without `rows`, its length is left for the core to check."""
    if not isinstance(active, (Tensor, ActiveRows)):
        raise TypeError(
            f"{op}: active must be a bool tensor or ActiveRows; got {type_name(active)}"
        )
    mask = mask_of(active)
    if mask.dtype is not torch.bool:
        raise TypeError(f"{op}: active must be bool, a mask of the rows; got {mask.dtype}")
    if mask.device != device:
        raise ValueError(
            f"{op}: active must be on the operands' device, {device}; got {mask.device}"
        )
    if rows is not None and mask.shape != (rows,):
        raise ValueError(
            f"{op}: active must have an element for each output, ({rows},); got {tuple(mask.shape)}"
        )
    return mask


def _accept_rows(call: TorchCall, active: object) -> tuple[Tensor, Tensor | None, int]:
    """The mask; and for `ActiveRows`, its table and count."""
    mask = call.accept("active", checked_mask(call.op, active, None, call.device))
    return (
        (mask, active._table, active.count) if isinstance(active, ActiveRows) else (mask, None, 0)
    )


def _accept(call: TorchCall, name: str, value: object) -> Tensor:
    if isinstance(value, Tensor) and not value.is_floating_point():
        raise TypeError(f"{call.op}: {name} must be floating point; got {value.dtype}")
    return call.accept(name, value)


class Table(Operator):
    """What `ActiveRows` prepares from a mask. The core never writes or reads a part of it, which
    is `zeroed` for anyone who might compare two."""

    name = "active_row_table"
    tensor_schema = "Tensor mask"
    option_schema = "bool zeroed"
    sources = results = 0

    def plan(self, call: TorchCall, tensors: Tensors, options: Options) -> Spec:
        # Only the core knows the table's length, so `int` fixes a mask's that is a symbol.
        return _core.active_row_table((call.spec(tensors[0])[0], tuple(map(int, tensors[0].shape))))

    def run(self, call: TorchCall, plan: Spec, tensors: Tensors, options: Options) -> Tensors:
        table = call.empty(plan).zero_() if options[0] else call.empty(plan)
        call.run(_core.list_active_rows, call.view(tensors[0]), call.view(table))
        return (table,)

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        return ()


class Linear(Operator):
    """Casts the parameters to the dtype of x itself, so that under autocast the scatter can write
    their gradients in their own dtype, with no further pass over the whole weight. The second
    output is the cast weight, if there is one."""

    name = "active_row_linear"
    tensor_schema = "Tensor x, Tensor weight, Tensor? bias, Tensor mask, Tensor? table"
    option_schema = "SymInt count, bool exact_input_grad, ScalarType? autocast"
    sources = 3
    outputs = 2

    def plan(self, call: TorchCall, tensors: Tensors, options: Options) -> None:
        (x, weight, bias, mask, _), autocast = tensors, options[2]
        specs = call.spec(x, autocast), call.spec(weight, autocast), call.spec(mask)
        plan_for("linear", *specs, *(() if bias is None else (call.spec(bias, autocast),)))

    def run(self, call: TorchCall, plan: None, tensors: Tensors, options: Options) -> Tensors:
        x, weight, bias = tensors[:3]
        cast = None if weight.dtype is x.dtype else weight.to(x.dtype)
        bias = bias if bias is None or bias.dtype is x.dtype else bias.to(x.dtype)
        y = F.linear(x, weight if cast is None else cast, bias)
        # With leading axes y is a view, which an in-place activation could not write to.
        y = y if x.ndim == 2 else y.detach()
        return (y,) if cast is None else (y, cast)

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        """Its derivatives are those that the backward pass gives."""
        x, weight, bias, mask, _ = tensors
        weight = constant_unless(mask, weight).to(x.dtype)
        bias = None if bias is None else constant_unless(mask, bias).to(x.dtype)
        if options[1]:
            return (F.linear(x, weight, bias),)
        active = F.linear(x, torch.where(mask[:, None], weight, 0), bias)
        return (torch.where(mask, active, F.linear(x, weight, bias).detach()),)

    def save(self, ctx: Any, tensors: Tensors, outputs: Tensors) -> None:
        (x, weight, bias, mask, table), (wants_x, wants_weight, wants_bias) = tensors, ctx.wanted
        cast = outputs[1] if wants_x and len(outputs) > 1 else None
        ctx.save_for_backward(
            x if wants_weight else None, weight if wants_x else None, cast, mask, table
        )
        ctx.layouts = (
            weight.dtype,
            bias.dtype if wants_bias else None,
            order_of(x),
            order_of(weight),
        )

    def backward(self, ctx: Any, call: TorchCall, upstreams: Tensors) -> Tensors:
        tensors = (upstreams[0], *ctx.saved_tensors)
        return BACKWARD.apply(call, tensors, (*ctx.options[:2], *ctx.layouts))


TABLE = Table()
LINEAR = Linear()


def linear(
    call: TorchCall,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    active: Tensor | ActiveRows,
    exact_input_grad: bool,
) -> Tensor:
    x, weight = _accept(call, "x", x), _accept(call, "weight", weight)
    bias = None if bias is None else _accept(call, "bias", bias)
    if not isinstance(exact_input_grad, bool):
        raise TypeError(
            f"{call.op}: exact_input_grad must be a bool; got {type_name(exact_input_grad)}"
        )
    mask, table, count = _accept_rows(call, active)
    autocast = autocast_dtype(call.device.type)
    tensors, options = (x, weight, bias, mask, table), (count, exact_input_grad, autocast)
    if call.direct and not LINEAR.needs_graph(tensors):
        LINEAR.plan(call, tensors, options)
        return F.linear(x, weight, bias)  # Autocast may have cast the weight already.
    if autocast is not None:
        tensors = (x.to(dtype_under(autocast, x)), *tensors[1:])
    y: Tensor = LINEAR.apply(call, tensors, options)[0]
    return y


def _gradients(
    call: TorchCall, grad_y: Tensor, x: Tensor | None, weight: Tensor | None, active: object
) -> Tensors:
    mask, table, count = _accept_rows(call, active)
    options = count, False, grad_y.dtype, None if x is None else grad_y.dtype, (), ()
    return BACKWARD.apply(call, (grad_y, x, weight, None, mask, table), options)


def grad_weight(
    call: TorchCall, x: Tensor, grad_y: Tensor, active: Tensor | ActiveRows
) -> tuple[Tensor, Tensor]:
    x, grad_y = _accept(call, "x", x), _accept(call, "grad_y", grad_y)
    _, weight, bias = _gradients(call, grad_y, x, None, active)
    return weight, bias


def grad_input(
    call: TorchCall, grad_y: Tensor, weight: Tensor, active: Tensor | ActiveRows
) -> Tensor:
    grad_y, weight = _accept(call, "grad_y", grad_y), _accept(call, "weight", weight)
    grad_x: Tensor = _gradients(call, grad_y, None, weight, active)[0]
    return grad_x
