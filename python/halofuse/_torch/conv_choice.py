"""The rule by which conv2d's "auto" chooses between our kernels and PyTorch's."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

from halofuse._base import core

ConvOptions: TypeAlias = Any
"""Those of src/ops/conv/signature.cpp, as attributes."""


def _lack_on_cuda(
    output: core.TensorSpec, taps: int, options: ConvOptions, channels_last: bool
) -> str:
    if output.dtype is core.DType.float64:
        return "a dtype narrower than float64"
    # Below that the host sets the pace. PyTorch's planar kernel costs it less than ours do, and
    # cuDNN's channels-last ones about the same.
    millions = 3 if channels_last else 100
    if taps * math.prod((*output.shape, *options.stride)) < millions * 1_000_000:
        return f"at least {millions} million multiplications in this layout"
    if max(options.dilation) > 1:
        return ""
    if max(options.stride) > 1:
        is_a_tie = channels_last and output.dtype is not core.DType.float32
        return "a stride of 1 in this dtype and layout" if is_a_tie else ""
    needs_more = (channels_last or output.dtype is core.DType.float16) and taps < 5 * 5
    return "at least 5 x 5 taps in this dtype and layout" if needs_more else ""


def lack_for_auto(
    output: core.TensorSpec,
    weight: core.TensorSpec,
    options: ConvOptions,
    device_type: str,
    channels_last: bool,
) -> str:
    """What our kernels would need in order to beat PyTorch's; nothing, if they do as it is.

    docs/convolutions.md has the measurements behind this.
    """
    outputs, inputs, *kernel = weight.shape
    taps = math.prod(kernel)
    reach = max(step * (side - 1) + 1 for step, side in zip(options.dilation, kernel, strict=True))
    if device_type not in ("cpu", "cuda"):
        return "a CPU or an NVIDIA GPU"
    if (outputs, inputs) != (options.groups, 1):
        return "one kernel for each channel"
    if reach > 63 or max(options.stride) > 2:
        return "a kernel within 63 x 63 pixels, and a stride of at most 2"
    if taps < 3 * 3:
        return "at least 3 x 3 taps"
    if device_type == "cuda":
        return _lack_on_cuda(output, taps, options, channels_last)
    is_a_tie = channels_last and weight.dtype is core.DType.float32 and max(options.dilation) == 1
    return "more than 3 x 3 taps in this dtype and layout" if is_a_tie and taps == 3 * 3 else ""
