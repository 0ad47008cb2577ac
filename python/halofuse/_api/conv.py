"""conv2d and integrated_conv. Both are for PyTorch only, which is imported on the first call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

from halofuse import _torch
from halofuse._base.arguments import check_tensor

if TYPE_CHECKING:
    from torch import Tensor

ConvBackend: TypeAlias = Literal["auto", "native"]
OneOrTwo: TypeAlias = int | Sequence[int]


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: OneOrTwo = 1,
    padding: OneOrTwo | Literal["same", "valid"] = 0,
    dilation: OneOrTwo = 1,
    groups: int = 1,
    *,
    backend: ConvBackend = "auto",
) -> Tensor:
    """`torch.nn.functional.conv2d`, with much faster depthwise kernels.

    Args:
        input: (N, C, H, W) or (C, H, W), floating point, with any strides.
        weight: (Out, C / groups, kH, kW), of the same dtype unless autocast is on.
        bias: (Out,), or None.
        stride: A number, or a pair (vertical, horizontal).
        padding: Zeros on each side, likewise; or "same" or "valid".
        dilation: A number or a pair.
        groups: C for a depthwise convolution.
        backend: "native" always runs halofuse's kernels. "auto" hands a shape to PyTorch where
            that is faster.

    Returns:
        (N, Out, H', W'), channels-last if `input` or `weight` is.

    Example:
        >>> input, weight = torch.rand(2, 8, 32, 32), torch.rand(8, 1, 7, 7)
        >>> halofuse.conv2d(input, weight, padding="same", groups=8).shape
        torch.Size([2, 8, 32, 32])
    """
    check_tensor("conv2d", "input", input)
    output: Tensor = _torch.conv.ANY_BACKEND.call(
        "conv2d",
        input=input,
        weight=weight,
        bias=bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        backend=backend,
        autocast=_torch.tensors.autocast_dtype(input),
    )[0]
    return output


def integrated_conv(input: Tensor, pos_add: Tensor, pos_mul: Tensor) -> Tensor:
    """A depthwise convolution with a relu inside its sum, differentiable in all three tensors.

    With `src` the first C channels of the input, padded with zeros, and `dest` the other C:

        out[n,c,h,w] = Σ_ij pos_mul[c,i,j]
                            * relu(src[n,c,h+i-kH//2,w+j-kW//2] + dest[n,c,h,w] + pos_add[c,i,j])

    Args:
        input: (N, 2C, H, W) or (N, 2C, W), floating point, with any strides.
        pos_add: (C, kH, kW) or (C, kW), with odd sides of at most 63. It has the input's dtype, or
            is float32 beside a float16 or bfloat16 input.
        pos_mul: Likewise.

    Returns:
        (N, C, H, W) or (N, C, W), in the input's dtype and layout.

    Example:
        >>> input, pos_add, pos_mul = torch.rand(2, 8, 16, 16), *torch.rand(2, 4, 3, 3)
        >>> halofuse.integrated_conv(input, pos_add, pos_mul).shape
        torch.Size([2, 4, 16, 16])
    """
    check_tensor("integrated_conv", "input", input)
    output: Tensor = _torch.integrated_conv.INTEGRATED_CONV((input, pos_add, pos_mul), (0,))[0]
    return output
