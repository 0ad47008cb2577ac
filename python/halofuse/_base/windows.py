"""Windows as the core makes them, and filtering along any number of axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from halofuse._base.arguments import Padding

Taps = Sequence[float]


def taps_of(size: int, sigma: float | None) -> tuple[float, ...]:
    """A normalised Gaussian, or a uniform window if there is no sigma."""
    distances = range(-(size // 2), size // 2 + 1)
    taps = [math.exp(-0.5 * (d / sigma) * (d / sigma)) if sigma else 1.0 for d in distances]
    total = math.fsum(taps)
    return tuple(tap / total for tap in taps)


def natural_window(sigma: float) -> int:
    return 2 * math.floor(3.5 * sigma + 0.5) + 1


def filtered_by(
    separable_filter: Callable[..., Any], x: Any, windows: Sequence[Taps], padding: Padding
) -> Any:
    """Filter the last axes of a tensor or array, one for each window."""
    outer = windows
    if len(windows) >= 2:
        *outer, down, along = windows
        planes = separable_filter(x.reshape(-1, *x.shape[-2:]), down, along, padding=padding)
        x = planes.reshape(*x.shape[:-2], *planes.shape[-2:])
    for axis, taps in enumerate(outer, x.ndim - len(windows)):
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        lines = x.reshape(-1, x.shape[axis], math.prod(after))
        lines = separable_filter(lines, taps, (1.0,), padding=padding)
        x = lines.reshape(*before, lines.shape[1], *after)
    return x
