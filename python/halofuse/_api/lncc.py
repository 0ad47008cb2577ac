"""Local normalised cross-correlation, for images and volumes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from halofuse import _torch
from halofuse._api.front_ends import Image, without_torch
from halofuse._api.ssim import MaskMode, Reduction
from halofuse._base.arguments import Padding, check_volumes, is_tensor
from halofuse._base.operators import LNCC
from halofuse._base.windows import Sigma, Window


def correlation(op: str, x: Image, y: Image, **options: Any) -> Image:
    """`lncc` in the name of `op`, with the options that only modules and drop-ins need: `is_loss`
    for 1 - lncc, and the `least_variance`, `numerator_eps` and `denominator_eps` of
    include/halofuse/lncc.h."""
    operator = _torch.lncc.LNCC if is_tensor(x) else without_torch(LNCC, x)
    result: Image = operator.call(op, x=x, y=y, **options)[0]
    return result


def lncc(
    x: Image,
    y: Image,
    *,
    window: Window = 9,
    sigma: Sigma = None,
    eps: float | None = None,
    squared: bool = True,
    padding: Padding = "zeros",
    mask: Image | None = None,
    mask_mode: MaskMode = "hide",
    pixel_weight: Image | None = None,
    reduction: Reduction = "mean",
    channel_axis: int | None = None,
    spatial_dims: int = 2,
) -> Image:
    """The local normalised cross-correlation of two images, differentiable in both.

    Each window has `r = cov / sqrt((var_x + eps) * (var_y + eps))`, which is 0 where either image
    is flat, and does not depend on the images' brightness or contrast.

    Args:
        x: As for `ssim`, but with values on any scale. Integers are read as they are stored.
        y: The same shape, in any dtype.
        window: As for `ssim`.
        sigma: As for `ssim`; by default the window is uniform.
        eps: In the units of a variance. If None it is 1e-5, and images that both stay under 1/255
            are refused.
        squared: The score is `r²`, in [0, 1], for which an inverted image matches too; or else `r`.
        padding: As for `ssim`. With "zeros", a window at the edge sees a step down to 0.
        mask: As for `ssim`. A hidden centre scores 0 in a map, as does an empty mask in a mean.
        mask_mode: As for `ssim`.
        pixel_weight: Shaped as a mask, with any values, and differentiable. It multiplies each
            centre's score; windows and divisors do not change.
        reduction: "mean" gives a scalar, "image" (N,), "channel" (N, C), and "none" the map.
        channel_axis: As for `ssim`.
        spatial_dims: 3 for volumes, as in `lncc3d`.

    Returns:
        The kind of array that x is: float64 if either image is, and otherwise float32.

    Example:
        >>> x = 100 * numpy.random.rand(1, 64, 64)
        >>> round(float(halofuse.lncc(x, 500 - 3 * x, padding="valid", squared=False)), 4)
        -1.0
        >>> float(halofuse.lncc(x, 0 * x))
        0.0
    """
    return correlation(
        "lncc",
        x,
        y,
        window=window,
        sigma=sigma,
        eps=eps,
        squared=squared,
        padding=padding,
        mask=mask,
        mask_mode=mask_mode,
        pixel_weight=pixel_weight,
        reduction=reduction,
        channel_axis=channel_axis,
        spatial_dims=spatial_dims,
    )


DEFAULTS: Mapping[str, object] = dict(lncc.__kwdefaults__ or {})


def lncc3d(
    x: Image,
    y: Image,
    *,
    window: Window = 9,
    sigma: Sigma = None,
    eps: float | None = None,
    squared: bool = True,
    padding: Padding = "zeros",
    mask: Image | None = None,
    mask_mode: MaskMode = "hide",
    pixel_weight: Image | None = None,
    reduction: Reduction = "mean",
    channel_axis: int | None = None,
    spatial_dims: int = 3,
) -> Image:
    """`lncc` for volumes, with a window that spans their depth too.

    Args:
        x: (D, H, W), (C, D, H, W) or (N, C, D, H, W).
        mask: (D, H, W), or with the rank of x. The other arguments are those of `lncc`.

    Example:
        >>> scans = numpy.random.rand(2, 1, 16, 32, 32)
        >>> halofuse.lncc3d(scans, scans**2, window=(3, 9, 9), reduction="image").shape
        (2,)
    """
    check_volumes("lncc3d", spatial_dims)
    return correlation(
        "lncc3d",
        x,
        y,
        window=window,
        sigma=sigma,
        eps=eps,
        squared=squared,
        padding=padding,
        mask=mask,
        mask_mode=mask_mode,
        pixel_weight=pixel_weight,
        reduction=reduction,
        channel_axis=channel_axis,
        spatial_dims=spatial_dims,
    )
