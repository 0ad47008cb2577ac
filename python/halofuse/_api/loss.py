"""The L1 + SSIM loss, from a renderer's output on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from halofuse import _torch
from halofuse._api.front_ends import Image, without_torch
from halofuse._api.ssim import Clamp, MaskMode, Reduction, family
from halofuse._base.arguments import Padding, is_tensor
from halofuse._base.operators import LOSS_AND_GRAD, SSIM, sources_of
from halofuse._base.windows import Sigma, Window

PixelLoss: TypeAlias = Literal["l1", "l2", "charbonnier"]


def _present(*outputs: Any) -> tuple[Any, ...]:
    return tuple([output for output in outputs if output is not None])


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
    alpha: Image | None = None,
    target_alpha: Image | None = None,
    background: float | Sequence[float] | Image | None = None,
    color_matrix: Sequence[Sequence[float]] | Image | None = None,
    color_offset: Sequence[float] | Image | None = None,
    pixel_loss: PixelLoss = "l1",
    pixel_eps: float = 1e-3,
    multiscale: bool | Sequence[float] = False,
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
) -> Any:
    """`(1 - ssim_weight) * mean|x - y| / data_range + ssim_weight * (1 - ssim(x, y))`, in one pass.

    With `padding="zeros"` this is the objective of 3D Gaussian Splatting. The L1 mean covers every
    pixel, whatever the padding. Arguments that are not listed here are those of `ssim`.

    The same pass can first composite the images, correct the colours of x, clamp it and mask it, in
    that order. Each array but `target_alpha` gets a gradient if it requires one. A background, an
    offset and a clamp's bounds are in the units of `data_range`.

    Args:
        ssim_weight: From 0 to 1.
        return_terms: Return `(loss, l1, ssim)`, the last two detached, for logging.
        return_map: Also return `1 - ssim` of each window, detached and unweighted, after any terms.
        pixel_weight: Shaped as a mask, with any values, and differentiable. It multiplies each
            pixel's L1 term and each centre's `1 - ssim`; windows and divisors do not change.
        adjusted: A second render, shaped as x and differentiable. The L1 term uses it, and SSIM x.
            Of the steps it takes only the mask.
        adjust_luminance: SSIM's luminance factor uses `adjusted` too.
        alpha: Shaped as a mask. x is premultiplied by it, and becomes
            `x + (1 - alpha) * background`. Integers are read as fractions of their maximum.
        target_alpha: Likewise, but y is not premultiplied, and becomes
            `y * target_alpha + (1 - target_alpha) * background`.
        background: For either alpha: a number, (C,), (N, C), or an image that broadcasts to x.
        color_matrix: (C, C) or (N, C, C), for up to 4 channels. Channel i of x becomes
            `sum(color_matrix[i, j] * x[j] for j in range(C)) + color_offset[i]`.
        color_offset: (C,) or (N, C). Either may come without the other.
        pixel_loss: Of `d = (x - y) / data_range`: "l1" is `|d|`, "l2" `d²`, and "charbonnier"
            `sqrt(d² + pixel_eps²)`. It takes the place of L1 throughout.
        pixel_eps: Positive.
        multiscale: True, or a weight for each scale: `1 - ssim` gives way to `nn.MSSSIMLoss`. There
            is then no map, `pixel_weight` or adjusted luminance.
        mask_mode: As for `ssim`. Under "select" the L1 term is the mean over the mask's pixels, or
            0 if there are none, and SSIM is that of "multiply".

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
        alpha=alpha,
        target_alpha=target_alpha,
        background=background,
        color_matrix=color_matrix,
        color_offset=color_offset,
        pixel_loss=pixel_loss,
        pixel_eps=pixel_eps,
        multiscale=multiscale,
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
    )
    return _present(*outputs) if return_terms or return_map else outputs[0]


def l1_ssim_loss_and_grad(
    x: Image,
    y: Image,
    *,
    wrt: str | Sequence[str] | None = None,
    scale: float | Image = 1.0,
    ssim_weight: float = 0.2,
    return_terms: bool = False,
    return_map: bool = False,
    pixel_weight: Image | None = None,
    adjusted: Image | None = None,
    adjust_luminance: bool = False,
    alpha: Image | None = None,
    target_alpha: Image | None = None,
    background: float | Sequence[float] | Image | None = None,
    color_matrix: Sequence[Sequence[float]] | Image | None = None,
    color_offset: Sequence[float] | Image | None = None,
    pixel_loss: PixelLoss = "l1",
    pixel_eps: float = 1e-3,
    multiscale: bool | Sequence[float] = False,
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
) -> tuple[Image, ...]:
    """`l1_ssim_loss` and its gradient, from one pass and with no autograd history.

    Go on with `x.backward(grad_x)`. The other arguments are those of `l1_ssim_loss`, but the
    reduction must be "mean", and only an array that `wrt` names may require a gradient.

    Args:
        wrt: The names of the floating-point arrays whose gradients follow the loss: any of "x",
            "y", "adjusted", "pixel_weight", "alpha", "background", "color_matrix" and
            "color_offset". By default x, and any adjusted image.
        scale: The gradients are those of `scale * loss`; the loss itself is not scaled. One that
            changes from step to step is best a scalar on the device.

    Returns:
        The loss; the gradients in the order of `wrt`, each in its array's shape and dtype; then any
        terms, and any map.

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
        wrt=wrt,
        scale=scale,
        ssim_weight=ssim_weight,
        return_terms=return_terms,
        return_map=return_map,
        pixel_weight=pixel_weight,
        adjusted=adjusted,
        adjust_luminance=adjust_luminance,
        alpha=alpha,
        target_alpha=target_alpha,
        background=background,
        color_matrix=color_matrix,
        color_offset=color_offset,
        pixel_loss=pixel_loss,
        pixel_eps=pixel_eps,
        multiscale=multiscale,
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
    )
    gradients = [outputs[SSIM.outputs + SSIM.places[name]] for name in sources_of(wrt, adjusted)]
    return _present(outputs[0], *gradients, *outputs[1 : SSIM.outputs])
