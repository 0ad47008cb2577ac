"""Separable filters and Gaussian blur."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from halofuse import _arguments
from halofuse._arguments import Padding
from halofuse._call import Call, NumpyCall, call_for
from halofuse._filter_plan import plan_for

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    Image = TypeVar("Image", Tensor, NDArray[Any])


def _evaluate(
    call: Call[Any],
    x: object,
    axes: tuple[object, object],
    padding: object,
    channel_axis: object,
    taps: tuple[Any, Any] = (None, None),
) -> Any:
    image = call.accept("x", x)
    plan = plan_for(
        call.op,
        call.spec(image),
        axes,
        _arguments.choice(call.op, "padding", padding, _arguments.PADDINGS),
        _arguments.channels_last(call.op, channel_axis, image.ndim, 2),
    )
    if isinstance(call, NumpyCall):
        return plan.apply(call, image)
    from halofuse._torch.filter import run

    return run(call, plan, image, taps)


def _pair(op: str, name: str, value: Any) -> tuple[object, object]:
    value = value.tolist() if type(value).__module__ == "numpy" else value
    if not isinstance(value, tuple | list):
        return value, value
    if len(value) != 2:
        raise ValueError(f"{op}: {name} must be one value or a pair (y, x); got {value}")
    return value[0], value[1]


def _taps(call: Call[Any], name: str, taps: object) -> tuple[tuple[float, ...], Tensor | None]:
    """The taps to plan with; and, if the kernel must read them from a tensor instead, that one."""
    if not _arguments.is_tensor(taps) or (taps.device.type == "cpu" and not taps.requires_grad):
        return _arguments.numbers_of(call.op, name, taps), None
    if taps.ndim != 1:
        raise ValueError(f"{call.op}: {name} must have one axis; got the shape {tuple(taps.shape)}")
    return (0.0,) * len(taps), call.accept(name, taps)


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
    along_y, along_x = (
        (_arguments.number(op, "sigma", s), w if w is None else _arguments.integer(op, "window", w))
        for s, w in zip(_pair(op, "sigma", sigma), _pair(op, "window", window), strict=True)
    )
    result: Image = _evaluate(call_for(op, "x", x), x, (along_y, along_x), padding, channel_axis)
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
    axes, tensors = zip(_taps(call, "taps_y", taps_y), _taps(call, "taps_x", taps_x), strict=True)
    result: Image = _evaluate(call, x, axes, padding, channel_axis, tensors)
    return result
