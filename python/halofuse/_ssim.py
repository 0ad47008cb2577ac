"""SSIM, its forms for volumes and for several scales, and the L1 + SSIM loss."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from halofuse import _torch
from halofuse._arguments import Padding
from halofuse._call import NumpyCall, call_for
from halofuse._ssim_options import Member, Reduction, SsimKeywords, options_of, with_defaults
from halofuse._ssim_plan import plan_for

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor
    from typing_extensions import Unpack

    Image = TypeVar("Image", Tensor, NDArray[Any])


_SSIM = Member("ssim")
_SSIM3D = Member("ssim3d", spatial_rank=3)
_MS_SSIM = Member("ms_ssim")
_LOSS = Member("l1_ssim_loss")


def evaluate(
    member: Member,
    x: Any,
    y: Any,
    keywords: tuple[object, ...],
    own: object = None,
    with_terms: bool = False,
) -> Any:
    """`keywords` is what `with_defaults` returns, and `own` the member's own argument, if it has
    one. The result comes first in a tuple, before any terms."""
    call: Any = call_for(member.name, "x", x)
    mask = keywords[0]
    range_on_device, data_range = call.split_scalar("data_range", keywords[1])
    x, y = call.accept("x", x), call.accept("y", y)
    inputs = (x, y, None if mask is None else call.accept("mask", mask), range_on_device)
    options = options_of(member, x.ndim, with_terms, (own, data_range, *keywords[2:]), call.direct)
    if type(call) is NumpyCall:
        results = plan_for(call.spec(x), call.spec(y), options).forward(call, inputs)
        return tuple(result[()] for result in results)
    return _torch.ssim.SSIM.apply(call, inputs, options)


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
    options = (mask, data_range, padding, window, sigma, k1, k2, reduction, channel_axis)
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
    options = with_defaults("l1_ssim_loss", ssim_options)
    results = evaluate(_LOSS, x, y, options, ssim_weight, return_terms)
    loss: Image | tuple[Image, Image, Image] = results if return_terms else results[0]
    return loss


def ssim3d(x: Image, y: Image, **ssim_options: Unpack[SsimKeywords]) -> Image:
    """`ssim` for volumes, with a window that spans their depth too.

    Args:
        x: (D, H, W), (C, D, H, W) or (N, C, D, H, W).
        y: The same shape.
        **ssim_options: The keyword arguments of `ssim`. A mask is (D, H, W), or has the rank of x.
    """
    result: Image = evaluate(_SSIM3D, x, y, with_defaults("ssim3d", ssim_options))[0]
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
    result: Image = evaluate(_MS_SSIM, x, y, with_defaults("ms_ssim", ssim_options), weights)[0]
    return result
