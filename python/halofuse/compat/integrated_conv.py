"""A drop-in for the two functions of the original `integrated_conv` extension, on any device."""

from __future__ import annotations

import torch
from torch import Tensor

import halofuse
from halofuse._base.arguments import check_tensor
from halofuse._torch import tensors
from halofuse._torch.integrated_conv import INTEGRATED_CONV

__all__ = ["integrated_conv_backward_cuda", "integrated_conv_cuda"]


def integrated_conv_cuda(input: Tensor, pos_add: Tensor, pos_mul: Tensor) -> Tensor:
    """The output alone. As in the original, autograd does not record it."""
    with torch.no_grad():
        return halofuse.integrated_conv(input, pos_add, pos_mul)


def integrated_conv_backward_cuda(
    input: Tensor, pos_add: Tensor, pos_mul: Tensor, grad_output: Tensor
) -> list[Tensor]:
    """The gradients of `input`, `pos_add` and `pos_mul`.

    As in the original, and unlike `halofuse.integrated_conv`, relu's slope at 0 is 1.
    """
    op, inputs = "integrated_conv", (input, pos_add, pos_mul)
    check_tensor(op, "input", input)
    tensors.check(op, (*INTEGRATED_CONV.names, "grad_output"), (*inputs, grad_output))
    with torch.no_grad():
        return list(INTEGRATED_CONV.gradient((grad_output, *inputs), (1, (True, True, True))))
