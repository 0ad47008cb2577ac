"""The steps from a renderer's output to the images that the loss compares, in any framework's own
operators: for the derivatives that kernels do not give."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from halofuse._base import core
from halofuse._base.operators import COLOURS, MASK_MODES

_WHITES = {core.DType.uint8: 255, core.DType.uint16: 65535}


class Library(Protocol):
    """What is not a method of both PyTorch's and JAX's arrays."""

    def dtype_of(self, array: Any, /) -> core.DType: ...
    def cast(self, array: Any, dtype: core.DType, /) -> Any: ...
    def detach(self, array: Any, /) -> Any: ...
    def where(self, condition: Any, chosen: Any, other: Any, /) -> Any: ...
    def constant(self, values: Sequence[float], like: Any, /) -> Any: ...


def with_channels(weights: Any, axes: int, spatial_rank: int, channels_last: bool) -> Any:
    """Weights that have fewer axes than their images lack the one for the channels."""
    if weights.ndim == axes:
        return weights
    at = weights.ndim - (0 if channels_last else spatial_rank)
    return weights.reshape((*weights.shape[:at], 1, *weights.shape[at:]))


def is_image(background_rank: int, axes: int) -> bool:
    """Rather than a colour, beside images with so many axes."""
    return background_rank > 2 or background_rank == axes


def has_steps(arrays: Mapping[str, Any], options: Any) -> bool:
    """An alpha needs a background, so these tell."""
    return getattr(options, "clamp", None) is not None or any(
        arrays.get(name) is not None or getattr(options, name, ()) for name in COLOURS
    )


def without_steps(arrays: Mapping[str, Any], options: Any) -> tuple[dict[str, Any], Any]:
    gone = ("alpha", "target_alpha", *COLOURS)
    idle = {"clamp": None, **dict.fromkeys(COLOURS, ())}
    return (
        {name: None if name in gone else array for name, array in arrays.items()},
        options._replace(**{name: idle[name] for name in idle if hasattr(options, name)}),
    )


class _Axes(NamedTuple):
    """Of images with so many axes. What is `whole` has one for the batch and the channels too."""

    rank: int
    spatial_rank: int
    channels_last: bool

    def whole(self, image: Any) -> Any:
        return image[(None,) * (self.spatial_rank + 2 - image.ndim)]

    def of_pixels(self, weights: Any) -> Any:
        return self.whole(with_channels(weights, *self))

    def of_colours(self, colours: Any) -> Any:
        """From (), (C,) or (N, C)."""
        images, channels = (1, 1, *colours.shape)[-2:]
        ones = (1,) * self.spatial_rank
        shape = (*ones, channels) if self.channels_last else (channels, *ones)
        return colours.reshape((images, *shape))

    def channels(self, image: Any) -> list[Any]:
        if self.channels_last:
            return [image[..., at : at + 1] for at in range(image.shape[-1])]
        return [image[:, at : at + 1] for at in range(image.shape[1])]


def clamped(library: Library, image: Any, low: Any, high: Any) -> Any:
    """Only a value within the bounds, or at one, has a gradient. Frameworks' own differ there."""
    beyond = library.where(image > high, high, library.detach(image))
    beyond = library.where(image < low, low, beyond)
    return library.where((image >= low) & (image <= high), image, beyond)


def _unseen(axes: _Axes, arrays: Mapping[str, Any], options: Any, mixes: bool) -> Any:
    """The inputs that reach nothing visible, if a mask hides any."""
    if arrays["mask"] is None or getattr(options, "mask_mode", 0) != MASK_MODES["hide"]:
        return None
    hidden = axes.of_pixels(arrays["mask"]) == 0
    return functools.reduce(operator.and_, axes.channels(hidden)) if mixes else hidden


def after_steps(
    library: Library, x: Any, y: Any, span: Any, arrays: Mapping[str, Any], options: Any
) -> tuple[Any, Any]:
    """Composited, corrected and clamped, but not masked.

    Args:
        x, y: In one floating-point dtype, and in the units of the range.
        span: That range: a number, or an array with one for all images or for each.
        arrays, options: The call's, by name.
    """
    axes = _Axes(x.ndim, getattr(options, "spatial_dims", 2), options.channels_last)
    dtype, shape = library.dtype_of(x), x.shape
    x, y = axes.whole(x), axes.whole(y)

    def colours(name: str) -> Any:
        if (array := arrays.get(name)) is not None:
            return library.cast(array, dtype)
        return library.constant(values, x) if (values := getattr(options, name, ())) else None

    background, matrix, offset = map(colours, COLOURS)
    unseen = _unseen(axes, arrays, options, matrix is not None)

    def seen(image: Any) -> Any:
        """A hidden NaN would otherwise reach the gradient of whatever multiplies it."""
        return image if unseen is None else library.where(unseen, 0, image)

    def opacity(alpha: Any) -> Any:
        white = _WHITES.get(library.dtype_of(alpha), 1)
        return seen(axes.of_pixels(library.cast(alpha, dtype) / white))

    x, y = seen(x), seen(y)
    if background is not None:
        spread = axes.whole if is_image(background.ndim, axes.rank) else axes.of_colours
        background = seen(spread(background))
        if (alpha := arrays["alpha"]) is not None:
            x = x + (1 - opacity(alpha)) * background
        if (alpha := arrays["target_alpha"]) is not None:
            y = y * opacity(alpha) + (1 - opacity(alpha)) * background
    if matrix is not None:  # A matrix product would follow the framework's precision settings.
        channels = axes.channels(x)
        matrix = matrix.reshape((-1, len(channels), len(channels)))
        x = sum(axes.of_colours(matrix[..., at]) * channel for at, channel in enumerate(channels))
    if offset is not None:
        x = x + axes.of_colours(offset)
    if options.clamp:  # As an array, a bound beyond the dtype's range becomes infinite.
        bounds = library.constant(options.clamp, x)
        x = clamped(library, x, bounds[0], bounds[1])
    elif options.clamp is not None:
        white = axes.of_colours(span.reshape((-1, 1))) if hasattr(span, "reshape") else span
        x = clamped(library, x, 0.0, white)
    return x.reshape(shape), y.reshape(shape)
