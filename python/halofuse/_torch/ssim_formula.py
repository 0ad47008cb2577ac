"""The SSIM family from differentiable operators, in the terms of src/ops/similarity/math.h.

It works in float64, since operators that filter whole images cannot centre each window. Metal has
no such type, so its tensors visit the CPU.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from halofuse._base import core, steps
from halofuse._base.metrics import in_units
from halofuse._base.operators import CHANNEL, IMAGE, MASK_MODES, MEAN, NONE, PADDINGS, PIXEL_LOSSES
from halofuse._base.windows import Taps, filtered_by, taps_of
from halofuse._torch import images
from halofuse._torch.filter import with_taps
from halofuse._torch.tensors import arithmetic_dtype

Options: TypeAlias = Any
"""Those of src/ops/similarity/signature.cpp, as attributes."""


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
    weights: Tensor


def _filtered(image: Tensor, windows: Sequence[Taps]) -> Tensor:
    result: Tensor = filtered_by(with_taps, image, windows, "valid")
    return result


def _taps(options: Options) -> tuple[float, ...]:
    if options.window is not None:
        return taps_of(options.window, options.sigma)
    return tuple(tap / math.fsum(options.taps) for tap in options.taps)


def _terms(pair: _Pair, lit: _Pair, weights: Tensor, options: Options) -> _Terms:
    """The luminance compares the pair `lit`."""
    taps, axes = _taps(options), tuple(range(2, weights.ndim))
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

    def mean_of(field: Tensor) -> Tensor:
        return _filtered(around * field, windows) / coverage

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
    for axis in axes:
        around = around.narrow(axis, radius, around.shape[axis] - 2 * radius)
    return _Terms(luminance, loss, 2 * vd / (vs + vd + 2 * options.k2**2), around)


def _reduced(values: Tensor, weights: Tensor, reduction: int) -> Tensor:
    if reduction == NONE:
        return torch.where(weights == 0, 0, values)
    return images.weighted_mean(values, weights, reduction)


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
    terms = _terms(pair, extras.adjusted if options.adjust_luminance else pair, weights, options)
    losses = terms.luminance_loss + terms.luminance * terms.contrast_loss
    if extras.pixel_weight is not None:
        factors = torch.where(weights == 0, 0, extras.pixel_weight)
        for axis in range(2, factors.ndim):
            margin = (factors.shape[axis] - losses.shape[axis]) // 2
            factors = factors.narrow(axis, margin, losses.shape[axis])
        losses = factors * losses
    dissimilarity = _reduced(losses, terms.weights, options.reduction)
    return 1 - dissimilarity if options.ssim_weight is None else dissimilarity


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
    pair: _Pair, weights: Tensor, exponents: Sequence[float], options: Options
) -> Tensor:
    product, deficit = weights.new_ones(()), weights.new_zeros(())
    for scale, exponent in enumerate(exponents, start=1):
        terms, is_last = _terms(pair, pair, weights, options), scale == len(exponents)
        contrast = 1 - terms.contrast_loss
        similarity = terms.luminance * contrast if is_last else contrast
        value = images.weighted_mean(similarity, terms.weights, CHANNEL)
        value = torch.where(terms.weights.flatten(2).sum(2) == 0, 1, value)
        power = torch.where(value <= 0, 1, value) ** exponent
        product = product * torch.where(value <= 0, 0.0**exponent, power)
        if exponent > 0:
            deficit = deficit + torch.where(value <= 0, value, 0)
        if not is_last:
            pooled = _halved(weights, options.pads_odd_sides, 1.0)
            sums = (_halved(weights * image, options.pads_odd_sides) for image in pair)
            pair = _Pair(*(images.ratio_or_zero(total, pooled) for total in sums))
            weights = images.floored(pooled)
    result = product if options.ssim_weight is None else 1 - (product + deficit)
    if options.reduction == MEAN:
        return result.mean()
    return result.mean(1) if options.reduction == IMAGE else result


def _images(tensors: Mapping[str, Any], options: Options) -> tuple[Tensor, Tensor, Any, Any]:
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


def _in_float64(tensors: Mapping[str, Any], options: Options) -> Tensor:
    rank, last, axes = options.spatial_dims, options.channels_last, tensors["x"].ndim
    mode = None if tensors["mask"] is None else options.mask_mode
    x, y, adjusted, span = _images(tensors, options)
    mask, pixel_weight = (
        None if t is None else images.as_weights(t.double(), axes, rank, last)
        for t in (tensors["mask"], tensors["pixel_weight"])
    )
    y = images.as_batch(y, rank, last)
    weights = y.new_ones(()).expand_as(y)
    if mask is not None and mode == MASK_MODES["hide"]:
        weights = images.floored(mask).expand_as(y)

    def paired(image: Tensor, masks: bool = True) -> _Pair:
        a, b = images.as_batch(image, rank, last), y
        if mode == MASK_MODES["hide"]:
            a, b = torch.where(weights == 0, 0, a), torch.where(weights == 0, 0, b)
        elif mask is not None and masks:
            a, b = mask * a, b if mode == MASK_MODES["render"] else mask * b
        return _Pair(a / span, b / span, (a - b) / span)

    pair = paired(x)
    extras = _Extras(pair if adjusted is None else paired(adjusted), pixel_weight)
    if options.weights is None:
        result = _one_scale(pair, extras, weights, options)
    else:
        result = _all_scales(pair, weights, options.weights, options)
    if (share := options.ssim_weight) is not None and (share < 1 or options.weights is None):
        if mask is not None and mode == MASK_MODES["select"]:
            errors = _penalties(paired(x if adjusted is None else adjusted, False), options)
            errors = errors if pixel_weight is None else pixel_weight * errors
            pixel_term = _selected(errors, mask.expand_as(y), options.reduction)
        else:
            errors = _penalties(extras.adjusted, options)
            if pixel_weight is not None:
                errors = torch.where(weights == 0, 0, pixel_weight) * errors
            pixel_term = _reduced(errors, weights, options.reduction)
        result = (1 - share) * pixel_term + share * result
    if options.reduction != NONE:
        return result
    result = result[(0,) * (result.ndim - axes)]
    return result.movedim(-1 - rank, -1) if last else result


def formula(tensors: Mapping[str, Any], options: Options) -> Tensor:
    x, y = tensors["x"], tensors["y"]
    if x.is_mps:
        tensors = {name: None if t is None else t.cpu() for name, t in tensors.items()}
    return _in_float64(tensors, options).to(arithmetic_dtype(x, y)).to(x.device)
