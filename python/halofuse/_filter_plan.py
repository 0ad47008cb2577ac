"""The core's plan for a separable filter, with the outputs that running it needs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from halofuse import _core
from halofuse._call import Array, Call, Spec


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


class Plan:
    def __init__(self, x: Spec, fields: tuple[object, ...]) -> None:
        sigma_y, sigma_x, size_y, size_x, taps_y, taps_x, padding, last = Options._make(fields)
        self.native = (
            _core.FilterPlan.separable_filter(x, taps_y, taps_x, padding, last)
            if sigma_y is None or sigma_x is None
            else _core.FilterPlan.gaussian_blur(
                x, (sigma_y, size_y), (sigma_x, size_x), padding, last
            )
        )
        self.image_shape = x[1]
        self.result = self.native.result()

    def apply(
        self, call: Call[Array], image: Array, taps: Sequence[Array | None] = (None, None)
    ) -> Array:
        """With any `taps` in place of the plan's."""
        result = call.empty(self.result, image)
        call.run(self.native.run, call.views(image, result, *taps), False)
        return result


plan_for = functools.lru_cache(maxsize=256)(Plan)
