"""SSIM, its forms for volumes and for several scales, and the L1 + SSIM loss."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from halofuse import _torch
from halofuse._api.ranges import split_range
from halofuse._base.arguments import Padding, is_tensor
from halofuse._plans import ssim as on_arrays
from halofuse._plans.ssim import MaskMode, Member, Reduction, SsimKeywords

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor
    from typing_extensions import Unpack

    Image = TypeVar("Image", Tensor, NDArray[Any])


_SSIM = Member("ssim")
_SSIM3D = Member("ssim3d", spatial_rank=3)
_MS_SSIM = Member("ms_ssim")
_LOSS = Member("l1_ssim_loss")


def _arrays(op: str, x: Any, y: Any, keywords: Any, extras: tuple[Any, Any]) -> tuple[Any, ...]:
    """Takes the mask out of the keywords, and the data range if the kernel must read that too."""
    span = None
    if (given := keywords.get("data_range")) is not None:
        span, keywords["data_range"] = split_range(op, given, x)
    return x, y, *extras, keywords.pop("mask", None), span


def evaluate(
    member: Member,
    x: Any,
    y: Any,
    keywords: Any,
    own: object = None,
    extras: tuple[Any, Any] = (None, None),
) -> Any:
    """The operator's outputs. `own` is the member's own arguments, if it has any, and `extras` the
    loss's pixel weight and adjusted image."""
    op, operator = member.name, _torch.ssim.SSIM if is_tensor(x) else on_arrays.SSIM
    return operator(_arrays(op, x, y, keywords, extras), (member, keywords, own), op)


