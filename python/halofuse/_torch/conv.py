"""conv2d and integrated_conv on tensors: their passes, their autograd, and the rule of "auto".

Each saves its inputs for the backward pass, and nothing else.
"""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.amp.autocast_mode import is_autocast_available

from halofuse import _core
from halofuse._call import Spec
from halofuse._conv_options import ConvOptions, is_native, options_of
from halofuse._torch.autograd import first_order_only
from halofuse._torch.call import CALLS, DTYPES, TorchCall, torch_call_for

_UPSTREAM = "the upstream gradient"


def _needs_graph(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def _is_channels_last(tensor: Tensor) -> bool:
    channel, row, column = tensor.stride()[-3:]
    return tensor.ndim == 4 and 0 < channel <= column and channel < row


def _empty_output(spec: Spec, device: torch.device, channels_last: bool) -> Tensor:
    layout = torch.channels_last if channels_last and len(spec[1]) == 4 else torch.contiguous_format
    return torch.empty(spec[1], dtype=DTYPES[spec[0]], device=device, memory_format=layout)


class Plan(ABC):
    """The two passes of either operator, as plain functions of its three tensors."""

    native: _core.Conv2dPlan | _core.IntegratedConvPlan
    read_in_backward: int  # how many of the three
    backward_options: tuple[int, ...] = ()

    @abstractmethod
    def forward(self, call: TorchCall, input: Tensor, second: Tensor, third: Any, /) -> Tensor: ...

    def backward(
        self,
        call: TorchCall,
        tensors: Sequence[Tensor | None],
        upstream: Tensor,
        wanted: Sequence[bool],
    ) -> list[Tensor | None]:
        gradients = [
            torch.empty_like(tensor) if tensor is not None and is_wanted else None
            for tensor, is_wanted in zip(tensors, wanted, strict=False)
        ]
        views = call.views(*tensors[: self.read_in_backward], upstream, *gradients)
        call.run(self.native.backward, views, *self.backward_options)
        return gradients


class Conv2dPlan(Plan):
    read_in_backward = 2

    def __init__(self, input: Spec, weight: Spec, bias: Spec | None, options: ConvOptions) -> None:
        self.native = native = _core.Conv2dPlan.of(input, weight, bias, *options)
        self.output = native.output()
        self.is_depthwise = native.is_depthwise()
        self.taps = math.prod(weight[1][2:])
        self.multiplications = self.taps * math.prod(self.output[1])

    def can_beat_vendor(self, device_type: str) -> bool:
        """The part of the rule that holds in every layout and dtype."""
        if device_type == "cpu":
            return self.is_depthwise and self.taps > 3 * 3
        is_large = self.multiplications >= 50_000_000  # Below that, the host sets the pace.
        return device_type == "cuda" and self.is_depthwise and is_large

    def beats_vendor(self, device_type: str, channels_last: bool) -> bool:
        """The rule of `backend="auto"`; docs/convolutions.md has the measurements behind it."""
        dtype = DTYPES[self.output[0]]
        least_taps = 5 * 5 if channels_last or dtype is torch.float16 else 3 * 3
        return self.can_beat_vendor(device_type) and (
            device_type == "cpu" or (dtype is not torch.float64 and self.taps >= least_taps)
        )

    def forward(
        self, call: TorchCall, input: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        channels_last = _is_channels_last(input) or _is_channels_last(weight)
        output = _empty_output(self.output, call.device, channels_last)
        call.run(self.native.forward, call.views(input, weight, bias, output))
        return output


class IntegratedConvPlan(Plan):
    read_in_backward = 3

    def __init__(self, input: Spec, pos_add: Spec, pos_mul: Spec, slope_at_zero: int) -> None:
        self.backward_options = (slope_at_zero,)
        self.native = _core.IntegratedConvPlan.of(input, pos_add, pos_mul)
        self.output = self.native.output()

    def forward(self, call: TorchCall, input: Tensor, pos_add: Tensor, pos_mul: Tensor) -> Tensor:
        if input.is_contiguous():
            output = call.empty(self.output)
        else:
            output = torch.empty_like(input[:, : input.shape[1] // 2])
        call.run(self.native.forward, call.views(input, pos_add, pos_mul, output))
        return output


_conv2d_plan = functools.lru_cache(maxsize=1024)(Conv2dPlan)
_integrated_conv_plan = functools.lru_cache(maxsize=256)(IntegratedConvPlan)


class ConvFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, input: Tensor, second: Tensor, third: Any, call: TorchCall, plan: Plan
    ) -> Tensor:
        ctx.save_for_backward(input, second, third)
        ctx.op, ctx.plan = call.op, plan
        return plan.forward(call, input, second, third)

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor) -> tuple[Tensor | None, ...]:
        call = torch_call_for(ctx.op, _UPSTREAM, upstreams[0])
        upstream = call.accept(_UPSTREAM, upstreams[0])
        tensors = ctx.saved_tensors
        gradients = ctx.plan.backward(call, tensors, upstream, ctx.needs_input_grad)
        sources = [tensor for tensor in (*tensors, upstream) if tensor is not None]
        return *first_order_only(ctx.op, gradients, sources), None, None


def _run(call: TorchCall, plan: Plan, *tensors: Any) -> Tensor:
    output: Tensor = (
        ConvFunction.apply(*tensors, call, plan)
        if _needs_graph(*tensors)
        else plan.forward(call, *tensors)
    )
    return output


def _dtype_under(autocast: torch.dtype | None, tensor: Tensor) -> torch.dtype:
    """Autocast leaves float64 and integers as they are."""
    is_cast = tensor.is_floating_point() and tensor.dtype is not torch.float64
    return autocast if autocast is not None and is_cast else tensor.dtype


# The calls that have passed the checks and always go to PyTorch. A convolution leaves the caches
# cold, and checking the next one again would then take a tenth of a small layer's time.
_vendor_calls: set[tuple[object, ...]] = set()
_MOST_VENDOR_CALLS = 4096


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    backend: object,
) -> Tensor:
    key: tuple[object, ...] | None
    try:
        key = (
            (input.shape, input.dtype, input.device, weight.shape, weight.dtype, weight.device),
            bias is None or (bias.shape, bias.dtype, bias.device),
            (stride, padding, dilation, groups, backend),
        )
        is_vendor_call = key in _vendor_calls
    except (AttributeError, TypeError, RuntimeError):  # not a dense tensor, or a list of numbers
        key, is_vendor_call = None, False
    if is_vendor_call:
        return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)

    native = is_native("conv2d", backend)
    options = options_of(stride, padding, dilation, groups)
    kind = input.device.type
    if not native and kind not in CALLS:
        return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)

    call = torch_call_for("conv2d", "input", input)
    tensors = [call.accept("input", input), call.accept("weight", weight)]
    if bias is not None:
        tensors.append(call.accept("bias", bias))
    is_autocast = is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    autocast = torch.get_autocast_dtype(kind) if is_autocast else None
    dtypes = [_dtype_under(autocast, tensor) for tensor in tensors]
    specs = [(DTYPES.index(dtype), t.shape) for t, dtype in zip(tensors, dtypes, strict=True)]
    plan = _conv2d_plan(specs[0], specs[1], None if bias is None else specs[2], options)
    if not native and not plan.beats_vendor(kind, _is_channels_last(input)):
        if key and len(_vendor_calls) < _MOST_VENDOR_CALLS and not plan.can_beat_vendor(kind):
            _vendor_calls.add(key)
        return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)

    if is_autocast:
        tensors = [tensor.to(dtype) for tensor, dtype in zip(tensors, dtypes, strict=True)]
    return _run(call, plan, tensors[0], tensors[1], None if bias is None else tensors[2])


def plan_integrated_conv(
    input: Tensor, pos_add: Tensor, pos_mul: Tensor, slope_at_zero: int = 0
) -> tuple[TorchCall, IntegratedConvPlan, list[Tensor]]:
    """The call, the plan, and the tensors as the core can read them."""
    call = torch_call_for("integrated_conv", "input", input)
    named = {"input": input, "pos_add": pos_add, "pos_mul": pos_mul}
    tensors = [call.accept(name, tensor) for name, tensor in named.items()]
    return call, _integrated_conv_plan(*map(call.spec, tensors), slope_at_zero), tensors


def integrated_conv(input: Tensor, pos_add: Tensor, pos_mul: Tensor) -> Tensor:
    call, plan, tensors = plan_integrated_conv(input, pos_add, pos_mul)
    return _run(call, plan, *tensors)
