"""The core's plan for SSIM, with the outputs that running it needs."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from halofuse import _core
from halofuse._call import Array, Call, Spec
from halofuse._ssim_options import CHANNEL, NONE, Options


def _native_plan(x: Spec, y: Spec, options: Options) -> _core.SsimPlan:
    shared = (
        options.data_range,
        options.padding,
        options.taps if options.window is None else options.window,
        options.sigma,
        options.k1,
        options.k2,
        options.reduction,
        options.channels_last,
        options.spatial_rank == 3,
    )
    if options.ssim_weight is not None:
        return _core.SsimPlan.l1_ssim_loss(x, y, options.ssim_weight, shared)
    if options.weights is not None:
        return _core.SsimPlan.ms_ssim(x, y, options.weights, options.pads_odd_sides, shared)
    return _core.SsimPlan.ssim(x, y, shared)


class Plan:
    """Its inputs are x, y, and the mask and the data range if these are arrays."""

    def __init__(self, x: Spec, y: Spec, fields: tuple[object, ...]) -> None:
        options = Options._make(fields)
        self.native = native = _native_plan(x, y, options)
        self.image_shape = x[1]
        self.result = native.result()
        self.float16_gain = native.float16_gain()
        self.is_map = options.reduction == NONE
        self.with_terms = options.with_terms

        # For each axis of the images, the axis of an (N,) or (N, C) result that it stands for.
        rank, spatial_rank = len(x[1]), options.spatial_rank
        self.result_axes: list[int | None] = [None] * rank
        if rank == spatial_rank + 2:
            self.result_axes[0] = 0
        if rank > spatial_rank and options.reduction == CHANNEL:
            self.result_axes[-1 if options.channels_last else -1 - spatial_rank] = 1

    def forward(
        self,
        call: Call[Array],
        inputs: Sequence[Array | None],
        gradients: Sequence[Array | None] = (None, None),
        gain: float = 1.0,
    ) -> tuple[Array, ...]:
        """Return the result, then any terms; fill any gradients, times `gain`."""
        like = inputs[0] if self.is_map else None
        result = call.empty(self.result, like)
        terms = (
            (call.empty(self.result, like), call.empty(self.result, like))
            if self.with_terms
            else ()
        )
        views = call.views(*inputs, None, result, *(terms or (None, None)), *gradients)
        call.run(self.native.run, views, gain)
        return result, *terms

    def backward(
        self,
        call: Call[Array],
        inputs: Sequence[Array | None],
        upstream: Array,
        gradients: Sequence[Array | None],
    ) -> None:
        call.run(self.native.run, call.views(*inputs, upstream, None, None, None, *gradients), 1.0)


plan_for = functools.lru_cache(maxsize=256)(Plan)
