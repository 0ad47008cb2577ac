"""SSIM of tensors with whatever the PyTorch libraries accept: fused if it can be, else composed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from halofuse._api import filter as _filter
from halofuse._torch import tensors
from halofuse.compat import _composed

# With this k1 the luminance term rounds to 1, which leaves the contrast and structure term.
_NO_LUMINANCE = 1e8
# What a range of 0 is taken for. Its C1 and C2 are lost in the rounding of any other term.
_LEAST_RANGE = 1e-6


def may_be_differentiated(tensor: Tensor) -> bool:
    """`requires_grad` does not tell under `vmap`, in forward mode, or for a graph's later calls."""
    return tensor.requires_grad or not tensors.can_read()


def wide(tensor: Tensor) -> Tensor:
    """In at least float32. Integers keep their values."""
    return tensor if tensor.dtype is torch.float64 else tensor.float()


def divides_out(data_range: object, rank: int) -> bool:
    """Whether this is a tensor that is the same all over each plane of `rank` axes."""
    return (
        isinstance(data_range, Tensor)
        and data_range.ndim <= rank + 2
        and all(side == 1 for side in data_range.shape[-rank:])
    )


def with_scalar_range(x: Tensor, y: Tensor, data_range: Tensor) -> tuple[Tensor, Tensor, Any]:
    """An operator's range is one constant. Dividing the images by any other is the same, and has
    a gradient."""
    if data_range.numel() == 1 and not may_be_differentiated(data_range):
        return x, y, data_range
    span = wide(data_range).to(x.device) if data_range.ndim else wide(data_range)
    span = torch.where(span == 0, _LEAST_RANGE, span)
    return wide(x) / span, wide(y) / span, 1.0


def constants_fit(data_range: Any, k1: Any, k2: Any, rank: int) -> bool:
    """For a range that has been through `with_scalar_range`, if it `divides_out`."""
    return _composed.constants_fit(1.0 if divides_out(data_range, rank) else data_range, k1, k2)


def is_normalised(taps: object) -> bool:
    return isinstance(taps, tuple) and min(taps) >= 0 and abs(sum(taps) - 1) <= 1e-5


def _are_fused(windows: Sequence[Any], data_range: object, k1: object, k2: object) -> bool:
    return (
        all(map(is_normalised, windows))
        and _composed.is_fused(windows)
        and constants_fit(data_range, k1, k2, len(windows))
    )


def made_odd(windows: Sequence[Any], *images: Tensor) -> tuple[list[Any], list[Tensor]]:
    """For valid padding. An even window gains a tap of 0, and the images a pixel under it."""
    lacks = [1 - (w.shape[-1] if isinstance(w, Tensor) else len(w)) % 2 for w in windows]
    if not any(lacks):
        return list(windows), list(images)
    ends = [end for lack in reversed(lacks) for end in (0, lack)]
    return [
        F.pad(taps, (0, lack)) if isinstance(taps, Tensor) else (*taps, *[0.0] * lack)
        for taps, lack in zip(windows, lacks, strict=True)
    ], [F.pad(image, ends) for image in images]


def filtered(x: Tensor, windows: Sequence[Any], padding: Literal["valid", "reflect"]) -> Tensor:
    """Each axis's window is a tuple of taps, or a tensor of them for each channel, (C, taps)."""
    if not any(isinstance(taps, Tensor) for taps in windows):
        result: Tensor = _filter.filtered(x, windows, padding)
        return result
    planes = []
    for channel, plane in enumerate(x.unbind(1)):
        own: list[Any] = [taps[channel] if isinstance(taps, Tensor) else taps for taps in windows]
        planes.append(_filter.filtered(plane, own, padding))
    return torch.stack(planes, 1)


def similarity(
    x: Tensor,
    y: Tensor,
    windows: Sequence[Any],
    padding: Literal["valid", "reflect"],
    data_range: Any,
    k1: Any,
    k2: Any,
    reduction: Literal["image", "channel", "none"],
) -> Tensor:
    """SSIM of floating-point (N, C, ...); or with `k1=None`, its contrast and structure term.

    The range and the constants may be tensors that broadcast with the map, and get gradients.
    """
    if divides_out(data_range, len(windows)):
        x, y, data_range = with_scalar_range(x, y, data_range)
    fused_k1 = _NO_LUMINANCE if k1 is None else k1
    if _are_fused(windows, data_range, fused_k1, k2):
        options = {"data_range": data_range, "padding": padding, "window": tuple(windows)}
        result: Tensor = _composed.fused(
            x, y, len(windows), k1=fused_k1, k2=k2, reduction=reduction, **options
        )
        return result

    # Both terms are 1 less a share of the difference, which keeps nearly equal images accurate.
    x, y = wide(x), wide(y)
    mean_x, mean_y, squares, squared_error = (
        filtered(field, windows, padding) for field in (x, y, x * x + y * y, (x - y) ** 2)
    )
    energy, bias = mean_x**2 + mean_y**2, (mean_x - mean_y) ** 2
    whole: Tensor = 1 - (squared_error - bias) / (squares - energy + (k2 * data_range) ** 2)
    if k1 is not None:
        whole = whole * (1 - bias / (energy + (k1 * data_range) ** 2))
    return (
        whole if reduction == "none" else whole.flatten(1 if reduction == "image" else 2).mean(-1)
    )
