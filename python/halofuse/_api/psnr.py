"""The peak signal-to-noise ratio."""

from __future__ import annotations

from typing import Literal

from halofuse import _torch
from halofuse._api.front_ends import Image, without_torch
from halofuse._base.arguments import is_tensor
from halofuse._base.operators import PSNR


def psnr(
    x: Image,
    y: Image,
    *,
    data_range: float | Image | None = None,
    mask: Image | None = None,
    reduction: Literal["mean", "image", "channel"] = "mean",
    channel_axis: int | None = None,
    spatial_dims: int = 2,
    clamp: bool | tuple[float, float] = False,
) -> Image:
    """`10 * log10(data_range² / mean((x - y)²))` in decibels, differentiable in both images.

    Equal images, and an empty mask, give infinity and a zero gradient.

    Args:
        x: As for `ssim`.
        y: As for `ssim`.
        data_range: As for `ssim`.
        mask: As for `ssim`; it weights the squared errors, and must not require a gradient.
        reduction: "image" gives each image's ratio, (N,), and "mean" the mean of those; "channel"
            gives each channel's, (N, C).
        channel_axis: -1 for (H, W, C) and (N, H, W, C).
        spatial_dims: 3 for volumes, which have (D, H, W) in place of (H, W).
        clamp: True clamps `x` to [0, `data_range`] first, and `(low, high)` to those bounds. The
            gradient passes within the bounds, and at them.

    Returns:
        float64 if either image is, and otherwise float32.

    Example:
        >>> black = numpy.zeros((64, 64))
        >>> round(float(halofuse.psnr(black, black + 0.1)), 4)
        20.0
    """
    operator = _torch.psnr.PSNR if is_tensor(x) else without_torch(PSNR, x)
    ratio: Image = operator.call(
        "psnr",
        x=x,
        y=y,
        data_range=data_range,
        mask=mask,
        reduction=reduction,
        channel_axis=channel_axis,
        spatial_dims=spatial_dims,
        clamp=clamp,
    )[0]
    return ratio
