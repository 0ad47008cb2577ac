"""The core's plan for SSIM, with the outputs that running it needs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Generic, NamedTuple

from halofuse import _core
from halofuse._arguments import number, numbers_of
from halofuse._call import Array, Call, Spec
from halofuse._ssim_options import CHANNEL, NONE, Keywords, Options, options_of

_IMMUTABLE = frozenset({int, float, str, type(None)})


class Operator(NamedTuple):
    """A member of the family."""

    name: str
    spatial_rank: int = 2
    pads_odd_sides: bool = False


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
        spatial_rank = 3 if options.volumes else 2
        if rank == spatial_rank + 2:
            self.result_axes[0] = 0
        if rank > spatial_rank and options.reduction == CHANNEL:
            self.result_axes[-1 if options.channels_last else -1 - spatial_rank] = 1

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
        result = call.empty(self.result, like)
        terms = (call.empty(self.result, like), call.empty(self.result, like)) if with_terms else ()
        outputs = (result, *(terms or (None, None)), *(gradients or (None, None)))
        call.run(self.native.run, call.views(*inputs.arrays(), None, *outputs), gain)
        return result, *terms

    def backward(
        self,
        call: Call[Array],
        inputs: Inputs[Array],
        upstream: Array,
        gradients: Sequence[Array | None],
    ) -> None:
        views = call.views(*inputs.arrays(), upstream, None, None, None, *gradients)
        call.run(self.native.run, views, 1.0)


@functools.lru_cache(maxsize=256, typed=True)
def _cached_plan(
    operator: Operator, x: Spec, y: Spec, parameter: object, *keywords: object
) -> Plan:
    op = operator.name
    options = options_of(op, len(x[1]), operator.spatial_rank, keywords)
    if op == "l1_ssim_loss":
        native = _core.SsimPlan.l1_ssim_loss(x, y, number(op, "ssim_weight", parameter), options)
    elif op == "ms_ssim":
        weights = None if parameter is None else numbers_of(op, "weights", parameter)
        native = _core.SsimPlan.ms_ssim(x, y, weights, operator.pads_odd_sides, options)
    else:
        native = _core.SsimPlan.ssim(x, y, options)
    return Plan(op, native, len(x[1]), options)


def _is_immutable(value: object) -> bool:
    return _IMMUTABLE.issuperset(map(type, value if type(value) is tuple else (value,)))


def plan_for(operator: Operator, x: Spec, y: Spec, parameter: object, keywords: Keywords) -> Plan:
    """`parameter` is the operator's own argument, if it has one.

    Reading the arguments takes longer than a small kernel, so plans are cached under them as they
    came, unless one of them could change.
    """
    arguments = (parameter, *keywords)
    if _IMMUTABLE.issuperset(map(type, arguments)) or all(map(_is_immutable, arguments)):
        return _cached_plan(operator, x, y, *arguments)
    return _cached_plan.__wrapped__(operator, x, y, *arguments)
