"""conv2d as an operator, and the choice between it and PyTorch's. It saves only its inputs."""

from __future__ import annotations

import math
import sys
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from halofuse._base import core, operators
from halofuse._base.plan import Plan
from halofuse._base.signature import Given
from halofuse._torch import conv_choice, private
from halofuse._torch import tensors as library
from halofuse._torch.declared import Differentiable, Gradient
from halofuse._torch.operator import Entry, Options, Runner, Tensors, spread
from halofuse._torch.registration import register, register_composite


def _is_channels_last(tensor: Tensor) -> bool:
    channel, row, column = tensor.stride()[-3:]
    return tensor.ndim == 4 and 0 < channel <= column and channel < row


def _vendor(tensors: Tensors, options: Options) -> Tensor:
    (input, weight, bias), (stride, padding, dilation, groups) = tensors, options
    return torch.conv2d(input, weight, bias, stride, padding or "same", dilation, groups)


class Conv2d(Differentiable):
    def plan(self, tensors: Tensors, options: Options) -> Plan:
        list(
            map(int, tensors[1].shape)
        )  # The output's rule is for this weight, so a graph must be.
        return super().plan(tensors, options)

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        return (_vendor(tensors, options),)

    for_onnx = formula

    def flops(self, tensors: Tensors, options: Options, outputs: Tensors) -> int:
        return 2 * int(outputs[0].numel()) * math.prod(tensors[1].shape[1:])

    def backward_flops(self, tensors: Tensors, upstream: Tensor, gradients: Tensors) -> int:
        """By PyTorch's formula, which counts a grouped weight's gradient as if it were dense, so
        that converting a model does not change its total."""
        formula = sys.modules["torch.utils.flop_counter"].conv_backward_flop
        of_upstream, of_input = ((1, *t.shape)[-4:] for t in (upstream, tensors[0]))
        shapes, wanted = (of_input, tensors[1].shape), [g is not None for g in gradients]
        # The bias, stride, padding, dilation, transposition, output padding and groups.
        unread = (None, None, None, None, False, None, None)
        return int(formula(of_upstream, *shapes, *unread, wanted, out_val=shapes))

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
    def backward(self, ctx: Any, upstreams: Tensors) -> Tensors:
        """A convolution is linear in each tensor, so these are its own passes again."""
        upstream, input, weight, _ = ctx.saved_tensors
        (of_input, of_weight, of_bias), options = upstreams, ctx.step.options[:-1]
        by_upstream, by_input, by_weight = [], None, None
        if ctx.step.wanted[0] and of_bias is not None:
            by_upstream.append(of_bias[:, None, None].expand_as(upstream))
        if ctx.step.wanted[0] and of_input is not None:
            by_upstream += CONV2D((of_input, weight, None), options)
        if ctx.step.wanted[0] and of_weight is not None:
            by_upstream += CONV2D((input, of_weight, None), options)
        if ctx.step.wanted[1] and of_weight is not None:
            tensors = upstream, input, of_weight, None
            by_input = self(tensors, (*options, (True, False, False)))[0]
        if ctx.step.wanted[2] and of_input is not None:
            tensors = upstream, of_input, weight, None
            by_weight = self(tensors, (*options, (False, True, False)))[1]
        return sum(by_upstream) if by_upstream else None, by_input, by_weight, None


CONV2D = register(Conv2d(operators.CONV2D, Conv2dGradient))


def _ours(options: Options, autocast: torch.dtype | None, *tensors: Any) -> Tensors:
    if autocast is not None:
        tensors = tuple(
            [t if t is None else t.to(library.dtype_under(autocast, t)) for t in tensors]
        )
    return CONV2D(tensors, options)


def _theirs(options: Options, lack: str, *tensors: Any) -> Tensors:
    if core.host.explanation is not None:
        core.note(core.KernelChoice("conv2d", False, f"to beat PyTorch it needs {lack}"))
        core.note(core.KernelChoice("torch.conv2d", True, "PyTorch"))
    return (_vendor(tensors, options),)


def _lack(tensors: Tensors, options: Options, autocast: torch.dtype | None) -> str:
    """By the sizes of this call. If it is being traced, either choice is right for any other."""
    input, signature = tensors[0], CONV2D.signature
    layouts: list[Any] = [None if t is None else library.spec(t, autocast) for t in tensors]
    output: Any = signature.native.prepare(layouts, options).outputs[0]
    return conv_choice.lack_for_auto(
        output, layouts[1], signature.named(options), input.device.type, _is_channels_last(input)
    )


def _choose_while_tracing(tensors: Tensors, options: Options) -> Tensors:
    autocast = library.autocast_dtype(tensors[0])
    if lack := _lack(tensors, options, autocast):
        return _theirs(options, lack, *tensors)
    return _ours(options, autocast, *tensors)


# Dynamo cannot follow a call into the core, so it sees the choice as an operator that decomposes.
_auto = register_composite("conv2d_auto", CONV2D, _choose_while_tracing)


class AnyBackend(Entry):
    """Its options are the operator's, whether only our kernels will do, and autocast's dtype."""

    def __init__(self) -> None:
        self.signature = CONV2D.signature
        super().__init__(CONV2D.name, CONV2D.names)

    def check(self, op: str, tensors: Tensors, given: Any) -> None:
        is_native = operators.is_native(op, given["backend"])
        if is_native or tensors[0].device.type in library.DEVICE_TYPES:
            CONV2D.check(op, tensors, given)

    def options_of(self, op: str, given: Given) -> Options:
        return self.signature.options_of(op, given), given["backend"] == "native", given["autocast"]

    def prepare(self, tensors: Tensors, options: Options) -> Runner:
        options, is_native, autocast = options
        if not is_native and (lack := _lack(tensors, options, autocast)):
            return partial(_theirs, options, lack)
        if autocast is not None:
            return partial(_ours, tuple(options), autocast)
        return CONV2D.prepare(tensors, options)

    def dispatch(self, tensors: Tensors, options: Options) -> Tensors:
        options, is_native, autocast = options
        if is_native:
            return _ours(options, autocast, *tensors)
        if tensors[0].device.type not in library.DEVICE_TYPES:
            return (_vendor(tensors, options),)
        if is_dynamo_compiling():
            return (_auto(*tensors, *options),)
        if private.in_onnx_export():  # Reading the sizes to choose would draw a tracer's warnings.
            return (_vendor(tensors, options),)
        return _choose_while_tracing(tensors, options)


ANY_BACKEND = AnyBackend()
