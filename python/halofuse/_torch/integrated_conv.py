"""integrated_conv as an operator. It saves its inputs, and nothing else."""

from __future__ import annotations

import functools
import itertools

import torch
import torch.nn.functional as F
from torch import Tensor

from halofuse import _core
from halofuse._torch.call import TorchCall, order_of, torch_call_for
from halofuse._torch.operator import FusedOperator, Options, Tensors, spread

Plan = tuple[_core.IntegratedConvPlan, int]
"""The core's, and relu's slope at 0."""

_plan_for = functools.lru_cache(maxsize=256)(_core.IntegratedConvPlan.of)


class IntegratedConv(FusedOperator):
    name = "integrated_conv"
    tensor_schema = "Tensor input, Tensor pos_add, Tensor pos_mul"
    option_schema = "int slope_at_zero"
    sources = 3

    def plan(self, call: TorchCall, tensors: Tensors, options: Options) -> Plan:
        return _plan_for(*map(call.spec, tensors)), options[0]

    def run(self, call: TorchCall, plan: Plan, tensors: Tensors, options: Options) -> Tensors:
        input = tensors[0]
        images, channels, *sides = input.shape
        output = call.empty_in_order((images, channels // 2, *sides), input.dtype, order_of(input))
        call.run(plan[0].forward, call.views(*tensors, output))
        return (output,)

    def run_backward(
        self, call: TorchCall, plan: Plan, saved: Tensors, upstream: Tensor, gradients: Tensors
    ) -> None:
        call.run(plan[0].backward, call.views(*saved, upstream, *gradients), plan[1])

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        dtype = torch.promote_types(tensors[0].dtype, torch.float32)
        input, pos_add, pos_mul = (tensor.to(dtype) for tensor in tensors)
        channels, *kernel = pos_add.shape
        source, dest = input[:, :channels], input[:, channels:]
        source = F.pad(source, [size // 2 for size in reversed(kernel) for _ in range(2)])
        output = torch.zeros_like(dest)
        for tap in itertools.product(*map(range, kernel)):
            window = source
            for axis, offset in enumerate(tap, start=2):
                window = window.narrow(axis, offset, dest.shape[axis])
            of_tap = (slice(None), *(slice(k, k + 1) for k in tap))
            total = window + dest + pos_add[of_tap]
            is_off = total < 0 if options[0] else total <= 0
            output = output + pos_mul[of_tap] * torch.where(is_off, 0, total)
        return (output.to(tensors[0].dtype),)

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors | None:
        """Samples are more channels, in each half of the input."""
        input, *parameters = (spread(size, tensor) for tensor in batch)
        if min(p.ndim for p in parameters) < 3 or input.ndim < 4 or input.shape[2] % 2:
            return None
        channels = input.unflatten(2, (2, -1)).movedim(0, 2).flatten(1, 3)
        (output,) = self.dispatch((channels, *(p.flatten(0, 1) for p in parameters)), options)
        return (output.unflatten(1, (size, -1)).movedim(1, 0),)


INTEGRATED_CONV = IntegratedConv()


def accepted(input: Tensor, pos_add: Tensor, pos_mul: Tensor) -> tuple[TorchCall, Tensors]:
    call = torch_call_for("integrated_conv", "input", input)
    input, pos_add = call.accept("input", input), call.accept("pos_add", pos_add)
    return call, (input, pos_add, call.accept("pos_mul", pos_mul))


def integrated_conv(input: Tensor, pos_add: Tensor, pos_mul: Tensor) -> Tensor:
    output: Tensor = INTEGRATED_CONV.apply(*accepted(input, pos_add, pos_mul), (0,))[0]
    return output
