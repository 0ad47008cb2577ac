"""Which of the other libraries' calls the fused operators can serve."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Sequence
from typing import Any

import halofuse
from halofuse._base.windows import Taps

WIDEST = 63


def is_fused(windows: Sequence[Taps]) -> bool:
    """Whether `ssim` or `ssim3d` takes these windows, one for each axis."""
    return len(windows) in (2, 3) and 3 <= max([len(taps) for taps in windows]) <= WIDEST


def constants_fit(data_range: Any, k1: Any, k2: Any) -> bool:
    """Whether these are numbers that `ssim` takes: positive, with C1 and C2 that fit float32."""
    if not all(isinstance(value, (float, int, numbers.Real)) for value in (data_range, k1, k2)):
        return False
    return data_range > 0 and all(1e-15 <= k * float(data_range) <= 1e15 for k in (k1, k2))


def warn_of_unit_range(op: str, data_range: object) -> None:
    """For an integer image beside a float one, in a library that does not rescale it."""
    if isinstance(data_range, numbers.Real | tuple) and data_range in (1, (0, 1)):
        warnings.warn(
            f"{op}: the integer image keeps its values, as in the original, but data_range is 1; "
            f"unless it holds only 0 and 1, divide it by its maximum, such as 255",
            stacklevel=3,
        )


def fused(x: Any, y: Any, rank: int, **options: Any) -> Any:
    """`ssim` or `ssim3d`, by the number of spatial axes."""
    operator = halofuse.ssim if rank == 2 else halofuse.ssim3d
    return operator(x, y, channel_axis=-1 - rank, **options)
