"""Separable filters and Gaussian blur."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from halofuse import _torch
from halofuse._api.front_ends import FrontEnd, Image, without_torch
from halofuse._base.arguments import Padding, is_tensor
from halofuse._base.operators import FILTER
from halofuse._base.windows import Taps, filtered_by


def _operator(x: object) -> FrontEnd:
    return _torch.filter.FILTER if is_tensor(x) else without_torch(FILTER, x)


def gaussian_blur(
    x: Image,
    sigma: float | tuple[float, ...] = 1.5,
    window: int | tuple[int | None, ...] | None = None,
    *,
    padding: Padding = "reflect",
    channel_axis: int | None = None,
    spatial_dims: int = 2,
) -> Image:
    """Blur each channel with a normalised Gaussian. Differentiable in `x`, to any order.

    Args:
        x: (H, W), (C, H, W) or (N, C, H, W), with any strides: any kind of array, and any dtype,
            that `ssim` takes.
        sigma: The standard deviation in pixels, or one for each axis: (y, x) or (z, y, x).
        window: An odd size up to 4095, or one for each axis; by default
            `2 * floor(3.5 * sigma + 0.5) + 1`.
        padding: "reflect", "replicate" and "zeros" (or "same") keep the size; "valid" takes
            `window - 1` off it.
        channel_axis: -1 for (H, W, C) and (N, H, W, C).
        spatial_dims: 3 for volumes, which have (D, H, W) in place of (H, W).

    Returns:
        An image in the layout and dtype of `x`; for an integer `x`, float32 in the same units.

    Example:
        >>> photograph = numpy.random.rand(64, 64, 3)
        >>> halofuse.gaussian_blur(photograph, sigma=2.0, channel_axis=-1).shape
        (64, 64, 3)
    """
    result: Image = _operator(x).call(
        "gaussian_blur",
        x=x,
        sigma=sigma,
        window=window,
        padding=padding,
        channel_axis=channel_axis,
        spatial_dims=spatial_dims,
    )[0]
    return result


def separable_filter(
    x: Image,
    taps_y: Sequence[float] | Any,
    taps_x: Sequence[float] | Any,
    *,
    taps_z: Sequence[float] | Any | None = None,
    padding: Padding = "reflect",
    channel_axis: int | None = None,
    spatial_dims: int = 2,
) -> Image:
    """Cross-correlate each channel with the outer product of a set of taps for each axis.

    Differentiable, to any order, in `x` and in taps that are tensors.

    Args:
        x: As for `gaussian_blur`, as is the result.
        taps_y: The weights from top to bottom: an odd number of them, up to 4095, used as they are.
            A tensor that is on a GPU, or that requires a gradient, must be on the device of `x`.
        taps_x: The weights from left to right, likewise.
        taps_z: Of a volume, the weights from the first slice to the last, likewise.
        padding: As for `gaussian_blur`.
        channel_axis: -1 for (H, W, C) and (N, H, W, C).
        spatial_dims: 3 for volumes, which need `taps_z`.

    Example:
        >>> ramp = numpy.arange(12.0).reshape(3, 4)
        >>> halofuse.separable_filter(ramp, [1, 2, 1], [-1, 0, 1], padding="valid")  # Sobel
        array([[8., 8.]])
    """
    result: Image = _operator(x).call(
        "separable_filter",
        x=x,
        taps_y=taps_y,
        taps_x=taps_x,
        taps_z=taps_z,
        padding=padding,
        channel_axis=channel_axis,
        spatial_dims=spatial_dims,
    )[0]
    return result


def _of_planes(planes: Any, taps_y: Taps, taps_x: Taps, *, padding: Padding) -> Any:
    return separable_filter(planes, taps_y, taps_x, padding=padding, channel_axis=0)


def filtered(x: Any, windows: Sequence[Taps], padding: Padding) -> Any:
    """Filter the last axes of a tensor or array, one for each window."""
    return filtered_by(_of_planes, x, windows, padding)
