"""SSIM's moments from separate filters, for what the fused operators do not offer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import halofuse
from halofuse._arguments import Padding
from halofuse._windows import Taps, filtered


def is_fused(windows: Sequence[Taps]) -> bool:
    """Whether `ssim` or `ssim3d` takes these windows, one for each axis."""
    return len(windows) in (2, 3) and len(set(windows)) == 1 and 3 <= len(windows[0]) <= 63


def fused(x: Any, y: Any, rank: int, **options: Any) -> Any:
    """`ssim` or `ssim3d`, by the number of spatial axes."""
    return (halofuse.ssim if rank == 2 else halofuse.ssim3d)(x, y, **options)


def moments_of(x: Any, y: Any, windows: Sequence[Taps], padding: Padding) -> list[Any]:
    """The six that `ssim_from_moments` takes."""
    mu1, mu2, xx, xy, yy = (filtered(t, windows, padding) for t in (x, y, x * x, x * y, y * y))
    mu2_sq = mu2 * mu2
    return [mu1, mu2, xx, xy, mu2_sq, yy - mu2_sq]
