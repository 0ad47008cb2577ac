"""The SSIM family from differentiable operators, in the terms of src/ops/ssim/math.h."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from halofuse._base.arguments import CHANNEL, IMAGE, MEAN, NONE, PADDINGS
from halofuse._base.windows import Taps, filtered_by, taps_of
from halofuse._plans.ssim import Options
from halofuse._torch import images
from halofuse._torch.filter import with_taps


def _filtered(image: Tensor, windows: Sequence[Taps]) -> Tensor:
    result: Tensor = filtered_by(with_taps, image, windows, "valid")
    return result


def _taps(options: Options) -> tuple[float, ...]:
    if options.window is not None:
        return taps_of(options.window, options.sigma)
    return tuple(tap / math.fsum(options.taps) for tap in options.taps)


def _terms(
    x: Tensor, y: Tensor, weights: Tensor, options: Options
) -> tuple[Tensor, Tensor, Tensor]:
    """1 − l, 1 − cs, and the weights of the windows' centres."""
    taps, axes = _taps(options), tuple(range(2, x.ndim))
    radius, windows = len(taps) // 2, [taps] * len(axes)

    def padded(image: Tensor, fill: float = 0.0) -> Tensor:
        for axis in axes:
            image = images.padded(image, axis, radius, options.padding, fill)
        return image

    around = padded(weights, 1.0)
    coverage = _filtered(around, windows).clamp(min=1e-30)

    def centred(field: Tensor) -> tuple[Tensor, Tensor]:
        """Without its plane's mean, a variance does not drown in the rounding of a large offset."""
        shift = images.weighted_mean(field.detach().nan_to_num(0, 0, 0), weights, CHANNEL)
        shift = shift[(..., *(None,) * len(axes))]
        return padded(field) - shift, shift

    def mean_and_variance(field: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
        mean = _filtered(around * field, windows) / coverage
        variance = _filtered(around * field * field, windows) / coverage - mean**2
        # The clamp only undoes rounding, so it keeps the slope.
        return mean + shift, variance - variance.detach().clamp(max=0)

    (centred_x, shift_x), (centred_y, shift_y) = centred(x), centred(y)
    ms, vs = mean_and_variance(centred_x + centred_y, shift_x + shift_y)
    md, vd = mean_and_variance(*centred(x - y))
    p = md**2 / (ms**2 + md**2 + 2 * options.k1**2)
    q = vd / (vs + vd + 2 * options.k2**2)
    for axis in axes:
        around = around.narrow(axis, radius, around.shape[axis] - 2 * radius)
    return 2 * p, 2 * q, around


def _reduced(values: Tensor, weights: Tensor, reduction: int) -> Tensor:
    if reduction == NONE:
        return torch.where(weights == 0, 0, values)
    return images.weighted_mean(values, weights, reduction)


def _one_scale(x: Tensor, y: Tensor, weights: Tensor, options: Options) -> Tensor:
    luminance, contrast, centres = _terms(x, y, weights, options)
    dissimilarity = _reduced(luminance + (1 - luminance) * contrast, centres, options.reduction)
    if options.ssim_weight is None:
        return 1 - dissimilarity
    difference = x - y  # The second derivative of `abs` is a zero that AOTAutograd cannot trace.
    l1 = _reduced(difference * difference.detach().sign(), weights, options.reduction)
    return (1 - options.ssim_weight) * l1 + options.ssim_weight * dissimilarity


def _halved(image: Tensor, pads_odd_sides: bool, fill: float = 0.0) -> Tensor:
    for axis in range(2, image.ndim):
        side = image.shape[axis]
        if side % 2 == 1:
            padding = PADDINGS["zeros" if pads_odd_sides else "replicate"]
            image = images.padded(image, axis, 1, padding, fill)
            image = image.narrow(axis, 0 if pads_odd_sides else 1, side + 1)
        image = image.unflatten(axis, (image.shape[axis] // 2, 2)).mean(axis + 1)
    return image


def _all_scales(
    x: Tensor, y: Tensor, weights: Tensor, exponents: Sequence[float], options: Options
) -> Tensor:
    product = x.new_ones(())
    for scale, exponent in enumerate(exponents, start=1):
        luminance, contrast, centres = _terms(x, y, weights, options)
        is_last = scale == len(exponents)
        term = luminance + (1 - luminance) * contrast if is_last else contrast
        value = 1 - images.weighted_mean(term, centres, CHANNEL)
        power = torch.where(value <= 0, 1, value) ** exponent
        product = product * torch.where(value <= 0, 0.0**exponent, power)
        if not is_last:
            pooled = _halved(weights, options.pads_odd_sides, 1.0)
            x, y = (
                images.ratio_or_zero(_halved(weights * image, options.pads_odd_sides), pooled)
                for image in (x, y)
            )
            weights = pooled
    if options.reduction == MEAN:
        return product.mean()
    return product.mean(1) if options.reduction == IMAGE else product


def formula(tensors: Sequence[Tensor], options: Options) -> Tensor:
    """From x, y, the mask and the data range."""
    rank, last = options.spatial_rank, options.channels_last
    x, y, weights = images.read_pair(tensors, options.data_range, rank, last)
    if options.weights is not None:
        return _all_scales(x, y, weights, options.weights, options)
    result = _one_scale(x, y, weights, options)
    if options.reduction != NONE:
        return result
    result = result[(0,) * (result.ndim - tensors[0].ndim)]
    return result.movedim(-1 - rank, -1) if last else result
