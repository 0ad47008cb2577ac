"""SSIM's formula alone. Its arrays are the six moments, in one shape."""

from __future__ import annotations

from typing import Any

from halofuse._base import arguments, core
from halofuse._plans.arrays import OnArrays
from halofuse._plans.plan import Arrays, Library, Options, Plan

NAMES = ("mu1", "mu2", "xx", "xy", "mu2_sq", "sigma2_sq")


def options_of(op: str, moments: Arrays, given: tuple[Any, ...]) -> Options:
    return arguments.number(op, "c1", given[0]), arguments.number(op, "c2", given[1])


def plan(library: Library, moments: Arrays, options: Options) -> Plan:
    c1, c2 = options
    dtype = core.DType.float32
    for moment in moments:
        dtype = core.pixel_units(dtype, library.spec(moment).dtype).arithmetic
    return Plan(
        lambda *arrays: core.ssim_from_moments(arrays[:-1], c1, c2, arrays[-1]),
        library.allocator(moments[0], dtype, moments[0].shape),
    )


MOMENTS = OnArrays(NAMES, len(NAMES), options_of, plan)
