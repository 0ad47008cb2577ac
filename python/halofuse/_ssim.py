"""SSIM and the L1 + SSIM loss."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from halofuse import _arguments
from halofuse._arguments import Padding
from halofuse._call import NumpyCall, call_for
from halofuse._ssim_options import Reduction, SsimKeywords, check_keywords, options_of
from halofuse._ssim_plan import Inputs, plan_for

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor
    from typing_extensions import Unpack

    Image = TypeVar("Image", Tensor, NDArray[Any])


def _evaluate(
    op: str,
    x: object,
    y: object,
    keywords: Mapping[str, object],
    ssim_weight: float | None = None,
    with_terms: bool = False,
) -> tuple[Any, ...]:
    call = call_for(op, "x", x)
    mask, data_range = keywords.get("mask"), keywords.get("data_range")
    inputs = Inputs(
        call.accept("x", x),
        call.accept("y", y),
        None if mask is None else call.accept("mask", mask),
        None,
    )
    inputs.data_range, data_range = call.split_scalar("data_range", data_range)
    options = options_of(op, inputs.x.ndim, data_range, keywords)
    plan = plan_for(op, call.spec(inputs.x), call.spec(inputs.y), ssim_weight, options)
    if isinstance(call, NumpyCall):
        return tuple(result[()] for result in plan.forward(call, inputs, with_terms))
    from halofuse._torch.ssim import run

    return run(call, plan, inputs, with_terms)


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
    keywords = {
        "data_range": data_range,
        "padding": padding,
        "window": window,
        "sigma": sigma,
        "k1": k1,
        "k2": k2,
        "mask": mask,
        "reduction": reduction,
        "channel_axis": channel_axis,
    }
    result: Image = _evaluate("ssim", x, y, keywords)[0]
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
    op = "l1_ssim_loss"
    check_keywords(op, ssim_options)
    weight = _arguments.number(op, "ssim_weight", ssim_weight)
    results: Any = _evaluate(op, x, y, ssim_options, weight, return_terms)
    loss: Image | tuple[Image, Image, Image] = results if return_terms else results[0]
    return loss
