"""Separable filters. Their arrays are the image, and the taps of each axis if those are tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from halofuse._base import arguments, core
from halofuse._plans.arrays import OnArrays
from halofuse._plans.plan import Arrays, Library, Plan, shape_by

NAMES = ("x", "taps_y", "taps_x")


class Options(NamedTuple):
    """A Gaussian has sigmas, and sizes unless they are to follow from those. Others have taps."""

    sigma_y: float | None
    sigma_x: float | None
    size_y: int | None
    size_x: int | None
    taps_y: tuple[float, ...]
    taps_x: tuple[float, ...]
    padding: int
    channels_last: bool


def _pair(op: str, name: str, value: Any) -> Sequence[Any]:
    value = value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value
    if not isinstance(value, (tuple, list)):
        return value, value
    if len(value) != 2:
        raise ValueError(f"{op}: {name} must be one value or a pair (y, x); got {value}")
    return value


def options_of(op: str, arrays: Arrays, given: tuple[Any, ...]) -> Options:
    """From a Gaussian's sigma and window, or else the two sets of taps; and then the keywords."""
    is_gaussian, first, second, padding, channel_axis = given
    windows: list[Any] = [None, None, None, None, (), ()]
    if is_gaussian:
        windows[:2] = [arguments.number(op, "sigma", sigma) for sigma in _pair(op, "sigma", first)]
        for axis, size in enumerate(_pair(op, "window", second)):
            windows[2 + axis] = None if size is None else arguments.integer(op, "window", size)
    else:
        windows[4] = arguments.numbers_of(op, "taps_y", first)
        windows[5] = arguments.numbers_of(op, "taps_x", second)
    windows.append(arguments.choice(op, "padding", padding, arguments.PADDINGS))
    windows.append(arguments.channels_last(op, channel_axis, arrays[0].shape, 2))
    return Options(*windows)


def native_plan(
    library: Library, arrays: Arrays, fields: Sequence[Any], from_result: bool = False
) -> core.FilterPlan:
    options, image = Options._make(fields), library.spec(arrays[0])
    shared = core.FilterOptions(
        padding=arguments.enumerator("separable_filter", core.Padding, options.padding),
        channels_last=options.channels_last,
        from_result=from_result,
    )
    if options.sigma_y is not None and options.sigma_x is not None:
        along_y = core.Gaussian(sigma=options.sigma_y, window=options.size_y)
        along_x = core.Gaussian(sigma=options.sigma_x, window=options.size_x)
        return core.FilterPlan.gaussian_blur(image, along_y, along_x, shared)
    # Taps that are tensors are planned as that many zeros.
    taps_y, taps_x = (
        listed if tensor is None else (0.0,) * len(tensor)
        for tensor, listed in zip(arrays[1:], (options.taps_y, options.taps_x), strict=True)
    )
    return core.FilterPlan.separable_filter(image, taps_y, taps_x, shared)


def plan(library: Library, arrays: Arrays, options: Sequence[Any]) -> Plan:
    x, native = arrays[0], native_plan(library, arrays, options)
    shape = shape_by(native.result_rule, x.shape)
    return Plan(native.forward, library.allocator(x, native.result.dtype, shape))


FILTER = OnArrays(NAMES, 1, options_of, plan)
