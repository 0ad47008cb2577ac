"""What the image operators' formulas share.

The module itself is the `Library` of `_base/metrics.py` and `_base/steps.py`.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from halofuse._base import core
from halofuse._base.operators import CHANNEL, IMAGE, MEAN, PADDINGS
from halofuse._base.steps import with_channels
from halofuse._torch import tensors as library
from halofuse._torch.tensors import DTYPES

dtype_of, cast, grown = library.dtype_of, library.cast, library.grown
detach, broadcast_to, where = library.detach, library.broadcast_to, torch.where


def constant(values: Sequence[float], like: Tensor) -> Tensor:
    return torch.tensor(values, dtype=like.dtype, device=like.device)


def _mirrored_repeatedly(image: Tensor, axis: int, radius: int) -> Tensor:
    side = image.shape[axis]
    period = torch.cat([image, image.narrow(axis, 1, max(side - 2, 0)).flip(axis)], axis)
    start, length, repeats = -radius % period.shape[axis], side + 2 * radius, [1] * image.ndim
    repeats[axis] = (start + length) // period.shape[axis] + 1
    return period.repeat(repeats).narrow(axis, start, length)


def padded(image: Tensor, axis: int, radius: int, padding: int, fill: float = 0.0) -> Tensor:
    """From slices, because the backward pass of `F.pad` is not repeatable on CUDA."""
    if padding == PADDINGS["valid"] or radius == 0:
        return image
    side, border = image.shape[axis], list(image.shape)
    border[axis] = radius
    if padding == PADDINGS["reflect"]:
        if radius >= side:
            return _mirrored_repeatedly(image, axis, radius)
        before, after = (image.narrow(axis, at, radius).flip(axis) for at in (1, side - radius - 1))
    elif padding == PADDINGS["replicate"]:
        before, after = (image.narrow(axis, at, 1).expand(border) for at in (0, side - 1))
    else:
        before = after = image.new_full(border, fill)
    return torch.cat([before, image, after], axis)


def as_batch(image: Tensor, spatial_rank: int, channels_last: bool) -> Tensor:
    """As (N, C, ...)."""
    image = image.movedim(-1, -1 - spatial_rank) if channels_last else image
    return image[(None,) * (spatial_rank + 2 - image.ndim)]


def as_weights(weights: Tensor, axes: int, spatial_rank: int, channels_last: bool) -> Tensor:
    """Of images with so many axes, as (N, C, ...) with any of its sizes 1."""
    weights = with_channels(weights, axes, spatial_rank, channels_last)
    return as_batch(weights, spatial_rank, channels_last)


def ratio_or_zero(numerator: Tensor, denominator: Tensor) -> Tensor:
    """For a numerator that is 0 wherever the denominator is."""
    return numerator / torch.where(denominator == 0, 1, denominator)


def floored(weights: Tensor) -> Tensor:
    """As the kernels read a mask; see src/portable/mask.h."""
    return torch.where(weights > 0, weights.clamp(min=1e-15), weights)


def read_pair(
    tensors: Sequence[Tensor | None],
    data_range: float | None,
    spatial_rank: int,
    channels_last: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor | float]:
    """From x, y, the mask and the data range: (N, C, ...) images that are 0 where hidden, the
    weight of each pixel, and the range, which broadcasts to them."""
    x, y, mask, range_tensor = tensors
    assert x is not None
    assert y is not None
    units = core.pixel_units(dtype_of(x), dtype_of(y), data_range)
    dtype = DTYPES[units.arithmetic]
    span: Tensor | float = units.data_range
    if range_tensor is not None:
        span = range_tensor.to(dtype).reshape(-1, *[1] * (1 + spatial_rank))

    def read(image: Tensor, maximum: float | None) -> Tensor:
        image = as_batch(image.to(dtype), spatial_rank, channels_last)
        return image if maximum is None else image / maximum * span

    axes = x.ndim
    x, y = read(x, units.x_maximum), read(y, units.y_maximum)
    if mask is None:
        return x, y, x.new_ones(()).expand_as(x), span
    weights = as_weights(floored(mask.to(dtype)), axes, spatial_rank, channels_last).expand_as(x)
    return torch.where(weights == 0, 0, x), torch.where(weights == 0, 0, y), weights, span


def weighted_mean(values: Tensor, weights: Tensor, reduction: int) -> Tensor:
    """Of (N, C, ...); 0 where nothing has any weight."""
    axes = tuple(range({MEAN: 0, IMAGE: 1, CHANNEL: 2}[reduction], values.ndim))
    return ratio_or_zero((weights * values).sum(axes), weights.sum(axes))
