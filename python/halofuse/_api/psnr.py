"""The peak signal-to-noise ratio."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypeVar

from halofuse import _torch
from halofuse._api.ranges import split_range
from halofuse._base.arguments import is_tensor
from halofuse._plans import psnr as on_arrays

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    Image = TypeVar("Image", Tensor, NDArray[Any])


def psnr(
    x: Image,
    y: Image,
    *,
    data_range: float | Image | None = None,
    mask: Image | None = None,
    reduction: Literal["mean", "image", "channel"] = "mean",
    channel_axis: int | None = None,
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

    Returns:
        float64 if either image is, and otherwise float32.
    """
    operator, span = _torch.psnr.PSNR if is_tensor(x) else on_arrays.PSNR, None
    if data_range is not None:
        span, data_range = split_range("psnr", data_range, x)
    ratio: Image = operator((x, y, mask, span), (data_range, reduction, channel_axis), "psnr")[0]
    return ratio
