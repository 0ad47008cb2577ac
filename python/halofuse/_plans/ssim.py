"""The SSIM family. Its arrays are in NAMES: first those that can have gradients, and last the data
range unless that is a number."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypedDict

from halofuse._base import arguments, core
from halofuse._base.arguments import MEAN, PADDINGS, REDUCTIONS, Padding
from halofuse._plans.arrays import OnArrays
from halofuse._plans.plan import (
    ABSENT,
    Allocator,
    Arrays,
    Library,
    Plan,
    Wanted,
    gradients_of,
    shape_by,
)

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

Reduction: TypeAlias = Literal["mean", "image", "channel", "none"]
MaskMode: TypeAlias = Literal["hide", "multiply"]

NAMES = ("x", "y", "pixel_weight", "adjusted", "mask", "data_range")
X, Y, PIXEL_WEIGHT, ADJUSTED, MASK, DATA_RANGE = range(len(NAMES))
MASK_MODES = {mode.name: mode.value for mode in core.MaskMode}


class SsimKeywords(TypedDict, total=False):
    """See `halofuse.ssim`."""

    data_range: float | torch.Tensor | NDArray[Any] | None
    padding: Padding
    window: int | Sequence[float]
    sigma: float | Sequence[float] | None
    k1: float
    k2: float
    mask: torch.Tensor | NDArray[Any] | None
    mask_mode: MaskMode
    reduction: Reduction
    channel_axis: int | None
    spatial_dims: int


class Member(NamedTuple):
    """A member of the family."""

    name: str
    spatial_rank: int = 2
    pads_odd_sides: bool = False
    assumes_unit_range: bool = False
    """Whether floats have a range of 1 whatever their values, as in a drop-in's original."""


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
    ssim_weight: float | None  # Present for a loss,
    weights: tuple[float, ...] | None  # and these for MS-SSIM, whose loss has a weight of 1.
    pads_odd_sides: bool
    with_terms: bool
    mask_mode: int = MASK_MODES["hide"]
    adjust_luminance: bool = False
    with_map: bool = False


_MS_SSIM_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
DEFAULTS: Mapping[str, object] = {
    "mask": None,
    "mask_mode": "hide",
    "data_range": None,
    "padding": "valid",
    "window": 11,
    "sigma": 1.5,
    "k1": 0.01,
    "k2": 0.03,
    "reduction": "mean",
    "channel_axis": None,
    "spatial_dims": 2,
}


def with_defaults(op: str, given: Mapping[str, object]) -> dict[str, Any]:
    merged = {**DEFAULTS, **given}
    if len(merged) > len(DEFAULTS):
        unknown, known = list(merged)[len(DEFAULTS)], ", ".join(DEFAULTS)
        raise TypeError(f"{op}: got the unexpected argument {unknown!r}; the options are {known}")
    return merged


def _is_floating(array: Any) -> bool:
    return "float" in str(array.dtype)


def _for_every_axis(op: str, name: str, values: tuple[Any, ...], rank: int, hint: str = "") -> Any:
    if len(values) != rank:
        raise ValueError(
            f"{op}: {name} must be one value, or one for each of the {rank} spatial axes; "
            f"got {values}{hint}"
        )
    if any(value != values[0] for value in values):
        raise ValueError(f"{op}: {name} must be the same along every axis; got {values}{hint}")
    return values[0]


def window_of(op: str, window: object, rank: int) -> tuple[int | None, tuple[float, ...]]:
    """A size, or else taps."""
    if not (isinstance(window, numbers.Number) or window is None):
        values = arguments.elements_of(op, "window", window)
        if not (values and all(isinstance(value, numbers.Integral) for value in values)):
            return None, arguments.numbers_of(op, "window", values)
        hint = ". Integers are sizes; if these are taps, write them as floats"
        window = _for_every_axis(op, "window", values, rank, hint)
    return arguments.integer(op, "window, unless it is a sequence of taps,", window), ()


def sigma_of(op: str, sigma: object, rank: int) -> float | None:
    if arguments.is_sequence(sigma):
        sigma = _for_every_axis(op, "sigma", arguments.numbers_of(op, "sigma", sigma), rank)
    return arguments.number_or_none(op, "sigma", sigma)


def _spatial_rank(op: str, member: Member, keywords: Mapping[str, object]) -> int:
    rank = arguments.integer(op, "spatial_dims", keywords.get("spatial_dims", member.spatial_rank))
    if not member.spatial_rank <= rank <= 3:
        due = "3" if member.spatial_rank == 3 else "2 or 3"
        raise ValueError(f"{op}: spatial_dims must be {due}; got {rank}")
    return rank


