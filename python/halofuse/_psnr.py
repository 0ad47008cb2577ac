"""The peak signal-to-noise ratio."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from halofuse import _arguments, _core, _torch
from halofuse._call import Array, Call, NumpyCall, Spec, call_for
from halofuse._ssim_options import REDUCTIONS

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    Image = TypeVar("Image", Tensor, NDArray[Any])


class Plan:
    """The options are the data range, the reduction, and whether channels are last."""

    def __init__(self, x: Spec, y: Spec, options: tuple[float | None, int, bool]) -> None:
        self.native = _core.PsnrPlan.psnr(x, y, options)
        self.result, self.errors = self.native.result(), self.native.errors()

    def forward(self, call: Call[Array], inputs: Sequence[Array | None]) -> tuple[Array, Array]:
        """From x, y, the mask and the data range: the result, and the sums of squared errors."""
        result, errors = call.empty(self.result), call.empty(self.errors)
        call.run(self.native.run, call.views(*inputs, result, errors))
        return result, errors


plan_for = functools.lru_cache(maxsize=256)(Plan)


def _run(call: Any, inputs: tuple[Any, ...], options: tuple[float | None, int, bool]) -> Any:
    if type(call) is NumpyCall:
        plan = plan_for(call.spec(inputs[0]), call.spec(inputs[1]), options)
        return plan.forward(call, inputs)[0][()]
    return _torch.psnr.PSNR.apply(call, inputs, options)[0]


def psnr(
    x: Image,
    y: Image,
    *,
    data_range: float | Tensor | None = None,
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
        mask: As for `ssim`; it weights the squared errors.
        reduction: "image" gives each image's ratio, (N,), and "mean" the mean of those; "channel"
            gives each channel's, (N, C).
        channel_axis: -1 for (H, W, C) and (N, H, W, C).

    Returns:
        float64 if either image is, and otherwise float32.
    """
    op = "psnr"
    call = call_for(op, "x", x)
    x, y = call.accept("x", x), call.accept("y", y)
    range_tensor, peak = call.split_scalar("data_range", data_range)
    inputs = (x, y, None if mask is None else call.accept("mask", mask), range_tensor)
    options = (
        None if peak is None else _arguments.number(op, "data_range", peak),
        _arguments.choice(op, "reduction", reduction, REDUCTIONS),
        _arguments.channels_last(op, channel_axis, x.ndim, 2),
    )
    ratio: Image = _run(call, inputs, options)
    return ratio
