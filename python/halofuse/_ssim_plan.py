"""The core's plan for SSIM, with the outputs that running it needs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Generic

from halofuse import _core
from halofuse._call import Array, Call, Spec
from halofuse._ssim_options import CHANNEL, NONE, Options


class Inputs(Generic[Array]):
    __slots__ = ("data_range", "mask", "x", "y")

    def __init__(self, x: Array, y: Array, mask: Array | None, data_range: Array | None) -> None:
        self.x, self.y, self.mask, self.data_range = x, y, mask, data_range

    def arrays(self) -> tuple[Array, Array, Array | None, Array | None]:
        return self.x, self.y, self.mask, self.data_range


class Plan:
    def __init__(self, op: str, native: _core.SsimPlan, rank: int, options: Options) -> None:
        self.op = op
        self.native = native
        self.result = native.result()
        self.float16_gain = native.float16_gain()
        self.is_map = options.reduction == NONE

        # For each axis of the images, the axis of an (N,) or (N, C) result that it stands for.
        self.result_axes: list[int | None] = [None] * rank
        if rank == 4:
            self.result_axes[0] = 0
        if rank >= 3 and options.reduction == CHANNEL:
            self.result_axes[-1 if options.channels_last else -3] = 1

    def forward(
        self,
        call: Call[Array],
        inputs: Inputs[Array],
        with_terms: bool,
        gradients: Sequence[Array | None] | None = None,
        gain: float = 1.0,
    ) -> tuple[Array, ...]:
        """Return the result, then its terms if asked; fill any gradients, times `gain`."""
        like = inputs.x if self.is_map else None
        results = tuple(call.empty(self.result, like) for _ in range(3 if with_terms else 1))
        absent_terms = () if with_terms else (None, None)
        outputs = (*results, *absent_terms, *(gradients or (None, None)))
        call.run(self.native.run, call.views(*inputs.arrays(), None, *outputs), gain)
        return results

    def backward(
        self,
        call: Call[Array],
        inputs: Inputs[Array],
        upstream: Array,
        gradients: Sequence[Array | None],
    ) -> None:
        views = call.views(*inputs.arrays(), upstream, None, None, None, *gradients)
        call.run(self.native.run, views, 1.0)


@functools.lru_cache(maxsize=256)
def plan_for(op: str, x: Spec, y: Spec, ssim_weight: float | None, options: Options) -> Plan:
    if ssim_weight is None:
        native = _core.SsimPlan.ssim(x, y, options)
    else:
        native = _core.SsimPlan.l1_ssim_loss(x, y, ssim_weight, options)
    return Plan(op, native, len(x[1]), options)
