"""conv2d as an operator, and the rule of "auto". It saves its inputs, and nothing else."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from halofuse import _core
from halofuse._call import Spec
from halofuse._conv_options import ConvOptions, is_native, options_of
from halofuse._torch import registration
from halofuse._torch.call import (
    CALLS,
    DTYPES,
    TorchCall,
    TracedCall,
    autocast_dtype,
    dtype_under,
    torch_call_for,
)
from halofuse._torch.operator import FusedOperator, Gradient, Options, Tensors, replaced, spread


def _is_channels_last(tensor: Tensor) -> bool:
    channel, row, column = tensor.stride()[-3:]
    return tensor.ndim == 4 and 0 < channel <= column and channel < row


class Conv2dPlan:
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


_plan_for = functools.lru_cache(maxsize=1024)(Conv2dPlan)


def _vendor(tensors: Tensors, options: Options) -> Tensor:
    (input, weight, bias), (stride, padding, dilation, groups) = tensors, options
    return torch.conv2d(input, weight, bias, stride, padding or "same", dilation, groups)


class Conv2d(FusedOperator):
    name = "conv2d"
    tensor_schema = "Tensor input, Tensor weight, Tensor? bias"
    option_schema = "int[] stride, int[]? padding, int[] dilation, int groups"
    sources = 3

    def plan(
        self, call: TorchCall, tensors: Tensors, options: Options, autocast: Any = None
    ) -> Conv2dPlan:
        """With `autocast`, that for the tensors once they have been cast."""
        input, weight, bias = tensors
        bias_spec = None if bias is None else call.spec(bias, autocast)
        return _plan_for(
            call.spec(input, autocast), call.spec(weight, autocast), bias_spec, options
        )

    def generalise(self, plan: Conv2dPlan, tensors: Tensors, options: Options) -> Any:
        (*images, _, height, width), (outputs, _, *kernel) = tensors[0].shape, tensors[1].shape
        strides, paddings, dilations, _ = options
        sides = [height, width]
        for axis in range(0 if paddings is None else 2):
            reach = dilations[axis] * (kernel[axis] - 1)
            sides[axis] = (sides[axis] + 2 * paddings[axis] - reach - 1) // strides[axis] + 1
        return replaced(plan, output=(plan.output[0], (*images, outputs, *sides)))

    def run(self, call: TorchCall, plan: Conv2dPlan, tensors: Tensors, options: Options) -> Tensors:
        input, shape = tensors[0], plan.output[1]
        is_last = len(shape) == 4 and (_is_channels_last(input) or _is_channels_last(tensors[1]))
        output = call.empty_in_order(shape, input.dtype, (0, 2, 3, 1) if is_last else ())
        call.run(plan.native.forward, call.views(*tensors, output))
        return (output,)

    def run_backward(
        self, call: TorchCall, plan: Any, saved: Tensors, upstream: Tensor, gradients: Tensors
    ) -> None:
        call.run(plan.native.backward, call.views(*saved[:2], upstream, *gradients))

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        return (_vendor(tensors, options),)

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors | None:
        """Samples are more images if they share their parameters, and otherwise more groups."""
        input, *parameters = batch
        if input.ndim not in (4, 5) or any(p is not None and p.ndim < 2 for p in parameters):
            return None
        if all(p is None or len(p) == 1 for p in parameters):
            shared = (None if p is None else p[0] for p in parameters)
            (output,) = self.dispatch((input.flatten(0, -4), *shared), options)
            return (output.unflatten(0, input.shape[:-3]),)
        grouped = (None if p is None else spread(size, p).flatten(0, 1) for p in parameters)
        channels = spread(size, input).movedim(0, -4).flatten(-4, -3)
        (output,) = self.dispatch((channels, *grouped), (*options[:3], size * options[3]))
        return (output.unflatten(-3, (size, -1)).movedim(-4, 0),)


class Conv2dGradient(Gradient):
    def backward(self, ctx: Any, call: TorchCall, upstreams: Tensors) -> Tensors:
        """A convolution is linear in each tensor, so these are its own passes again."""
        upstream, input, weight, _ = ctx.saved_tensors
        (of_input, of_weight, of_bias), options = upstreams, ctx.options[:-1]
        by_upstream, by_input, by_weight = [], None, None
        if ctx.wanted[0] and of_bias is not None:
            by_upstream.append(of_bias[:, None, None].expand_as(upstream))
        if ctx.wanted[0] and of_input is not None:
            by_upstream += CONV2D.apply(call, (of_input, weight, None), options)
        if ctx.wanted[0] and of_weight is not None:
            by_upstream += CONV2D.apply(call, (input, of_weight, None), options)
        if ctx.wanted[1] and of_weight is not None:
            tensors = upstream, input, of_weight, None
            by_input = self.apply(call, tensors, (*options, (True, False, False)))[0]
        if ctx.wanted[2] and of_input is not None:
            tensors = upstream, of_input, weight, None
            by_weight = self.apply(call, tensors, (*options, (False, True, False)))[1]
        return sum(by_upstream) if by_upstream else None, by_input, by_weight, None


CONV2D = Conv2d(Conv2dGradient)


def _native(
    call: TorchCall, tensors: Tensors, options: Options, autocast: torch.dtype | None
) -> Tensor:
    if autocast is not None:
        tensors = tuple(t if t is None else t.to(dtype_under(autocast, t)) for t in tensors)
    output: Tensor = CONV2D.apply(call, tensors, options)[0]
    return output


def _choose_while_tracing(tensors: Tensors, options: Options) -> Tensor:
    """By the sizes of the call being traced. Either choice is right for any other."""
    call, kind = TracedCall("conv2d", tensors[0].device), tensors[0].device.type
    autocast = autocast_dtype(kind)
    plan = CONV2D.plan(call, tensors, options, autocast)
    if plan.beats_vendor(kind, _is_channels_last(tensors[0])):
        return _native(call, tensors, options, autocast)
    return _vendor(tensors, options)


# Dynamo cannot follow a call into the core, so it sees the choice as an operator that decomposes.
_auto = registration.register_composite("conv2d_auto", CONV2D, _choose_while_tracing)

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
    key: tuple[object, ...] | None = None
    if not is_dynamo_compiling():
        try:
            key = (
                (input.shape, input.dtype, input.device, weight.shape, weight.dtype, weight.device),
                bias is None or (bias.shape, bias.dtype, bias.device),
                (stride, padding, dilation, groups, backend),
            )
            is_vendor_call = key in _vendor_calls
        except (AttributeError, TypeError, RuntimeError):  # not dense, symbolic, or a list
            key, is_vendor_call = None, False
        if is_vendor_call:
            return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)

    native = is_native("conv2d", backend)
    options = options_of(stride, padding, dilation, groups)
    kind = input.device.type
    if not native and kind not in CALLS:
        return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)

    call = torch_call_for("conv2d", "input", input)
    input, weight = call.accept("input", input), call.accept("weight", weight)
    tensors = input, weight, None if bias is None else call.accept("bias", bias)
    autocast = autocast_dtype(kind)
    if native:
        return _native(call, tensors, options, autocast)
    if is_dynamo_compiling():
        output: Tensor = _auto(*tensors, *options)
        return output
    if not call.direct:
        return _choose_while_tracing(tensors, options)

    plan = CONV2D.plan(call, tensors, options, autocast)
    if plan.beats_vendor(kind, _is_channels_last(input)):
        return _native(call, tensors, options, autocast)
    if key and len(_vendor_calls) < _MOST_VENDOR_CALLS and not plan.can_beat_vendor(kind):
        _vendor_calls.add(key)
    return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)
