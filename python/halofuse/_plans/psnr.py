"""PSNR. Its arrays are x, y, the mask, and the data range if that is a tensor."""

from __future__ import annotations

import math
from typing import Any

from halofuse._base import arguments, core
from halofuse._plans.arrays import OnArrays
from halofuse._plans.plan import Arrays, Library, Options, Plan, shape_by

NAMES = ("x", "y", "mask", "data_range")


def options_of(op: str, arrays: Arrays, given: tuple[Any, ...]) -> Options:
    data_range, reduction, channel_axis = given
    if channel_axis is None and reduction != "channel":
        channel_axis = -3  # No other result depends on which axis is which.
    arguments.check_constant(op, "mask", arrays[2])
    return (
        arguments.number_or_none(op, "data_range", data_range),
        arguments.choice(op, "reduction", reduction, arguments.REDUCTIONS),
        arguments.channels_last(op, channel_axis, arrays[0].shape, 2),
    )


def native_plan(library: Library, arrays: Arrays, options: Options) -> core.PsnrPlan:
    data_range, reduction, channels_last = options
    native_options = core.PsnrOptions(
        data_range=data_range,
        reduction=arguments.enumerator("psnr", core.Reduction, reduction),
        channels_last=channels_last,
    )
    return core.PsnrPlan(library.spec(arrays[0]), library.spec(arrays[1]), native_options)


def plan(library: Library, arrays: Arrays, options: Options) -> Plan:
    """The result, and the sums of squared errors."""
    x, native = arrays[0], native_plan(library, arrays, options)
    shapes = (
        shape_by(native.result_rule, x.shape),
        [math.prod(shape_by(native.ratios_rule, x.shape))],
    )
    return Plan(native.forward, *(library.allocator(x, native.result.dtype, s) for s in shapes))


PSNR = OnArrays(NAMES, 2, options_of, plan)
