"""The SSIM family from differentiable operators, in the terms of src/ops/similarity/math.h."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from halofuse._base import core, steps
from halofuse._base.metrics import in_units
from halofuse._base.operators import CHANNEL, IMAGE, MEAN, NONE, PADDINGS, PIXEL_LOSSES
from halofuse._torch import images
from halofuse._torch.windowed import Masking, Named, Options, Windows, for_caller, reduced


class _Pair(NamedTuple):
    """Images in units of their range. The difference is taken before they are scaled or pooled,
    since near convergence their rounding would be most of it."""

    x: Tensor
    y: Tensor
    difference: Tensor


class _Extras(NamedTuple):
    """What trainers add to the loss. Without an adjusted image, `adjusted` is the usual pair."""

    adjusted: _Pair
    pixel_weight: Tensor | None


class _Terms(NamedTuple):
    """Maps over the windows."""

    luminance: Tensor
    luminance_loss: Tensor  # 1 − luminance; each is the more accurate where it is small
    contrast_loss: Tensor


def _terms(pair: _Pair, lit: _Pair, windows: Windows, options: Options) -> _Terms:
    """The luminance compares the pair `lit`."""
    centred, mean_of = windows.centred, windows.mean_of

    def variance_of(field: Tensor, mean: Tensor) -> Tensor:
        variance = mean_of(field * field) - mean**2
        return variance - variance.detach().clamp(
            max=0
        )  # This undoes rounding but keeps the slope.

    (x, x_shift), (y, y_shift), (d, d_shift) = (centred(field) for field in pair)
    mx, my, md = mean_of(x), mean_of(y), mean_of(d)
    vs, vd = variance_of(x + y, mx + my), variance_of(d, md)
    if lit is not pair:
        (x, x_shift), (d, d_shift) = centred(lit.x), centred(lit.difference)
        mx, md = mean_of(x), mean_of(d)
    mx, my, md = mx + x_shift, my + y_shift, md + d_shift
    squares = mx**2 + my**2 + options.k1**2
    loss = md**2 / squares
    luminance = torch.where(loss < 0.5, 1 - loss, (2 * mx * my + options.k1**2) / squares)
    return _Terms(luminance, loss, 2 * vd / (vs + vd + 2 * options.k2**2))


def _selected(values: Tensor, mask: Tensor, reduction: int) -> Tensor:
    return mask * values if reduction == NONE else images.weighted_mean(values, mask, reduction)


def _penalties(pair: _Pair, options: Options) -> Tensor:
    difference = pair.difference
    if options.pixel_loss == PIXEL_LOSSES["l1"]:
        # The second derivative of `abs` is a zero that AOTAutograd cannot trace.
        return difference * difference.detach().sign()
    if options.pixel_loss == PIXEL_LOSSES["l2"]:
        return difference * difference
    return torch.sqrt(difference * difference + options.pixel_eps**2)


def _one_scale(pair: _Pair, extras: _Extras, weights: Tensor, options: Options) -> Tensor:
    """SSIM; or for a loss, 1 less that."""
    windows = Windows(weights, options)
    terms = _terms(pair, extras.adjusted if options.adjust_luminance else pair, windows, options)
    losses = terms.luminance_loss + terms.luminance * terms.contrast_loss
    dissimilarity = windows.reduced(losses, extras.pixel_weight, options.reduction)
    return 1 - dissimilarity if options.ssim_weight is None else dissimilarity


def _halved(image: Tensor, options: Options, fill: float = 0.0) -> Tensor:
    pads_odd_sides = options.pads_odd_sides
    for axis in range(2, image.ndim):
        if options.halve and not options.halve[axis - 2]:
            continue
        side = image.shape[axis]
        if side % 2 == 1:
            padding = PADDINGS["zeros" if pads_odd_sides else "replicate"]
            image = images.padded(image, axis, 1, padding, fill)
            image = image.narrow(axis, 0 if pads_odd_sides else 1, side + 1)
        image = image.unflatten(axis, (image.shape[axis] // 2, 2)).mean(axis + 1)
    return image


def _all_scales(
    pair: _Pair, weights: Tensor, exponents: Sequence[float], options: Options
) -> Tensor:
    product, deficit = weights.new_ones(()), weights.new_zeros(())
    for scale, exponent in enumerate(exponents, start=1):
        windows, is_last = Windows(weights, options), scale == len(exponents)
        terms, centres = _terms(pair, pair, windows, options), windows.at_centres(weights)
        contrast = 1 - terms.contrast_loss
        similarity = terms.luminance * contrast if is_last else contrast
        value = images.weighted_mean(similarity, centres, CHANNEL)
        value = torch.where(centres.flatten(2).sum(2) == 0, 1, value)
        power = torch.where(value <= 0, 1, value) ** exponent
        product = product * torch.where(value <= 0, 0.0**exponent, power)
        if exponent > 0:
            deficit = deficit + torch.where(value <= 0, value, 0)
        if not is_last:
            pooled = _halved(weights, options, 1.0)
            sums = (_halved(weights * image, options) for image in pair)
            pair = _Pair(*(images.ratio_or_zero(total, pooled) for total in sums))
            weights = images.floored(pooled)
    result = product if options.ssim_weight is None else 1 - (product + deficit)
    if options.reduction == MEAN:
        return result.mean()
    return result.mean(1) if options.reduction == IMAGE else result


def _images(tensors: Named, options: Options) -> tuple[Tensor, Tensor, Any, Any]:
    """x and y after the steps, any adjusted image, and the range: in float64, and as they lie."""
    x, y, adjusted, ranges = (tensors[name] for name in ("x", "y", "adjusted", "data_range"))
    units = core.pixel_units(images.dtype_of(x), images.dtype_of(y), options.data_range)
    span: Any = units.data_range
    if ranges is not None:
        span = images.cast(ranges, units.arithmetic).reshape(-1, *[1] * (x.ndim - 1))

    def read(image: Tensor, maximum: float | None) -> Any:
        return in_units(images, image, maximum, span, units.arithmetic).double()

    x, y = read(x, units.x_maximum), read(y, units.y_maximum)
    adjusted = None if adjusted is None else read(adjusted, units.x_maximum)
    if ranges is not None:
        span = span.double().reshape(-1, *[1] * (1 + options.spatial_dims))
    if steps.has_steps(tensors, options):
        x, y = steps.after_steps(images, x, y, span, tensors, options)
    return x, y, adjusted, span


def _in_float64(tensors: Named, options: Options) -> Tensor:
    x, y, adjusted, span = _images(tensors, options)
    masking = Masking(tensors, options)
    mask, pixel_weight, weights = masking.mask, masking.pixel_weight, masking.weights

    def paired(image: Tensor, multiplies: bool = True) -> _Pair:
        a, b = masking.applied(image, y, multiplies)
        return _Pair(a / span, b / span, (a - b) / span)

    pair = paired(x)
    extras = _Extras(pair if adjusted is None else paired(adjusted), pixel_weight)
    if options.weights is None:
        result = _one_scale(pair, extras, weights, options)
    else:
        result = _all_scales(pair, weights, options.weights, options)
    if (share := options.ssim_weight) is not None and (share < 1 or options.weights is None):
        if mask is not None and masking.has_mode("select"):
            errors = _penalties(paired(x if adjusted is None else adjusted, False), options)
            errors = errors if pixel_weight is None else pixel_weight * errors
            pixel_term = _selected(errors, mask.expand_as(weights), options.reduction)
        else:
            errors = _penalties(extras.adjusted, options)
            if pixel_weight is not None:
                errors = torch.where(weights == 0, 0, pixel_weight) * errors
            pixel_term = reduced(errors, weights, options.reduction)
        result = (1 - share) * pixel_term + share * result
    return result


def formula(tensors: Named, options: Options) -> Tensor:
    return for_caller(_in_float64, tensors, options)
