"""Gradients for what the kernels take as constants: a multiplying mask, and the data range.

Each is moved into the images by PyTorch's operators, whose derivatives of every order are then its
own. `pictures` are x, y and any adjusted image, which may be None.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from halofuse._base import core
from halofuse._torch.tensors import DTYPES, spec


def _maxima(pictures: Sequence[Any], units: core.PixelUnits) -> list[float | None]:
    return [units.x_maximum, units.y_maximum, units.x_maximum][: len(pictures)]


def _for_each_image(ranges: Tensor, x: Tensor, dtype: torch.dtype) -> Tensor:
    return ranges.to(dtype).reshape(-1, *[1] * (x.ndim - 1))


def has_units_in_doubt(x: Tensor, y: Tensor, ranges: Tensor | None, span: float | None) -> bool:
    """Only floats with a range, as a tensor or a number, are taken at their word."""
    has_range = ranges is not None or span is not None
    return not (has_range and x.is_floating_point() and y.is_floating_point())


def with_range_in(pictures: Sequence[Any], ranges: Tensor) -> list[Any]:
    """Pictures that carry the range's gradient, for a call with that range detached.

    A metric sees only `picture / range`, which is `picture * (detached / range) / detached`. That
    factor is exactly 1, so no pixel is rounded. An integer image that is read as a fraction of the
    range does not depend on it.
    """
    units = core.pixel_units(spec(pictures[0]).dtype, spec(pictures[1]).dtype)
    dtype = DTYPES[units.arithmetic]
    span = _for_each_image(ranges, pictures[0], dtype)
    excess = span.detach() / span - 1

    def scaled(picture: Tensor) -> Tensor:
        """A hidden NaN has a gradient of 0, which must stay 0 in the range's."""
        picture = picture.to(dtype)
        return torch.addcmul(picture, picture.nan_to_num(0, 0, 0), excess.expand_as(picture))

    return [
        picture if picture is None or maximum else scaled(picture)
        for picture, maximum in zip(pictures, _maxima(pictures, units), strict=True)
    ]


def with_mask_in(
    pictures: Sequence[Any], mask: Tensor, ranges: Tensor | None, data_range: float | None
) -> tuple[list[Any], float]:
    """The pictures times a mask that has their axes, and the `data_range` to give with them."""
    units = core.pixel_units(spec(pictures[0]).dtype, spec(pictures[1]).dtype, data_range)
    dtype = DTYPES[units.arithmetic]
    span = units.data_range if ranges is None else _for_each_image(ranges, pictures[0], dtype)

    def multiplied(picture: Tensor, maximum: float | None) -> Tensor:
        picture = picture.to(dtype) / maximum * span if maximum else picture.to(dtype)
        return picture * mask.to(dtype).expand_as(picture)

    products = [
        None if picture is None else multiplied(picture, maximum)
        for picture, maximum in zip(pictures, _maxima(pictures, units), strict=True)
    ]
    return products, units.data_range
