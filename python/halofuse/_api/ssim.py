"""SSIM, its forms for volumes and for several scales, and the L1 + SSIM loss."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from halofuse import _torch
from halofuse._base.arguments import Padding, is_tensor
from halofuse._plans import ssim as on_arrays
from halofuse._plans.ssim import Member, Reduction, SsimKeywords

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor
    from typing_extensions import Unpack

    Image = TypeVar("Image", Tensor, NDArray[Any])


_SSIM = Member("ssim")
_SSIM3D = Member("ssim3d", spatial_rank=3)
_MS_SSIM = Member("ms_ssim")
_LOSS = Member("l1_ssim_loss")


def _tensor_range(op: str, x: Any, keywords: Any) -> Any:
    """Takes the data range out of the keywords, if the kernel must read it from a tensor."""
    span = None
    if is_tensor(given := keywords["data_range"]) and is_tensor(x):
        span, keywords["data_range"] = _torch.tensors.scalar(op, "data_range", given, x)
    return span


def evaluate(
    member: Member, x: Any, y: Any, keywords: Any, own: object = None, with_terms: bool = False
) -> Any:
    """The result and any terms, in a tuple. `own` is the member's own argument, if it has one."""
    op, operator = member.name, _torch.ssim.SSIM if is_tensor(x) else on_arrays.SSIM
    span = None if keywords.get("data_range") is None else _tensor_range(op, x, keywords)
    arrays = x, y, keywords.pop("mask", None), span
    return operator(arrays, (member, keywords, own, with_terms), op)


def ssim(
    x: Image,
    y: Image,
    *,
    data_range: float | Tensor | None = None,
    padding: Padding = "valid",
    window: int | Sequence[float] = 11,
    sigma: float | None = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    mask: Image | None = None,
    reduction: Reduction = "mean",
    channel_axis: int | None = None,
) -> Image:
    """The structural similarity index of two images, differentiable in both.

    Args:
        x: (H, W), (C, H, W) or (N, C, H, W), with any strides: a floating-point, uint8 or uint16
            tensor or NumPy array.
        y: The same shape. An integer image beside one of another dtype is read as
            `value / its maximum * data_range`.
        data_range: 255 for two uint8 images, 65535 for two uint16 images, and otherwise 1 unless
            given. It may be a scalar tensor, which gets no gradient.
        padding: "valid" counts only windows inside the image; "zeros" (or "same"), "reflect" and
            "replicate" give every pixel a window.
        window: An odd size from 3 to 63, or the taps themselves, which are scaled to sum to 1.
        sigma: The Gaussian's standard deviation, or None for a uniform window.
        k1: Stabilises the luminance term: C1 = (k1 * data_range)².
        k2: Stabilises the contrast and structure term likewise.
        mask: Bool, or weights in [0, 1]: (H, W), or with the images' rank and broadcastable to
            them. Hidden pixels, even NaN, change nothing.
        reduction: "mean" gives a scalar, "image" (N,), "channel" (N, C), and "none" the map.
        channel_axis: -1 for (H, W, C) and (N, H, W, C).

    Returns:
        float64 if either image is, and otherwise float32.
    """
    options = {
        "mask": mask,
        "data_range": data_range,
        "padding": padding,
        "window": window,
        "sigma": sigma,
        "k1": k1,
        "k2": k2,
        "reduction": reduction,
        "channel_axis": channel_axis,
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
    **ssim_options: Unpack[SsimKeywords],
) -> Image: ...


@overload
def l1_ssim_loss(
    x: Image,
    y: Image,
    *,
    ssim_weight: float = 0.2,
    return_terms: Literal[True],
    **ssim_options: Unpack[SsimKeywords],
) -> tuple[Image, Image, Image]: ...


def l1_ssim_loss(
    x: Image,
    y: Image,
    *,
    ssim_weight: float = 0.2,
    return_terms: bool = False,
    **ssim_options: Unpack[SsimKeywords],
) -> Image | tuple[Image, Image, Image]:
    """`(1 - ssim_weight) * mean|x - y| / data_range + ssim_weight * (1 - ssim(x, y))`, in one pass.

    With `padding="zeros"` this is the objective of 3D Gaussian Splatting. The L1 mean covers every
    pixel, whatever the padding.

    Args:
        x: As for `ssim`.
        y: As for `ssim`.
        ssim_weight: From 0 to 1.
        return_terms: Return `(loss, l1, ssim)`, the last two detached, for logging.
        **ssim_options: The keyword arguments of `ssim`.
    """
    results = evaluate(_LOSS, x, y, ssim_options, ssim_weight, return_terms)
    loss: Image | tuple[Image, Image, Image] = results if return_terms else results[0]
    return loss


def l1_ssim_loss_and_grad(
    x: Image,
    y: Image,
    *,
    scale: float | Tensor = 1.0,
    ssim_weight: float = 0.2,
    return_terms: bool = False,
    **ssim_options: Unpack[SsimKeywords],
) -> tuple[Image, ...]:
    """`l1_ssim_loss` and its gradient, from one pass and with no autograd history.

    Go on with `x.backward(grad_x)`.

    Args:
        x: As for `ssim`, and floating point.
        y: As for `ssim`.
        scale: `grad_x` is the gradient of `scale * loss`; the loss itself is not scaled. One that
            changes from step to step is best a scalar tensor on the device.
        ssim_weight: As for `l1_ssim_loss`.
        return_terms: Also return the L1 and SSIM terms, after the gradient.
        **ssim_options: The keyword arguments of `ssim`; the reduction must be "mean".

    Returns:
        `(loss, grad_x)`, the gradient in the dtype and layout of `x`.
    """
    op = "l1_ssim_loss_and_grad"
    factor = None
    operator = _torch.ssim.LOSS_AND_GRAD if is_tensor(x) else on_arrays.LOSS_AND_GRAD
    if type(scale) is not float and is_tensor(x) and is_tensor(scale):
        factor, scale = _torch.ssim.scale_for(op, scale, x, y)
    span = None if ssim_options.get("data_range") is None else _tensor_range(op, x, ssim_options)
    arrays = x, y, ssim_options.pop("mask", None), span, factor
    outputs = operator(arrays, (_LOSS, ssim_options, ssim_weight, return_terms, scale), op)
    return outputs if return_terms else outputs[:2]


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
