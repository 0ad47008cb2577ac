"""The gradient of `pixel_weight`, in any dtype and for any broadcasting.

The core writes it in the result's dtype and sums it over the channels alone. For other weights it
goes through a buffer of that kind.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from halofuse._plans import ssim
from halofuse._torch.tensors import DTYPES


def _core_shape(x: Tensor, weights: Tensor, options: ssim.Options) -> list[int]:
    shape, channels = list(x.shape), -1 if options.channels_last else -1 - options.spatial_rank
    if x.ndim > weights.ndim and x.ndim > options.spatial_rank:
        del shape[channels]
    elif x.ndim == weights.ndim > options.spatial_rank:
        shape[channels] = weights.shape[channels]
    return shape


def adapted(
    kernel: Callable[..., None], passes: ssim.Passes, inputs: int, gradients: int
) -> Callable[..., None]:
    """For a kernel with x as its argument `inputs`, and the gradient of x as `gradients`."""
    if passes.sources[ssim.PIXEL_WEIGHT] is None:
        return kernel
    at, options = gradients + ssim.PIXEL_WEIGHT, passes.options
    dtype = DTYPES[passes.native.result.dtype]

    def run(*tensors: Any) -> None:
        if (gradient := tensors[at]) is None:
            return kernel(*tensors)
        shape = _core_shape(tensors[inputs], gradient, options)
        if gradient.dtype is dtype and gradient.numel() == math.prod(shape):
            return kernel(*tensors)
        terms = gradient.new_empty(shape, dtype=dtype)
        kernel(*tensors[:at], terms, *tensors[at + 1 :])
        gradient.copy_(terms.sum_to_size(gradient.shape))

    return run
