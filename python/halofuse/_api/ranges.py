"""A `data_range` that is not a number."""

from __future__ import annotations

from typing import Any

import numpy as np

from halofuse import _torch
from halofuse._base.arguments import is_tensor


def split_range(op: str, given: Any, x: Any) -> tuple[Any, Any]:
    """An array for the kernel to read, and None; or else None, and what should be a number."""
    if is_tensor(x):
        return _torch.images.range_for(op, given, x) if is_tensor(given) else (None, given)
    if isinstance(given, np.ndarray) and given.ndim:
        return given.astype(np.float64), None
    return None, given
