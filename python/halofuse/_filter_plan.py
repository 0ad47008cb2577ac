"""The core's plan for a separable filter, with the outputs that running it needs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from halofuse import _core
from halofuse._call import Array, Call, Spec


class Plan:
    """`op` names the core's factory, which takes a description of each axis."""

    def __init__(
        self, op: str, x: Spec, axes: tuple[Any, Any], padding: int, channels_last: bool
    ) -> None:
        self.op, self.axes, self.padding, self.channels_last = op, axes, padding, channels_last
        self.native: _core.FilterPlan = getattr(_core.FilterPlan, op)(
            x, *axes, padding, channels_last
        )
        self.result = self.native.result()

    def write(
        self,
        call: Call[Array],
        image: Array,
        result: Array,
        taps: Sequence[Array | None],
        adjoint: bool,
    ) -> None:
        """The filter or its adjoint, with any `taps` in place of the plan's."""
        call.run(self.native.run, call.views(image, result, *taps), adjoint)

    def apply(
        self, call: Call[Array], image: Array, taps: Sequence[Array | None] = (None, None)
    ) -> Array:
        result = call.empty(self.result, image)
        self.write(call, image, result, taps, adjoint=False)
        return result


plan_for = functools.lru_cache(maxsize=256)(Plan)
