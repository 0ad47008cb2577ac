"""The keyword arguments that the SSIM family shares."""

from __future__ import annotations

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


class Options(NamedTuple):
    """The keywords that are not tensors, as the core takes them."""

    data_range: float | None
    padding: int
    window: int | tuple[float, ...]
    sigma: float | None
    k1: float
    k2: float
    reduction: int
    channels_last: bool
    volumes: bool


Keywords: TypeAlias = tuple[object, ...]
"""The keywords that Options stands for, as the caller gave them."""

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
    """The mask, and then the Keywords."""
    merged = {**_DEFAULTS, **given}
    if len(merged) > len(_DEFAULTS):
        unknown, known = list(merged)[len(_DEFAULTS)], ", ".join(_DEFAULTS)
        raise TypeError(f"{op}: got the unexpected argument {unknown!r}; the options are {known}")
    return tuple(merged.values())


def _window(op: str, window: object) -> int | tuple[float, ...]:
    if isinstance(window, numbers.Number) or window is None:
        return _arguments.integer(op, "window, unless it is a sequence of taps,", window)
    return _arguments.numbers_of(op, "window", window)


def options_of(op: str, rank: int, spatial_rank: int, keywords: Keywords) -> Options:
    """`keywords` holds no tensor that is to be read on the device."""
    data_range, padding, window, sigma, k1, k2, reduction, channel_axis = keywords
    return Options(
        None if data_range is None else _arguments.number(op, "data_range", data_range),
        _arguments.choice(op, "padding", padding, _arguments.PADDINGS),
        _window(op, window),
        None if sigma is None else _arguments.number(op, "sigma", sigma),
        _arguments.number(op, "k1", k1),
        _arguments.number(op, "k2", k2),
        _arguments.choice(op, "reduction", reduction, REDUCTIONS),
        _arguments.channels_last(op, channel_axis, rank, spatial_rank),
        spatial_rank == 3,
    )
