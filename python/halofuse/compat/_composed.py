"""SSIM's moments from separate filters, for what the fused operators do not offer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import halofuse
from halofuse._arguments import Padding

Taps = Sequence[float]


def taps_of(size: int, sigma: float | None) -> tuple[float, ...]:
    """A normalised Gaussian, or a uniform window if there is no sigma."""
    distances = range(-(size // 2), size // 2 + 1)
    taps = [math.exp(-0.5 * (d / sigma) ** 2) if sigma else 1.0 for d in distances]
    total = math.fsum(taps)
    return tuple(tap / total for tap in taps)


def natural_window(sigma: float) -> int:
    return 2 * math.floor(3.5 * sigma + 0.5) + 1


def is_fused(windows: Sequence[Taps]) -> bool:
    """Whether `ssim` or `ssim3d` takes these windows, one for each axis."""
    return len(windows) in (2, 3) and len(set(windows)) == 1 and 3 <= len(windows[0]) <= 63


def fused(x: Any, y: Any, rank: int, **options: Any) -> Any:
    """`ssim` or `ssim3d`, by the number of spatial axes."""
    return (halofuse.ssim if rank == 2 else halofuse.ssim3d)(x, y, **options)


def filtered(x: Any, windows: Sequence[Taps], padding: Padding) -> Any:
    """Filter the last axes of a tensor or array, one for each window."""
    outer = windows
    if len(windows) >= 2:
        *outer, down, along = windows
        planes = halofuse.separable_filter(
            x.reshape(-1, *x.shape[-2:]), down, along, padding=padding
        )
        x = planes.reshape(*x.shape[:-2], *planes.shape[-2:])
    for axis, taps in enumerate(outer, start=x.ndim - len(windows)):
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        lines = x.reshape(-1, x.shape[axis], math.prod(after))
        lines = halofuse.separable_filter(lines, taps, (1.0,), padding=padding)
        x = lines.reshape(*before, lines.shape[1], *after)
    return x


def moments_of(x: Any, y: Any, windows: Sequence[Taps], padding: Padding) -> list[Any]:
    """The six that `ssim_from_moments` takes."""
    mu1, mu2, xx, xy, yy = (filtered(t, windows, padding) for t in (x, y, x * x, x * y, y * y))
    mu2_sq = mu2 * mu2
    return [mu1, mu2, xx, xy, mu2_sq, yy - mu2_sq]
