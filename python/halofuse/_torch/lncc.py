"""Local correlation as an operator."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from halofuse._base import operators
from halofuse._base.windows import Taps
from halofuse._torch import images, windowed
from halofuse._torch.metric import OnePassMetric
from halofuse._torch.operator import Options, Tensors
from halofuse._torch.registration import register


def _products(pair: Tensor) -> Tensor:
    """From x and y to x², y² and xy, each along the first axis."""
    return torch.cat([pair * pair, pair[:1] * pair[1:]])


def _merged(
    weights: Tensor, means: Tensor, spreads: Tensor, axis: int, taps: Taps
) -> tuple[Tensor, Tensor, Tensor]:
    """Joins neighbours along an axis, counted from the last, by the law of total variance."""

    def shifted(field: Tensor) -> Iterator[Tensor]:
        length = field.shape[axis] - len(taps) + 1
        return (field.narrow(axis, k, length) for k in range(len(taps)))

    def total(terms: Iterator[Tensor]) -> Tensor:
        each = (tap * term for tap, term in zip(taps, terms, strict=True))
        return sum(each, next(each))

    coverage = total(shifted(weights))
    centre = images.ratio_or_zero(total(shifted(weights * means)), coverage)
    parts = zip(shifted(weights), shifted(means), shifted(spreads), strict=True)
    about = total(weight * (spread + _products(mean - centre)) for weight, mean, spread in parts)
    return coverage, centre, images.ratio_or_zero(about, coverage)


def _spreads(windows: windowed.Windows, x: Tensor, y: Tensor) -> Tensor:
    """Each window's two variances and its covariance, along a new first axis.

    At 10,000 even float64 leaves `mean(x²) - mean(x)²` off by a part of eps. Its derivatives lose
    only half as many digits, so they are kept, with values from distances to each window's own
    means. A graph of those would hold a copy of the images for every tap.
    """
    pair = torch.stack([windows.centred(x)[0], windows.centred(y)[0]])
    means = torch.stack([windows.mean_of(image) for image in pair])
    textbook = torch.stack([windows.mean_of(p) for p in _products(pair)]) - _products(means)

    weights, means = windows.padded_weights.detach(), pair.detach()
    exact = means.new_zeros(()).expand(3, *weights.shape)
    for axis, taps in enumerate(windows.taps, start=-len(windows.taps)):
        weights, means, exact = _merged(weights, means, exact, axis, taps)
    return exact + (textbook - textbook.detach())


def _in_float64(tensors: windowed.Named, options: windowed.Options) -> Tensor:
    masking = windowed.Masking(tensors, options)
    windows = windowed.Windows(masking.weights, options)
    spreads = _spreads(windows, *masking.applied(tensors["x"].double(), tensors["y"].double()))
    variances, covariance, least = spreads[:2], spreads[2], options.least_variance
    variances = torch.where(variances < least, least, variances) + operators.eps_of(options)
    product = variances[0] * variances[1]
    if options.squared:
        scores = (covariance**2 + options.numerator_eps) / (product + options.denominator_eps)
    else:
        scores = covariance / product.sqrt()
    result = windows.reduced(scores, masking.pixel_weight, options.reduction)
    return 1 - result if options.is_loss else result


class Lncc(OnePassMetric):
    def states_units(self, tensors: Tensors, options: Options) -> bool:
        return self.signature.named(options).eps is not None

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        named = dict(zip(self.names, tensors, strict=True))
        return (windowed.for_caller(_in_float64, named, self.signature.named(options)),)


LNCC = register(Lncc(operators.LNCC))
