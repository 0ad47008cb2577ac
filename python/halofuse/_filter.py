"""Separable filters and Gaussian blur."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from halofuse import _arguments, _torch
from halofuse._arguments import Padding
from halofuse._call import NumpyCall, call_for
from halofuse._filter_plan import plan_for

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    Image = TypeVar("Image", Tensor, NDArray[Any])


def _evaluate(
    call: Any,
    x: object,
    windows: tuple[object, ...],
    padding: object,
    channel_axis: object,
    taps: tuple[Any, Any] = (None, None),
) -> Any:
    """`windows` is the fields of the plan's Options before the padding."""
    image = call.accept("x", x)
    options = (
        *windows,
        _arguments.choice(call.op, "padding", padding, _arguments.PADDINGS),
        _arguments.channels_last(call.op, channel_axis, image.ndim, 2),
    )
    if type(call) is NumpyCall:
        return plan_for(call.spec(image), options).apply(call, image)
    return _torch.filter.FILTER.apply(call, (image, *taps), options)[0]


def _pair(op: str, name: str, value: Any) -> tuple[Any, Any]:
    value = value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value
    if not isinstance(value, (tuple, list)):
        return value, value
    if len(value) != 2:
        raise ValueError(f"{op}: {name} must be one value or a pair (y, x); got {value}")
    return value[0], value[1]


def _taps(call: Any, name: str, taps: Any) -> tuple[tuple[float, ...], Tensor | None]:
    """The taps as numbers; or, if the kernel must read them from a tensor instead, that one."""
    if not _arguments.is_tensor(taps):
        return _arguments.numbers_of(call.op, name, taps), None
    if taps.device.type == "cpu" and not taps.requires_grad:
        if call.direct and _torch.call.is_plain(taps):
            return _arguments.numbers_of(call.op, name, taps), None
        taps = (taps if taps.is_floating_point() else taps.float()).to(call.device)
    if taps.ndim != 1:
        raise ValueError(f"{call.op}: {name} must have one axis; got the shape {tuple(taps.shape)}")
    return (), call.accept(name, taps)


def _window(op: str, window: object) -> int | None:
    return None if window is None else _arguments.integer(op, "window", window)


def gaussian_blur(
    x: Image,
    sigma: float | tuple[float, float] = 1.5,
    window: int | tuple[int | None, int | None] | None = None,
    *,
    padding: Padding = "reflect",
    channel_axis: int | None = None,
) -> Image:
    """Blur each channel with a normalised Gaussian. Differentiable in `x`, to any order.

    Args:
        x: (H, W), (C, H, W) or (N, C, H, W), with any strides: a floating-point, uint8 or uint16
            tensor or NumPy array.
        sigma: The standard deviation in pixels, or a pair (y, x).
        window: An odd size up to 255, or a pair (y, x); by default
            `2 * floor(3.5 * sigma + 0.5) + 1`.
        padding: "reflect", "replicate" and "zeros" (or "same") keep the size; "valid" takes
            `window - 1` off it.
        channel_axis: -1 for (H, W, C) and (N, H, W, C).

    Returns:
        An image in the layout and dtype of `x`; for an integer `x`, float32 in the same units.
    """
    op = "gaussian_blur"
    (sigma_y, sigma_x), (size_y, size_x) = _pair(op, "sigma", sigma), _pair(op, "window", window)
    sigma_y, sigma_x = (
        _arguments.number(op, "sigma", sigma_y),
        _arguments.number(op, "sigma", sigma_x),
    )
    windows = (sigma_y, sigma_x, _window(op, size_y), _window(op, size_x), (), ())
    result: Image = _evaluate(call_for(op, "x", x), x, windows, padding, channel_axis)
    return result


def separable_filter(
    x: Image,
    taps_y: Sequence[float] | Tensor | NDArray[Any],
    taps_x: Sequence[float] | Tensor | NDArray[Any],
    *,
    padding: Padding = "reflect",
    channel_axis: int | None = None,
) -> Image:
    """Cross-correlate each channel with the outer product of two sets of taps.

    Differentiable, to any order, in `x` and in taps that are tensors.

    Args:
        x: As for `gaussian_blur`, as is the result.
        taps_y: The weights from top to bottom: an odd number of them, up to 255, used as they are.
            A tensor that is on a GPU, or that requires a gradient, must be on the device of `x`.
        taps_x: The weights from left to right, likewise.
        padding: As for `gaussian_blur`.
        channel_axis: -1 for (H, W, C) and (N, H, W, C).
    """
    call = call_for("separable_filter", "x", x)
    (down, tensor_y), (along, tensor_x) = (
        _taps(call, "taps_y", taps_y),
        _taps(call, "taps_x", taps_x),
    )
    windows = (None, None, None, None, down, along)
    result: Image = _evaluate(call, x, windows, padding, channel_axis, (tensor_y, tensor_x))
    return result
