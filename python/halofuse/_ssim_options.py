"""The keyword arguments that the SSIM family shares."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypedDict

from halofuse import _arguments
from halofuse._arguments import Padding

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

Reduction: TypeAlias = Literal["mean", "image", "channel", "none"]

# The values of the core's enumeration.
MEAN, IMAGE, CHANNEL, NONE = range(4)
REDUCTIONS = {"mean": MEAN, "image": IMAGE, "channel": CHANNEL, "none": NONE}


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
    """The arguments that are not arrays, as the core and the registered operator take them."""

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
_IMMUTABLE = frozenset({int, float, str, type(None)})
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


def with_defaults(op: str, given: Mapping[str, object]) -> tuple[object, ...]:
    """The mask, and then the other keywords, in the order of `_DEFAULTS`."""
    merged = {**_DEFAULTS, **given}
    if len(merged) > len(_DEFAULTS):
        unknown, known = list(merged)[len(_DEFAULTS)], ", ".join(_DEFAULTS)
        raise TypeError(f"{op}: got the unexpected argument {unknown!r}; the options are {known}")
    return tuple(merged.values())


def _window(op: str, window: object) -> tuple[int | None, tuple[float, ...]]:
    if isinstance(window, numbers.Number) or window is None:
        return _arguments.integer(op, "window, unless it is a sequence of taps,", window), ()
    return None, _arguments.numbers_of(op, "window", window)


def _parse(member: Member, rank: int, with_terms: bool, own: object, *keywords: object) -> Options:
    op = member.name
    data_range, padding, window, sigma, k1, k2, reduction, channel_axis = keywords
    weights = None
    if op == "ms_ssim":
        weights = _MS_SSIM_WEIGHTS if own is None else _arguments.numbers_of(op, "weights", own)
    return Options(
        None if data_range is None else _arguments.number(op, "data_range", data_range),
        _arguments.choice(op, "padding", padding, _arguments.PADDINGS),
        *_window(op, window),
        None if sigma is None else _arguments.number(op, "sigma", sigma),
        _arguments.number(op, "k1", k1),
        _arguments.number(op, "k2", k2),
        _arguments.choice(op, "reduction", reduction, REDUCTIONS),
        _arguments.channels_last(op, channel_axis, rank, member.spatial_rank),
        member.spatial_rank,
        _arguments.number(op, "ssim_weight", own) if op == "l1_ssim_loss" else None,
        weights,
        member.pads_odd_sides,
        bool(with_terms),
    )


_remembered = functools.lru_cache(maxsize=256, typed=True)(_parse)


def _is_immutable(value: object) -> bool:
    return _IMMUTABLE.issuperset(map(type, value if type(value) is tuple else (value,)))


def options_of(
    member: Member, rank: int, with_terms: bool, arguments: tuple[object, ...], remember: bool
) -> Options:
    """`arguments` are the member's own, or None, and then the keywords after the mask.

    Reading them takes longer than a small kernel, so the outcome can be remembered under them as
    they came, unless one of them could change.
    """
    if remember and (
        _IMMUTABLE.issuperset(map(type, arguments)) or all(map(_is_immutable, arguments))
    ):
        return _remembered(member, rank, with_terms, *arguments)
    return _parse(member, rank, with_terms, *arguments)
