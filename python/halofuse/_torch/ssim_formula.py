"""The SSIM family from differentiable operators, in the terms of src/ops/ssim/math.h.

It works in float64, since operators that filter whole images cannot centre each window. Metal has
no such type, so its tensors visit the CPU.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from halofuse._base.operators import CHANNEL, IMAGE, MASK_MODES, MEAN, NONE, PADDINGS
from halofuse._base.windows import Taps, filtered_by, taps_of
from halofuse._torch import images
from halofuse._torch.filter import with_taps
from halofuse._torch.tensors import arithmetic_dtype

Options: TypeAlias = Any
"""Those of src/ops/ssim/signature.cpp, as attributes."""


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


def _one_scale(pair: _Pair, extras: _Extras, weights: Tensor, options: Options) -> Tensor:
    terms = _terms(pair, extras.adjusted if options.adjust_luminance else pair, weights, options)
    losses = terms.luminance_loss + terms.luminance * terms.contrast_loss
    if options.ssim_weight is None:
        return 1 - _reduced(losses, terms.weights, options.reduction)
    # The second derivative of `abs` is a zero that AOTAutograd cannot trace.
    distances = extras.adjusted.difference * extras.adjusted.difference.detach().sign()
    if extras.pixel_weight is not None:
        factors = torch.where(weights == 0, 0, extras.pixel_weight)
        distances = factors * distances
        for axis in range(2, factors.ndim):
            margin = (factors.shape[axis] - losses.shape[axis]) // 2
            factors = factors.narrow(axis, margin, losses.shape[axis])
        losses = factors * losses
    l1 = _reduced(distances, weights, options.reduction)
    dissimilarity = _reduced(losses, terms.weights, options.reduction)
    weight: float = options.ssim_weight
    return (1 - weight) * l1 + weight * dissimilarity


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


def _in_float64(tensors: Mapping[str, Any], options: Options) -> Tensor:
    x, y, mask = tensors["x"], tensors["y"], tensors["mask"]
    rank, last = options.spatial_dims, options.channels_last
    multiplies = mask is not None and options.mask_mode == MASK_MODES["multiply"]

    def read(image: Tensor) -> tuple[_Pair, Tensor]:
        given = image, y, None if multiplies else mask, tensors["data_range"]
        a, b, weights, span = images.read_pair(given, options.data_range, rank, last)
        a, b = a.double(), b.double()
        if multiplies:
            factors = images.as_weights(mask.double(), x.ndim, rank, last)
            a, b = factors * a, factors * b
        return _Pair(a / span, b / span, (a - b) / span), weights.double()

    pair, weights = read(x)
    if options.weights is not None:
        return _all_scales(pair, weights, options.weights, options)
    pixel_weight, adjusted = tensors["pixel_weight"], tensors["adjusted"]
    if pixel_weight is not None:
        pixel_weight = images.as_weights(pixel_weight.to(weights.dtype), x.ndim, rank, last)
    if adjusted is not None and adjusted.is_floating_point():
        adjusted = adjusted.to(arithmetic_dtype(x, y))
    extras = _Extras(pair if adjusted is None else read(adjusted)[0], pixel_weight)
    result = _one_scale(pair, extras, weights, options)
    if options.reduction != NONE:
        return result
    result = result[(0,) * (result.ndim - x.ndim)]
    return result.movedim(-1 - rank, -1) if last else result


def formula(tensors: Mapping[str, Any], options: Options) -> Tensor:
    x, y = tensors["x"], tensors["y"]
    if x.is_mps:
        tensors = {name: None if t is None else t.cpu() for name, t in tensors.items()}
    return _in_float64(tensors, options).to(arithmetic_dtype(x, y)).to(x.device)
