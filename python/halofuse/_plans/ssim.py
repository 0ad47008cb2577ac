"""The SSIM family. Its arrays are x, y, the mask, and the data range if that is a tensor."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypedDict

from halofuse._base import arguments, core, mistakes
from halofuse._base.arguments import MEAN, PADDINGS, REDUCTIONS, Padding
from halofuse._plans.arrays import OnArrays
from halofuse._plans.plan import Allocator, Arrays, Library, Plan, Wanted, gradients_of, shape_by

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

Reduction: TypeAlias = Literal["mean", "image", "channel", "none"]

NAMES = ("x", "y", "mask", "data_range")


class SsimKeywords(TypedDict, total=False):
    """See `halofuse.ssim`."""

    data_range: float | torch.Tensor | None
    padding: Padding
    window: int | Sequence[float]
    sigma: float | None
    k1: float
    k2: float
    mask: torch.Tensor | NDArray[Any] | None
    reduction: Reduction
    channel_axis: int | None


class Member(NamedTuple):
    """A member of the family."""

    name: str
    spatial_rank: int = 2
    pads_odd_sides: bool = False


class Options(NamedTuple):
    data_range: float | None
    padding: int
    window: int | None  # None if there are taps.
    taps: tuple[float, ...]
    sigma: float | None
    k1: float
    k2: float
    reduction: int
    channels_last: bool
    spatial_rank: int
    ssim_weight: float | None  # Present for the L1 + SSIM loss,
    weights: tuple[float, ...] | None  # and these for MS-SSIM.
    pads_odd_sides: bool
    with_terms: bool


_MS_SSIM_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
_DEFAULTS: Mapping[str, object] = {
    "mask": None,
    "data_range": None,
    "padding": "valid",
    "window": 11,
    "sigma": 1.5,
    "k1": 0.01,
    "k2": 0.03,
    "reduction": "mean",
    "channel_axis": None,
}


def with_defaults(op: str, given: Mapping[str, object]) -> dict[str, Any]:
    merged = {**_DEFAULTS, **given}
    if len(merged) > len(_DEFAULTS):
        unknown, known = list(merged)[len(_DEFAULTS)], ", ".join(_DEFAULTS)
        raise TypeError(f"{op}: got the unexpected argument {unknown!r}; the options are {known}")
    return merged


def _window(op: str, window: object) -> tuple[int | None, tuple[float, ...]]:
    if isinstance(window, numbers.Number) or window is None:
        return arguments.integer(op, "window, unless it is a sequence of taps,", window), ()
    return None, arguments.numbers_of(op, "window", window)


def options_of(op: str, arrays: Arrays, given: tuple[Any, ...]) -> Options:
    """From the member, its keywords, its own argument if it has one, and whether terms are due."""
    member, keywords, own, with_terms = given
    keywords, weights = with_defaults(op, keywords), None
    if member.name == "ms_ssim":
        weights = _MS_SSIM_WEIGHTS if own is None else arguments.numbers_of(op, "weights", own)
    rank = member.spatial_rank
    mistakes.warn_of(op, mistakes.channels_last, arrays[0], keywords["channel_axis"], rank)
    mistakes.warn_of(op, mistakes.sizes_as_taps, keywords["window"])
    mistakes.warn_of(op, mistakes.learned_constant, arrays[2], arrays[3])
    return Options(
        arguments.number_or_none(op, "data_range", keywords["data_range"]),
        arguments.choice(op, "padding", keywords["padding"], PADDINGS),
        *_window(op, keywords["window"]),
        arguments.number_or_none(op, "sigma", keywords["sigma"]),
        arguments.number(op, "k1", keywords["k1"]),
        arguments.number(op, "k2", keywords["k2"]),
        arguments.choice(op, "reduction", keywords["reduction"], REDUCTIONS),
        arguments.channels_last(op, keywords["channel_axis"], arrays[0].ndim, rank),
        rank,
        arguments.number(op, "ssim_weight", own) if member.name == "l1_ssim_loss" else None,
        weights,
        member.pads_odd_sides,
        bool(with_terms),
    )


class Passes:
    """The core's one pass, which writes whichever outputs it is given, as a plan for each use."""

    def __init__(self, library: Library, arrays: Arrays, fields: Sequence[Any]) -> None:
        self.library, self.images = library, arrays[:2]
        self.options = options = Options._make(fields)
        x, y = map(library.spec, self.images)
        taps = options.taps if options.window is None else None
        shared = core.SsimOptions(
            data_range=options.data_range,
            padding=arguments.enumerator("ssim", core.Padding, options.padding),
            window=core.Window(size=options.window or 0, sigma=options.sigma, taps=taps),
            k1=options.k1,
            k2=options.k2,
            reduction=arguments.enumerator("ssim", core.Reduction, options.reduction),
            channels_last=options.channels_last,
            volumes=options.spatial_rank == 3,
        )
        if options.ssim_weight is not None:
            self.native = core.SsimPlan.l1_ssim_loss(x, y, options.ssim_weight, shared)
        elif options.weights is not None:
            scales = core.Scales(weights=options.weights, pads_odd_sides=options.pads_odd_sides)
            self.native = core.SsimPlan.ms_ssim(x, y, scales, shared)
        else:
            self.native = core.SsimPlan.ssim(x, y, shared)

    def results(self) -> list[Allocator]:
        """The result, then any terms."""
        x, native = self.images[0], self.native
        result = self.library.allocator(
            x, native.result.dtype, shape_by(native.result_rule, x.shape)
        )
        return [result] * (3 if self.options.with_terms else 1)

    def value(self) -> Plan:
        return Plan(self.native.forward, *self.results())

    def with_gradients(self, wanted: Wanted, gain: float = 1.0) -> Plan:
        """The result, the two gradients of its sum times `gain`, and any terms."""
        result, *terms = self.results()
        kernel = partial(self.native.with_gradients, gain)
        return Plan(kernel, result, *gradients_of(self.library, self.images, wanted), *terms)


# `l1_ssim_loss_and_grad` adds its scale: to the arrays if it is a tensor, and else to the options.
LOSS_AND_GRAD_NAMES = (*NAMES, "scale")


def loss_and_grad_options(op: str, arrays: Arrays, given: tuple[Any, ...]) -> tuple[Any, ...]:
    options, scale = options_of(op, arrays, given[:-1]), arguments.number(op, "scale", given[-1])
    if options.reduction != MEAN:
        raise ValueError(f"{op}: reduction must be 'mean'; got {given[1]['reduction']!r}")
    if "float" not in str(arrays[0].dtype):
        raise TypeError(f"{op}: x must be floating point to have a gradient; got {arrays[0].dtype}")
    if not abs(scale) < math.inf:
        raise ValueError(f"{op}: scale must be finite; got {scale}")
    return *options, scale


def loss_and_grad(library: Library, arrays: Arrays, options: Sequence[Any]) -> Plan:
    """The loss, the gradient of x, and any terms."""
    passes = Passes(library, arrays, options[:-1])
    loss, *terms = passes.results()
    kernel = partial(passes.native.loss_and_grad, options[-1])
    return Plan(kernel, loss, *gradients_of(library, arrays, [True]), *terms)


SSIM = OnArrays(NAMES, 2, options_of, lambda *call: Passes(*call).value())
LOSS_AND_GRAD = OnArrays(LOSS_AND_GRAD_NAMES, 2, loss_and_grad_options, loss_and_grad)
