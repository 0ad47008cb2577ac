"""integrated_conv as an operator. It saves its inputs, and nothing else."""

from __future__ import annotations

import itertools
import math

import torch
import torch.nn.functional as F
from torch import Tensor

from halofuse._base import operators
from halofuse._torch import tensors as library
from halofuse._torch.declared import Differentiable
from halofuse._torch.operator import Options, Tensors, spread
from halofuse._torch.registration import register


class IntegratedConv(Differentiable):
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


INTEGRATED_CONV = register(IntegratedConv(operators.INTEGRATED_CONV))
