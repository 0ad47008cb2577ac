"""integrated_conv as an operator. It saves its inputs, and nothing else."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from halofuse._base import core
from halofuse._plans.plan import Plan, shape_by
from halofuse._torch import tensors as library
from halofuse._torch.operator import FusedOperator, Options, Tensors, spread
from halofuse._torch.registration import register


class IntegratedConv(FusedOperator):
    name = "integrated_conv"
    tensor_schema = "Tensor input, Tensor pos_add, Tensor pos_mul"
    option_schema = "int slope_at_zero"
    sources = 3

    def plan(self, tensors: Tensors, options: Options) -> Plan:
        input, native = tensors[0], core.IntegratedConvPlan(*map(library.spec, tensors))
        shape, order = shape_by(native.output_rule, input.shape), library.order_of(input)
        return Plan(native.forward, library.allocator_in_order(input, input.dtype, shape, order))

    def backward_kernel(self, tensors: Tensors, options: Options) -> Callable[..., None]:
        slope = core.SlopeAtZero.one if options[0] else core.SlopeAtZero.zero
        return functools.partial(
            core.IntegratedConvPlan(*map(library.spec, tensors)).backward, slope
        )

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        dtype = library.arithmetic_dtype(tensors[0])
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

    for_onnx = formula

    def flops(self, tensors: Tensors, options: Options, outputs: Tensors) -> int:
        return 2 * int(outputs[0].numel()) * math.prod(tensors[1].shape[1:])

    def backward_flops(self, tensors: Tensors, upstream: Tensor, gradients: Tensors) -> int:
        """A pass for the input's gradient, and one for the parameters'."""
        by_input, *by_parameters = (gradient is not None for gradient in gradients)
        return (by_input + any(by_parameters)) * self.flops(tensors, (), (upstream,))

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors | None:
        """Samples are more channels, in each half of the input."""
        input, *parameters = (spread(size, tensor) for tensor in batch)
        if min(p.ndim for p in parameters) < 3 or input.ndim < 4 or input.shape[2] % 2:
            return None
        channels = input.unflatten(2, (2, -1)).movedim(0, 2).flatten(1, 3)
        (output,) = self.dispatch((channels, *(p.flatten(0, 1) for p in parameters)), options)
        return (output.unflatten(1, (size, -1)).movedim(1, 0),)


INTEGRATED_CONV = register(IntegratedConv())