def _present(outputs: Sequence[Any]) -> tuple[Any, ...]:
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
        x: (H, W), (C, H, W) or (N, C, H, W), with any strides: a floating-point, uint8, uint16,
            int16 or int32 tensor or NumPy array.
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
        float64 if either image is, and otherwise float32.
    """
    options = {
        "mask": mask,
        "mask_mode": mask_mode,
        "data_range": data_range,
        "padding": padding,
        "window": window,
        "sigma": sigma,
        "k1": k1,
        "k2": k2,
        "reduction": reduction,
        "channel_axis": channel_axis,
        "spatial_dims": spatial_dims,
    }
    result: Image = evaluate(_SSIM, x, y, options)[0]
    return result


@overload
def l1_ssim_loss(
    x: Image,
    y: Image,
    *,
    ssim_weight: float = 0.2,
    return_terms: Literal[False] = False,
    return_map: Literal[False] = False,
    pixel_weight: Image | None = None,
    adjusted: Image | None = None,
    adjust_luminance: bool = False,
    **ssim_options: Unpack[SsimKeywords],
) -> Image: ...


@overload
def l1_ssim_loss(
    x: Image,
    y: Image,
    *,
    ssim_weight: float = 0.2,
    return_terms: Literal[True],
    return_map: Literal[False] = False,
    pixel_weight: Image | None = None,
    adjusted: Image | None = None,
    adjust_luminance: bool = False,
    **ssim_options: Unpack[SsimKeywords],
) -> tuple[Image, Image, Image]: ...


@overload
def l1_ssim_loss(
    x: Image,
    y: Image,
    *,
    ssim_weight: float = 0.2,
    return_terms: bool = False,
    return_map: Literal[True],
    pixel_weight: Image | None = None,
    adjusted: Image | None = None,
    adjust_luminance: bool = False,
    **ssim_options: Unpack[SsimKeywords],
) -> tuple[Image, ...]: ...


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
    **ssim_options: Unpack[SsimKeywords],
) -> Image | tuple[Image, ...]:
    """`(1 - ssim_weight) * mean|x - y| / data_range + ssim_weight * (1 - ssim(x, y))`, in one pass.

    With `padding="zeros"` this is the objective of 3D Gaussian Splatting. The L1 mean covers every
    pixel, whatever the padding.

    Args:
        x: As for `ssim`.
        y: As for `ssim`.
        ssim_weight: From 0 to 1.
        return_terms: Return `(loss, l1, ssim)`, the last two detached, for logging.
        return_map: Also return `1 - ssim` of each window, detached and unweighted, after any terms.
        pixel_weight: Shaped as a mask, with any values, and differentiable. It multiplies each
            pixel's L1 term and each centre's `1 - ssim`; windows and divisors do not change.
        adjusted: A second render, shaped as x and differentiable. The L1 term uses it, and SSIM x.
        adjust_luminance: SSIM's luminance factor uses `adjusted` too.
        **ssim_options: The keyword arguments of `ssim`.
    """
    own = ssim_weight, return_terms, return_map, adjust_luminance
    outputs = evaluate(_LOSS, x, y, ssim_options, own, (pixel_weight, adjusted))
    return _present(outputs) if return_terms or return_map else outputs[0]


def l1_ssim_loss_and_grad(
    x: Image,
    y: Image,
    *,
    scale: float | Tensor = 1.0,
    ssim_weight: float = 0.2,
    return_terms: bool = False,
    return_map: bool = False,
    pixel_weight: Image | None = None,
    adjusted: Image | None = None,
    adjust_luminance: bool = False,
    **ssim_options: Unpack[SsimKeywords],
) -> tuple[Image, ...]:
    """`l1_ssim_loss` and its gradient, from one pass and with no autograd history.

    Go on with `x.backward(grad_x)`. The other arguments are those of `l1_ssim_loss`, but x must be
    floating point and the reduction "mean", and none of y, `pixel_weight`, `mask` and `data_range`
    may require a gradient.

    Args:
        scale: The gradients are those of `scale * loss`; the loss itself is not scaled. One that
            changes from step to step is best a scalar tensor on the device.

    Returns:
        `(loss, grad_x)`, the gradient in the dtype and layout of `x`; then the gradient of any
        adjusted image, any terms, and any map.
    """
    op: str = "l1_ssim_loss_and_grad"
    factor = None
    operator = _torch.ssim.LOSS_AND_GRAD if is_tensor(x) else on_arrays.LOSS_AND_GRAD
    if type(scale) is not float and is_tensor(x) and is_tensor(scale):
        factor, scale = _torch.ssim.scale_for(op, scale, x, y)
    arrays = (*_arrays(op, x, y, ssim_options, (pixel_weight, adjusted)), factor)
    own = ssim_weight, return_terms, return_map, adjust_luminance
    return _present(operator(arrays, (_LOSS, ssim_options, own, scale), op))


def ssim3d(x: Image, y: Image, **ssim_options: Unpack[SsimKeywords]) -> Image:
    """`ssim` for volumes, with a window that spans their depth too.

    Args:
        x: (D, H, W), (C, D, H, W) or (N, C, D, H, W).
        y: The same shape.
        **ssim_options: The keyword arguments of `ssim`. A mask is (D, H, W), or has the rank of x.
    """
    result: Image = evaluate(_SSIM3D, x, y, ssim_options)[0]
    return result


def ms_ssim(
    x: Image,
    y: Image,
    *,
    weights: Sequence[float] | None = None,
    **ssim_options: Unpack[SsimKeywords],
) -> Image:
    """Multi-scale SSIM (Wang, Simoncelli and Bovik, 2003), differentiable in both images.

    Each scale but the last gives its mean contrast and structure term, and the last its mean SSIM.
    These are clipped at 0, raised to their weights and multiplied for each channel; the channels
    are then averaged. Scales halve by 2×2 means, an odd side first repeating its last pixel.

    Args:
        x: As for `ssim`. With the defaults, each side must be at least 161.
        y: As for `ssim`.
        weights: One for each scale, finest first; (0.0448, 0.2856, 0.3001, 0.2363, 0.1333) if None.
        **ssim_options: The keyword arguments of `ssim`, except for `reduction="none"`.
    """
    result: Image = evaluate(_MS_SSIM, x, y, ssim_options, weights)[0]
    return result
