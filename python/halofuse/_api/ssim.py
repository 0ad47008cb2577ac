"""SSIM, and its forms for volumes and for several scales."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

from halofuse import _torch
from halofuse._api.front_ends import FrontEnd, Image, without_torch
from halofuse._base.arguments import Padding, check_volumes, is_tensor
from halofuse._base.operators import MS_SSIM_WEIGHTS, SSIM
from halofuse._base.windows import Sigma, Window

Reduction: TypeAlias = Literal["mean", "image", "channel", "none"]
MaskMode: TypeAlias = Literal["hide", "multiply", "render", "select"]
Clamp: TypeAlias = bool | Sequence[float]


def family(x: object) -> FrontEnd:
    """The one operator behind every member."""
    return _torch.ssim.SSIM if is_tensor(x) else without_torch(SSIM, x)


def ssim(
    x: Image,
    y: Image,
    *,
    data_range: float | Image | None = None,
    padding: Padding = "valid",
    window: Window = 11,
    sigma: Sigma = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    mask: Image | None = None,
    mask_mode: MaskMode = "hide",
    clamp: Clamp = False,
    reduction: Reduction = "mean",
    channel_axis: int | None = None,
    spatial_dims: int = 2,
) -> Image:
    """The structural similarity index of two images, differentiable in both.

    Args:
        x: (H, W), (C, H, W) or (N, C, H, W), with any strides, in floating point, uint8, uint16,
            int16 or int32: a tensor, or an array of NumPy, JAX, CuPy or another DLPack library.
        y: The same shape. A uint8 or uint16 image beside one of another dtype is read as
            `value / its maximum * data_range`, and the range must then be 1 or that maximum.
        data_range: By default 255 for two uint8 images and 65535 for two uint16 images. Otherwise
            it is 1, and floats that are plainly not in [0, 1] are refused, as are int16 and int32.
            It may be a scalar tensor, or (N,) with a range for each image, and is differentiable.
        padding: "valid" counts only windows inside the image; "zeros" (or "same"), "reflect" and
            "replicate" give every pixel a window.
        window: An odd size from 3 to 63, or one from 1 for each spatial axis. Floats are the taps
            themselves, which are scaled to sum to 1: one sequence, or one for each axis.
        sigma: The Gaussian's standard deviation, once or for each axis; None for a uniform window.
        k1: Stabilises the luminance term: C1 = (k1 * data_range)².
        k2: Stabilises the contrast and structure term likewise.
        mask: Bool, or weights in [0, 1]: (H, W), (N, H, W) beside a batch, or with the images'
            rank and broadcastable to them.
        mask_mode: Under "hide", windows and means see only what is visible, and hidden pixels,
            even NaN, change nothing. "multiply" gives the plain result for `mask * x` and
            `mask * y`, as most splatting trainers do, and "render" that for `mask * x` and y; only
            those masks may require a gradient. "select" differs from "multiply" only in a loss.
        clamp: True clamps x to [0, `data_range`], and `(low, high)` to those bounds, before any
            mask. The gradient passes within the bounds, and at them.
        reduction: "mean" gives a scalar, "image" (N,), "channel" (N, C), and "none" the map.
        channel_axis: -1 for (H, W, C) and (N, H, W, C). A shape that looks like one of those needs
            it, or else the axis that does hold the channels.
        spatial_dims: 3 for volumes, as in `ssim3d`.

    Returns:
        The kind of array that x is: float64 if either image is, and otherwise float32.

    Example:
        >>> x = numpy.random.rand(3, 64, 64)
        >>> round(float(halofuse.ssim(x, x)), 6)
        1.0
        >>> halofuse.ssim(x, x / 2, padding="zeros", reduction="none").shape
        (3, 64, 64)
    """
    result: Image = family(x).call(
        "ssim",
        x=x,
        y=y,
        data_range=data_range,
        padding=padding,
        window=window,
        sigma=sigma,
        k1=k1,
        k2=k2,
        mask=mask,
        mask_mode=mask_mode,
        clamp=clamp,
        reduction=reduction,
        channel_axis=channel_axis,
        spatial_dims=spatial_dims,
    )[0]
    return result


DEFAULTS: Mapping[str, object] = dict(ssim.__kwdefaults__ or {})
"""The options that every member has."""


def ssim3d(
    x: Image,
    y: Image,
    *,
    data_range: float | Image | None = None,
    padding: Padding = "valid",
    window: Window = 11,
    sigma: Sigma = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    mask: Image | None = None,
    mask_mode: MaskMode = "hide",
    clamp: Clamp = False,
    reduction: Reduction = "mean",
    channel_axis: int | None = None,
    spatial_dims: int = 3,
) -> Image:
    """`ssim` for volumes, with a window that spans their depth too.

    Args:
        x: (D, H, W), (C, D, H, W) or (N, C, D, H, W).
        mask: (D, H, W), or with the rank of x. The other arguments are those of `ssim`.

    Example:
        >>> scans = numpy.random.rand(2, 1, 16, 32, 32)
        >>> halofuse.ssim3d(scans, scans / 2, window=7, reduction="image").shape
        (2,)
    """
    check_volumes("ssim3d", spatial_dims)
    result: Image = family(x).call(
        "ssim3d",
        x=x,
        y=y,
        data_range=data_range,
        padding=padding,
        window=window,
        sigma=sigma,
        k1=k1,
        k2=k2,
        mask=mask,
        mask_mode=mask_mode,
        clamp=clamp,
        reduction=reduction,
        channel_axis=channel_axis,
        spatial_dims=spatial_dims,
    )[0]
    return result


def ms_ssim(
    x: Image,
    y: Image,
    *,
    weights: Sequence[float] | None = None,
    halve: Sequence[bool] | None = None,
    data_range: float | Image | None = None,
    padding: Padding = "valid",
    window: Window = 11,
    sigma: Sigma = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    mask: Image | None = None,
    mask_mode: MaskMode = "hide",
    clamp: Clamp = False,
    reduction: Reduction = "mean",
    channel_axis: int | None = None,
    spatial_dims: int = 2,
) -> Image:
    """Multi-scale SSIM (Wang, Simoncelli and Bovik, 2003), differentiable in both images.

    Each scale but the last gives its mean contrast and structure term, and the last its mean SSIM.
    These are clipped at 0, raised to their weights and multiplied for each channel; the channels
    are then averaged. Scales halve by 2×2 means, an odd side first repeating its last pixel.

    Args:
        x: As for `ssim`. With the defaults, each side must be at least 161.
        weights: One for each scale, finest first; (0.0448, 0.2856, 0.3001, 0.2363, 0.1333) if None.
        halve: Whether each spatial axis shrinks between scales; all do if None. For a stack of a
            few slices, (False, True, True).
        reduction: Any but "none". The other arguments are those of `ssim`.

    Example:
        >>> x = numpy.random.rand(3, 192, 192)
        >>> bool(halofuse.ms_ssim(x, 0.9 * x) > halofuse.ms_ssim(x, 0.5 * x))
        True
    """
    result: Image = family(x).call(
        "ms_ssim",
        x=x,
        y=y,
        data_range=data_range,
        padding=padding,
        window=window,
        sigma=sigma,
        k1=k1,
        k2=k2,
        mask=mask,
        mask_mode=mask_mode,
        clamp=clamp,
        reduction=reduction,
        channel_axis=channel_axis,
        spatial_dims=spatial_dims,
        weights=MS_SSIM_WEIGHTS if weights is None else weights,
        halve=halve,
    )[0]
    return result