def options_of(op: str, arrays: Arrays, given: tuple[Any, ...]) -> Options:
    """From the member, its keywords, and its own arguments: MS-SSIM's weights, or the loss's
    `(ssim_weight, return_terms, return_map, adjust_luminance)`."""
    member, keywords, own = given
    rank = _spatial_rank(op, member, keywords)
    keywords = with_defaults(op, keywords)
    weights, ssim_weight, with_terms, with_map, luminance = None, None, False, False, False
    if member.name in ("ms_ssim", "ms_ssim_loss"):
        weights = _MS_SSIM_WEIGHTS if own is None else arguments.numbers_of(op, "weights", own)
        ssim_weight = 1.0 if member.name == "ms_ssim_loss" else None
    if member.name == "l1_ssim_loss":
        ssim_weight = arguments.number(op, "ssim_weight", own[0])
        with_terms, with_map, luminance = map(bool, own[1:])
    if luminance and arrays[ADJUSTED] is None:
        raise ValueError(f"{op}: adjust_luminance needs an adjusted image; got None")
    mask_mode = arguments.choice(op, "mask_mode", keywords["mask_mode"], MASK_MODES)
    if mask_mode == MASK_MODES["hide"]:
        remedy = 'learn it with mask_mode="multiply" or as the pixel_weight of l1_ssim_loss'
        arguments.check_constant(op, "mask", arrays[MASK], remedy)
    if member.assumes_unit_range and _is_floating(arrays[X]) and _is_floating(arrays[Y]):
        keywords["data_range"] = 1.0
    return Options(
        arguments.number_or_none(op, "data_range", keywords["data_range"]),
        arguments.choice(op, "padding", keywords["padding"], PADDINGS),
        *window_of(op, keywords["window"], rank),
        sigma_of(op, keywords["sigma"], rank),
        arguments.number(op, "k1", keywords["k1"]),
        arguments.number(op, "k2", keywords["k2"]),
        arguments.choice(op, "reduction", keywords["reduction"], REDUCTIONS),
        arguments.channels_last(op, keywords["channel_axis"], arrays[0].shape, rank),
        rank,
        ssim_weight,
        weights,
        member.pads_odd_sides,
        with_terms,
        mask_mode,
        luminance,
        with_map,
    )


@lru_cache(maxsize=4096)
def _native_plan(
    specs: tuple[tuple[core.DType, tuple[int, ...]], ...], options: Options
) -> core.SsimPlan:
    """A new plan waits for a GPU once, to look at the images. So there is one for all calls that
    differ only in what a schedule may change: the loss's weight, and its scale."""
    x, y = (core.TensorSpec(*spec) for spec in specs)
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
        mask_mode=arguments.enumerator("ssim", core.MaskMode, options.mask_mode),
        adjust_luminance=options.adjust_luminance,
    )
    if options.weights is not None:
        scales = core.Scales(weights=options.weights, pads_odd_sides=options.pads_odd_sides)
        make = core.SsimPlan.ms_ssim if options.ssim_weight is None else core.SsimPlan.ms_ssim_loss
        return make(x, y, scales, shared)
    if options.ssim_weight is not None:
        return core.SsimPlan.l1_ssim_loss(x, y, options.ssim_weight, shared)
    return core.SsimPlan.ssim(x, y, shared)


class Passes:
    """The core's one pass, which writes whichever outputs it is given, as a plan for each use."""

    def __init__(self, library: Library, arrays: Arrays, fields: Sequence[Any]) -> None:
        self.library, self.sources = library, arrays[:MASK]
        self.options = options = Options(*fields)
        specs = tuple((spec.dtype, tuple(spec.shape)) for spec in map(library.spec, arrays[:2]))
        if options.ssim_weight is None or options.weights is not None:
            self.native = _native_plan(specs, options)
        else:
            any_weight = _native_plan(specs, options._replace(ssim_weight=0.0))
            self.native = any_weight.with_ssim_weight(options.ssim_weight)

    def _shaped(self, rule: Sequence[core.SizeRule]) -> Allocator:
        x = self.sources[X]
        return self.library.allocator(x, self.native.result.dtype, shape_by(rule, x.shape))

    def results(self) -> list[Allocator]:
        """The result, the two terms and the error map, as far as the last of them that is due."""
        result, options = self._shaped(self.native.result_rule), self.options
        terms = [result if options.with_terms else ABSENT] * 2
        if options.with_map:
            return [result, *terms, self._shaped(self.native.map_rule)]
        return [result, *terms] if options.with_terms else [result]

    def gradients(self, wanted: Wanted) -> list[Allocator]:
        return gradients_of(self.library, self.sources, wanted)

    def value(self) -> Plan:
        return Plan(self.native.forward, *self.results())


# `l1_ssim_loss_and_grad` adds its scale: to the arrays if it is a tensor, and else to the options.
LOSS_AND_GRAD_NAMES = (*NAMES, "scale")


def loss_and_grad_options(op: str, arrays: Arrays, given: tuple[Any, ...]) -> tuple[Any, ...]:
    options, scale = options_of(op, arrays, given[:-1]), arguments.number(op, "scale", given[-1])
    if options.reduction != MEAN:
        raise ValueError(f"{op}: reduction must be 'mean'; got {given[1]['reduction']!r}")
    if not _is_floating(arrays[X]):
        raise TypeError(f"{op}: x must be floating point to have a gradient; got {arrays[0].dtype}")
    if not abs(scale) < math.inf:
        raise ValueError(f"{op}: scale must be finite; got {scale}")
    for at in (Y, PIXEL_WEIGHT, MASK, DATA_RANGE):
        arguments.check_constant(op, NAMES[at], arrays[at], "call l1_ssim_loss")
    return *options, scale


def loss_and_grad(library: Library, arrays: Arrays, options: Sequence[Any]) -> Plan:
    """The loss, the gradients of x and of any adjusted image, and the other results."""
    passes = Passes(library, arrays, options[:-1])
    loss, *others = passes.results()
    gradients = passes.gradients([True, False, False, arrays[ADJUSTED] is not None])
    kernel = partial(passes.native.loss_and_grad, options[-1])
    return Plan(kernel, loss, gradients[X], gradients[ADJUSTED], *others)


SSIM = OnArrays(NAMES, 2, options_of, lambda *call: Passes(*call).value())
LOSS_AND_GRAD = OnArrays(LOSS_AND_GRAD_NAMES, 2, loss_and_grad_options, loss_and_grad)
