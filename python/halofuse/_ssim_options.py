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


def check_keywords(op: str, keywords: Mapping[str, object]) -> None:
    for name in keywords:
        if name not in SsimKeywords.__optional_keys__:
            known = ", ".join(SsimKeywords.__annotations__)
            raise TypeError(f"{op}: got the unexpected argument {name!r}; the options are {known}")


def _window(op: str, window: object) -> int | tuple[float, ...]:
    if type(window) is int and abs(window) < 2**63:
        return window
    if isinstance(window, numbers.Number) or window is None:
        return _arguments.integer(op, "window, unless it is a sequence of taps,", window)
    return _arguments.numbers_of(op, "window", window)


def options_of(op: str, rank: int, data_range: object, keywords: Mapping[str, object]) -> Options:
    sigma = keywords.get("sigma", 1.5)
    return Options(
        None if data_range is None else _arguments.number(op, "data_range", data_range),
        _arguments.choice(op, "padding", keywords.get("padding", "valid"), _arguments.PADDINGS),
        _window(op, keywords.get("window", 11)),
        None if sigma is None else _arguments.number(op, "sigma", sigma),
        _arguments.number(op, "k1", keywords.get("k1", 0.01)),
        _arguments.number(op, "k2", keywords.get("k2", 0.03)),
        _arguments.choice(op, "reduction", keywords.get("reduction", "mean"), REDUCTIONS),
        _arguments.channels_last(op, keywords.get("channel_axis"), rank, 2),
    )
