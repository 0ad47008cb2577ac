"""Arguments, autocast and autograd for the active-row operators."""

from __future__ import annotations

from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.amp.autocast_mode import is_autocast_available

from halofuse import _core
from halofuse._active_row import ActiveRows
from halofuse._arguments import type_name
from halofuse._torch.active_row_backward import Gradients, backward, plan_for
from halofuse._torch.autograd import first_order_only
from halofuse._torch.call import DTYPES, TorchCall, torch_call_for


def mask_of(active: Tensor | ActiveRows) -> Tensor:
    return active._mask if isinstance(active, ActiveRows) else active


def checked_mask(op: str, active: object, rows: int | None, device: torch.device) -> Tensor:
    """The mask of a valid `active`. Without `rows`, its length is left for the core to check."""
    if not isinstance(active, Tensor | ActiveRows):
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


def _accept_mask(call: TorchCall, active: object) -> Tensor:
    return call.accept("active", checked_mask(call.op, active, None, call.device))


def _accept(call: TorchCall, name: str, value: object) -> Tensor:
    if isinstance(value, Tensor) and not value.is_floating_point():
        raise TypeError(f"{call.op}: {name} must be floating point; got {value.dtype}")
    return call.accept(name, value)


def _autocast_dtype(device: torch.device) -> torch.dtype | None:
    if is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return torch.get_autocast_dtype(device.type)
    return None


class LinearFunction(torch.autograd.Function):
    """Casts the parameters to the dtype of x, so that under autocast the scatter can write their
    gradients in their own dtype, with no further pass over the whole weight."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        active: Tensor | ActiveRows,
        plan: _core.ActiveRowPlan,
        exact_input_grad: bool,
    ) -> Tensor:
        wants_x, wants_weight = ctx.needs_input_grad[:2]
        cast_weight = weight.to(x.dtype)
        y = F.linear(x, cast_weight, None if bias is None else bias.to(x.dtype))
        ctx.rows = active if isinstance(active, ActiveRows) else None
        ctx.save_for_backward(
            x if wants_weight else None,
            weight if wants_x else None,
            cast_weight if wants_x and cast_weight is not weight else None,
            active if ctx.rows is None else None,
        )
        ctx.layouts = [
            _layout_of(tensor) if wanted and tensor is not None else None
            for tensor, wanted in zip((x, weight, bias), ctx.needs_input_grad, strict=False)
        ]
        ctx.plan, ctx.exact_input_grad = plan, exact_input_grad
        # With leading axes y is a view, which an in-place activation could not write to.
        return y if x.ndim == 2 else y.detach()

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        call = torch_call_for("active_row_linear", "the upstream gradient", grad_y)
        grad_y = call.accept("the upstream gradient", grad_y)
        x, weight, cast_weight, mask = ctx.saved_tensors
        into = Gradients(*(layout and _empty(layout, call.device) for layout in ctx.layouts))
        active = mask if ctx.rows is None else ctx.rows
        operand = weight if cast_weight is None else cast_weight
        backward(call, ctx.plan, grad_y, active, x, operand, into, ctx.exact_input_grad)
        sources = [tensor for tensor in (grad_y, x, weight) if tensor is not None]
        return *first_order_only(call.op, into, sources), None, None, None


def _layout_of(tensor: Tensor) -> tuple[Any, ...]:
    """What `empty_like` would need of a tensor, which need not be kept alive for it."""
    dense = tensor if tensor.is_contiguous() else torch.empty_like(tensor, device="meta")
    return tensor.shape, dense.stride(), tensor.dtype


def _empty(layout: tuple[Any, ...], device: torch.device) -> Tensor:
    shape, strides, dtype = layout
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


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
    operands = (x, weight) if bias is None else (x, weight, bias)
    lower = _autocast_dtype(call.device)
    dtypes = [t.dtype if lower is None or t.dtype is torch.float64 else lower for t in operands]
    specs = [(DTYPES.index(dtype), t.shape) for t, dtype in zip(operands, dtypes, strict=True)]
    plan = plan_for(call.op, *specs[:2], call.spec(_accept_mask(call, active)), *specs[2:])
    if not (torch.is_grad_enabled() and any(t.requires_grad for t in operands)):
        return F.linear(x, weight, bias)
    y: Tensor = LinearFunction.apply(x.to(dtypes[0]), weight, bias, active, plan, exact_input_grad)
    return y


def _finished(op: str, gradients: tuple[Tensor, ...], *sources: Tensor) -> tuple[Tensor, ...]:
    if any(source.requires_grad for source in sources):
        return cast("tuple[Tensor, ...]", first_order_only(op, gradients, sources))
    return gradients


def grad_weight(
    call: TorchCall, x: Tensor, grad_y: Tensor, active: Tensor | ActiveRows
) -> tuple[Tensor, Tensor]:
    x, grad_y = _accept(call, "x", x), _accept(call, "grad_y", grad_y)
    plan = plan_for(call.op, call.spec(x), call.spec(grad_y), call.spec(_accept_mask(call, active)))
    weight, bias = x.new_empty(grad_y.shape[-1], x.shape[-1]), x.new_empty(grad_y.shape[-1])
    backward(call, plan, grad_y, active, x, None, Gradients(None, weight, bias))
    weight, bias = _finished(call.op, (weight, bias), x, grad_y)
    return weight, bias


def grad_input(
    call: TorchCall, grad_y: Tensor, weight: Tensor, active: Tensor | ActiveRows
) -> Tensor:
    grad_y, weight = _accept(call, "grad_y", grad_y), _accept(call, "weight", weight)
    mask = _accept_mask(call, active)
    plan = plan_for(call.op, call.spec(grad_y), call.spec(weight), call.spec(mask))
    grad_x = grad_y.new_empty(*grad_y.shape[:-1], weight.shape[1])
    backward(call, plan, grad_y, active, None, weight, Gradients(grad_x))
    return _finished(call.op, (grad_x,), grad_y, weight)[0]
