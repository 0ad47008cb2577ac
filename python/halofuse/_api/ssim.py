"""SSIM, its forms for volumes and for several scales, and the L1 + SSIM loss."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from halofuse import _torch
from halofuse._api.front_ends import FrontEnd, Image, without_torch
from halofuse._base.arguments import Padding, integer, is_tensor
from halofuse._base.operators import LOSS_AND_GRAD, MS_SSIM_WEIGHTS, SSIM

Reduction: TypeAlias = Literal["mean", "image", "channel", "none"]
MaskMode: TypeAlias = Literal["hide", "multiply"]


def family(x: object) -> FrontEnd:
    """The one operator behind every member."""
    return _torch.ssim.SSIM if is_tensor(x) else without_torch(SSIM, x)


def _present(*outputs: Any) -> tuple[Any, ...]:
    return tuple([output for output in outputs if output is not None])


def ssim(
    x: Image,
    y: Image,
    *,
    data_range: float | Image | None = None,
    padding: Padding = "valid",
    window: int | Sequence[float] = 11,
    sigma: float | Sequence[float] | None = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    mask: Image | None = None,
    mask_mode: MaskMode = "hide",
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
        window: An odd size from 3 to 63, once or for each spatial axis; or, as floats, the taps
            themselves, which are scaled to sum to 1.
        sigma: The Gaussian's standard deviation, likewise; or None for a uniform window.
        k1: Stabilises the luminance term: C1 = (k1 * data_range)².
        k2: Stabilises the contrast and structure term likewise.
        mask: Bool, or weights in [0, 1]: (H, W), (N, H, W) beside a batch, or with the images'
            rank and broadcastable to them.
        mask_mode: Under "hide", windows and means see only what is visible, and hidden pixels,
            even NaN, change nothing. "multiply" gives the plain result for `mask * x` and
            `mask * y`, as most splatting trainers do; only such a mask may require a gradient.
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
        reduction=reduction,
        channel_axis=channel_axis,
        spatial_dims=spatial_dims,
    )[0]
    return result


DEFAULTS: Mapping[str, object] = dict(ssim.__kwdefaults__ or {})
"""The options that every member has."""


def with_defaults(op: str, given: Mapping[str, object]) -> dict[str, Any]:
    merged = {**DEFAULTS, **given}
    if len(merged) > len(DEFAULTS):
        unknown, known = list(merged)[len(DEFAULTS)], ", ".join(DEFAULTS)
        raise TypeError(f"{op}: got the unexpected argument {unknown!r}; the options are {known}")
    return merged


def l1_ssim_loss(
    x: Image,
    y: Image,
    *,
    ssim_weight: float = 0.2,
    return_terms: bool = False,
    return_map: bool = False,
    pixel_weight: Image | None = None,
    adjusted: Image | None = None,
    adjust_luminance: bool = False,
    data_range: float | Image | None = None,
    padding: Padding = "valid",
    window: int | Sequence[float] = 11,
    sigma: float | Sequence[float] | None = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    mask: Image | None = None,
    mask_mode: MaskMode = "hide",
    reduction: Reduction = "mean",
    channel_axis: int | None = None,
    spatial_dims: int = 2,
) -> Any:
    """`(1 - ssim_weight) * mean|x - y| / data_range + ssim_weight * (1 - ssim(x, y))`, in one pass.

    With `padding="zeros"` this is the objective of 3D Gaussian Splatting. The L1 mean covers every
    pixel, whatever the padding. Arguments that are not listed here are those of `ssim`.

    Args:
        ssim_weight: From 0 to 1.
        return_terms: Return `(loss, l1, ssim)`, the last two detached, for logging.
        return_map: Also return `1 - ssim` of each window, detached and unweighted, after any terms.
        pixel_weight: Shaped as a mask, with any values, and differentiable. It multiplies each
            pixel's L1 term and each centre's `1 - ssim`; windows and divisors do not change.
        adjusted: A second render, shaped as x and differentiable. The L1 term uses it, and SSIM x.
        adjust_luminance: SSIM's luminance factor uses `adjusted` too.

    Returns:
        The loss, as `ssim` returns its result; or a tuple, with terms or a map.

    Example:
        >>> render, target = torch.rand(3, 64, 64, requires_grad=True), torch.rand(3, 64, 64)
        >>> halofuse.l1_ssim_loss(render, target, padding="zeros").backward()
        >>> render.grad.shape
        torch.Size([3, 64, 64])
    """
    outputs = family(x).call(
        "l1_ssim_loss",
        x=x,
        y=y,
        ssim_weight=ssim_weight,
        return_terms=return_terms,
        return_map=return_map,
        pixel_weight=pixel_weight,
        adjusted=adjusted,
        adjust_luminance=adjust_luminance,
        data_range=data_range,
        padding=padding,
        window=window,
        sigma=sigma,
        k1=k1,
        k2=k2,
        mask=mask,
        mask_mode=mask_mode,
        reduction=reduction,
        channel_axis=channel_axis,
        spatial_dims=spatial_dims,
    )
    return _present(*outputs) if return_terms or return_map else outputs[0]


def l1_ssim_loss_and_grad(
    x: Image,
    y: Image,
    *,
    scale: float | Image = 1.0,
    ssim_weight: float = 0.2,
    return_terms: bool = False,
    return_map: bool = False,
    pixel_weight: Image | None = None,
    adjusted: Image | None = None,
    adjust_luminance: bool = False,
    data_range: float | Image | None = None,
    padding: Padding = "valid",
    window: int | Sequence[float] = 11,
    sigma: float | Sequence[float] | None = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    mask: Image | None = None,
    mask_mode: MaskMode = "hide",
    reduction: Reduction = "mean",
    channel_axis: int | None = None,
    spatial_dims: int = 2,
) -> tuple[Image, ...]:
    """`l1_ssim_loss` and its gradient, from one pass and with no autograd history.

    Go on with `x.backward(grad_x)`. The other arguments are those of `l1_ssim_loss`, but x must be
    floating point and the reduction "mean", and none of y, `pixel_weight`, `mask` and `data_range`
    may require a gradient.

    Args:
        scale: The gradients are those of `scale * loss`; the loss itself is not scaled. One that
            changes from step to step is best a scalar on the device.

    Returns:
        `(loss, grad_x)`, the gradient in the dtype and layout of `x`; then the gradient of any
        adjusted image, any terms, and any map.

    Example:
        >>> x, target = numpy.random.rand(2, 3, 64, 64)
        >>> loss, gradient = halofuse.l1_ssim_loss_and_grad(x, target)
        >>> bool(halofuse.l1_ssim_loss(x - 100 * gradient, target) < loss)
        True
    """
    operator = _torch.ssim.LOSS_AND_GRAD if is_tensor(x) else without_torch(LOSS_AND_GRAD, x)
    outputs = operator.call(
        "l1_ssim_loss_and_grad",
        x=x,
        y=y,
        scale=scale,
        ssim_weight=ssim_weight,
        return_terms=return_terms,
        return_map=return_map,
        pixel_weight=pixel_weight,
        adjusted=adjusted,
        adjust_luminance=adjust_luminance,
        data_range=data_range,
        padding=padding,
        window=window,
        sigma=sigma,
        k1=k1,
        k2=k2,
        mask=mask,
        mask_mode=mask_mode,
        reduction=reduction,
        channel_axis=channel_axis,
        spatial_dims=spatial_dims,
    )
    return _present(outputs[0], *outputs[SSIM.outputs :], *outputs[1 : SSIM.outputs])


def ssim3d(
    x: Image,
    y: Image,
    *,
    data_range: float | Image | None = None,
    padding: Padding = "valid",
    window: int | Sequence[float] = 11,
    sigma: float | Sequence[float] | None = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    mask: Image | None = None,
    mask_mode: MaskMode = "hide",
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
    if spatial_dims != 3:
        given = integer("ssim3d", "spatial_dims", spatial_dims)
        raise ValueError(f"ssim3d: spatial_dims must be 3; got {given}")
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
    data_range: float | Image | None = None,
    padding: Padding = "valid",
    window: int | Sequence[float] = 11,
    sigma: float | Sequence[float] | None = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    mask: Image | None = None,
    mask_mode: MaskMode = "hide",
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
        reduction=reduction,
        channel_axis=channel_axis,
        spatial_dims=spatial_dims,
        weights=MS_SSIM_WEIGHTS if weights is None else weights,
    )[0]
    return result
