"""Separable filters and Gaussian blur."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from halofuse import _torch
from halofuse._base.arguments import Padding, is_tensor
from halofuse._base.windows import Taps, filtered_by
from halofuse._plans import filter as on_arrays

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    Image = TypeVar("Image", Tensor, NDArray[Any])


def _taps(name: str, taps: Any, x: object) -> tuple[Tensor | None, Any]:
    """The tensor from which the kernel must read the taps, if it must; or else their values."""
    if not is_tensor(taps):
        return None, taps
    if taps.is_cpu and not taps.requires_grad:
        if not is_tensor(x) or _torch.tensors.can_read(taps):
            return None, taps.tolist()
        taps = (taps if taps.is_floating_point() else taps.float()).to(x.device)
    if taps.ndim != 1:
        shape = tuple(taps.shape)
        raise ValueError(f"separable_filter: {name} must have one axis; got the shape {shape}")
    return taps, ()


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
        x: (H, W), (C, H, W) or (N, C, H, W), with any strides: a tensor or NumPy array of any dtype
            that `ssim` takes.
        sigma: The standard deviation in pixels, or a pair (y, x).
        window: An odd size up to 4095, or a pair (y, x); by default
            `2 * floor(3.5 * sigma + 0.5) + 1`.
        padding: "reflect", "replicate" and "zeros" (or "same") keep the size; "valid" takes
            `window - 1` off it.
        channel_axis: -1 for (H, W, C) and (N, H, W, C).

    Returns:
        An image in the layout and dtype of `x`; for an integer `x`, float32 in the same units.
    """
    operator = _torch.filter.FILTER if is_tensor(x) else on_arrays.FILTER
    given = (True, sigma, window, padding, channel_axis)
    result: Image = operator((x, None, None), given, "gaussian_blur")[0]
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
        taps_y: The weights from top to bottom: an odd number of them, up to 4095, used as they are.
            A tensor that is on a GPU, or that requires a gradient, must be on the device of `x`.
        taps_x: The weights from left to right, likewise.
        padding: As for `gaussian_blur`.
        channel_axis: -1 for (H, W, C) and (N, H, W, C).
    """
    operator = _torch.filter.FILTER if is_tensor(x) else on_arrays.FILTER
    (tensor_y, down), (tensor_x, along) = _taps("taps_y", taps_y, x), _taps("taps_x", taps_x, x)
    given = (False, down, along, padding, channel_axis)
    result: Image = operator((x, tensor_y, tensor_x), given, "separable_filter")[0]
    return result


def _of_planes(planes: Any, taps_y: Taps, taps_x: Taps, *, padding: Padding) -> Any:
    return separable_filter(planes, taps_y, taps_x, padding=padding, channel_axis=0)


def filtered(x: Any, windows: Sequence[Taps], padding: Padding) -> Any:
    """Filter the last axes of a tensor or array, one for each window."""
    return filtered_by(_of_planes, x, windows, padding)
