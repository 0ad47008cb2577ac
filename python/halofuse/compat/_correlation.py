"""Local correlation as other libraries state it: with a window's sums, where `lncc` has means."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from halofuse._api.lncc import correlation
from halofuse._base import arguments as _arguments
from halofuse.compat import _composed, _similarity


class TooWideError(ValueError):
    """The original takes this window, and the kernels do not."""


def check_pair(op: str, rank: int | None, **images: Tensor) -> None:
    """That two are (N, C, ...), with `rank` spatial axes or else with one to three."""
    for name, image in images.items():
        _arguments.check_tensor(op, name, image)
    x, y = images.values()
    if x.shape != y.shape or x.ndim - 2 not in ((rank,) if rank else (1, 2, 3)):
        raise ValueError(
            f"{op}: {' and '.join(images)} must have one shape, with a batch, channels and "
            f"{rank or '1 to 3'} spatial axes; got {tuple(x.shape)} and {tuple(y.shape)}"
        )


def checked_size(op: str, name: str, size: object, *, odd: bool) -> int:
    size = _arguments.fixed(_arguments.integer(op, name, size))
    if size < 1 or (odd and size % 2 == 0):
        raise ValueError(f"{op}: {name} must be {'odd and ' * odd}positive; got {size}")
    if size > _composed.WIDEST:
        raise TooWideError(f"{op}: {name} must be at most {_composed.WIDEST}; got {size}")
    return int(size)


def boxes(op: str, name: str, sizes: Any, image: Tensor) -> list[tuple[float, ...]]:
    """A window of ones along each spatial axis, from one size or from a size for each."""
    rank = image.ndim - 2
    each = _arguments.elements_of(
        op, name, sizes if _arguments.is_sequence(sizes) else [sizes] * rank
    )
    if len(each) != rank:
        raise ValueError(
            f"{op}: {name} must have a size for each of the {rank} spatial axes; got {sizes}"
        )
    return [(1.0,) * checked_size(op, name, size, odd=False) for size in each]


def checked_constant(op: str, name: str, value: object) -> float:
    value = _arguments.number(op, name, value)
    if not 0 <= value < math.inf:
        raise ValueError(f"{op}: {name} must be finite and not negative; got {value}")
    return value


def scores(
    op: str,
    x: Tensor,
    y: Tensor,
    windows: Sequence[tuple[float, ...]],
    pads: Sequence[int] | None = None,
    *,
    eps: float = 0.0,
    floor: float = 0.0,
    numerator: float = 0.0,
    denominator: float = 0.0,
    reduction: str = "mean",
    is_loss: bool = False,
) -> Tensor:
    """`(c² + numerator) / (Vx Vy + denominator)`, where `V = max(v, floor) + eps`.

    In a window of total weight n, `c = Σxy - ΣxΣy/n` and `v = Σx² - (Σx)²/n`: n times the
    covariance and the variance. Each axis has its taps, and `pads` zeros at either end, which are
    by default half of the window.
    """
    halves = [len(taps) // 2 for taps in windows]
    keeps_size = list(pads or halves) == halves and all(len(taps) % 2 for taps in windows)
    if not keeps_size:
        ends = [end for pad in reversed(pads or halves) for end in (pad, pad)]
        windows, (x, y) = _similarity.made_odd(windows, F.pad(x, ends), F.pad(y, ends))
    if is_line := len(windows) == 1:
        x, y, windows = x[:, :, None], y[:, :, None], [(1.0,), *windows]
    weight = math.prod([sum(taps) for taps in windows])
    # The kernels need a variance whose square is not 0. Where it is, the originals give 0 or NaN.
    least = 1e-150 if torch.float64 in (x.dtype, y.dtype) else 1e-18
    result: Tensor = correlation(
        op,
        x,
        y,
        window=tuple(windows),
        padding="zeros" if keeps_size else "valid",
        reduction=reduction,
        channel_axis=1,
        spatial_dims=len(windows),
        is_loss=is_loss,
        eps=eps / weight,
        least_variance=max(floor / weight, least if eps / weight < least else 0.0),
        numerator_eps=numerator / weight**2,
        denominator_eps=denominator / weight**2,
    )
    return result[:, :, 0] if is_line and reduction == "none" else result
