"""What the MONAI drop-ins compute. The methods here fit MONAI's own classes too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from halofuse._base import arguments as _arguments
from halofuse._base.operators import MS_SSIM_WEIGHTS
from halofuse.compat import _correlation, _similarity

Windows = list[tuple[float, ...]]


def option(op: str, name: str, value: Any, *choices: str) -> str:
    """From a string, or a member of one of MONAI's enumerations."""
    if (text := getattr(value, "value", value)) not in choices:
        raise ValueError(
            f"{op}: {name} must be one of {', '.join(map(repr, choices))}; got {value!r}"
        )
    return str(text)


def for_each_axis(value: Any, rank: int) -> Any:
    if isinstance(value, Sequence):
        return value
    return tuple(value.tolist()) if _arguments.is_sequence(value) else (value,) * rank


def gaussian(size: int, sigma: float) -> list[float]:
    """About the window's middle, which for an even size is between two taps."""
    return [math.exp(-0.5 * ((k - (size - 1) / 2) / sigma) ** 2) for k in range(size)]


def _plain(image: Tensor) -> Tensor:
    """A MetaTensor would take the slower way, through the dispatcher."""
    unwrapped: Tensor = image.as_tensor() if hasattr(image, "as_tensor") else image
    return unwrapped


def taps_of(loss: Any) -> tuple[float, ...]:
    """Reading its `kernel` may wait for a GPU, so that is done once for each tensor."""
    kernel, taps = getattr(loss, "_read", (None, ()))
    if not (taps and torch.compiler.is_compiling()) and kernel is not loss.kernel:
        taps = _arguments.numbers_of(type(loss).__name__, "kernel", loss.kernel.cpu())
        loss._read = loss.kernel, taps
    return taps


def correlation_loss(self: Any, pred: Tensor, target: Tensor) -> Tensor:
    op, taps = "LocalNormalizedCrossCorrelationLoss", taps_of(self)
    _correlation.check_pair(op, self.ndim, pred=pred, target=target)
    _correlation.checked_size(op, "kernel_size", len(taps), odd=True)
    reduction = option(op, "reduction", self.reduction, "mean", "sum", "none")
    scores = _correlation.scores(
        op,
        _plain(pred),
        _plain(target),
        [taps] * self.ndim,
        floor=_correlation.checked_constant(op, "smooth_dr", self.smooth_dr),
        numerator=_correlation.checked_constant(op, "smooth_nr", self.smooth_nr),
        reduction="none" if reduction == "none" else "mean",
    )
    return scores * -pred.numel() if reduction == "sum" else -scores


def _windows(op: str, rank: int, kernel_type: Any, sizes: Any, sigmas: Any) -> Windows:
    is_uniform = option(op, "kernel_type", kernel_type, "gaussian", "uniform") == "uniform"
    sizes = for_each_axis(sizes, rank)[:rank]
    sigmas = for_each_axis(math.inf if is_uniform else sigmas, rank)[:rank]
    if min(len(sizes), len(sigmas)) < rank or min(sizes) < 1 or 0 in sigmas:
        raise ValueError(
            f"{op}: the window must have a positive size and sigma for each of the {rank} spatial "
            f"axes; got {sizes} and {sigmas}"
        )
    windows = [gaussian(*map(_arguments.fixed, axis)) for axis in zip(sizes, sigmas, strict=True)]
    return [tuple([tap / sum(taps) for tap in taps]) for taps in windows]


def _images(op: str, rank: int, y_pred: Tensor, y: Tensor) -> list[Tensor]:
    """MONAI scores in float32. The kernels widen half precision themselves."""
    _correlation.check_pair(op, rank, y_pred=y_pred, y=y)
    halves = torch.float16, torch.bfloat16
    return [image if image.dtype in halves else image.float() for image in map(_plain, (y_pred, y))]


def _term(
    op: str,
    images: Sequence[Tensor],
    windows: Windows,
    constants: tuple[Any, float | None, float],
    reduction: Literal["image", "none"],
) -> Tensor:
    """SSIM, from the range, k1 and k2; or with no k1, its contrast and structure term."""
    sides, sizes = tuple(images[0].shape[2:]), tuple([len(taps) for taps in windows])
    if any(side < size for side, size in zip(sides, sizes, strict=True)):
        raise ValueError(f"{op}: the sides must be at least the window's, {sizes}; got {sides}")
    windows, (x, y) = _similarity.made_odd(windows, *images)
    return _similarity.similarity(x, y, windows, "valid", *constants, reduction)


def compute_ssim_and_cs(
    y_pred: Tensor,
    y: Tensor,
    spatial_dims: int,
    kernel_size: Sequence[int],
    kernel_sigma: Sequence[float],
    data_range: float = 1.0,
    kernel_type: str = "gaussian",
    k1: float = 0.01,
    k2: float = 0.03,
) -> tuple[Tensor, Tensor]:
    """The maps of SSIM, and of its contrast and structure term."""
    op = "compute_ssim_and_cs"
    images = _images(op, spatial_dims, y_pred, y)
    windows = _windows(op, spatial_dims, kernel_type, kernel_size, kernel_sigma)
    whole, contrast = (_term(op, images, windows, (data_range, k, k2), "none") for k in (k1, None))
    return whole, contrast


def compute_ms_ssim(
    y_pred: Tensor,
    y: Tensor,
    spatial_dims: int,
    data_range: float = 1.0,
    kernel_type: str = "gaussian",
    kernel_size: int | Sequence[int] = 11,
    kernel_sigma: float | Sequence[float] = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    weights: Sequence[float] = MS_SSIM_WEIGHTS,
) -> Tensor:
    """MS-SSIM as MONAI has it, (N, 1), which is not `halofuse.ms_ssim`.

    Channels are averaged before the scales are multiplied, and halving drops an odd side's last
    pixel.
    """
    op = "compute_ms_ssim"
    images = _images(op, spatial_dims, y_pred, y)
    windows = _windows(op, spatial_dims, kernel_type, kernel_size, kernel_sigma)
    least = tuple([len(taps) * max(len(weights) - 1, 1) ** 2 for taps in windows])
    if any(side < due for side, due in zip(y.shape[2:], least, strict=True)):
        raise ValueError(
            f"{op}: with {len(weights)} weights and a kernel_size of {kernel_size}, the sides must "
            f"be at least {least}; got {tuple(y.shape[2:])}"
        )
    product: Any = 1
    for weight in weights[:-1]:
        contrast = _term(op, images, windows, (data_range, None, k2), "image")
        product = product * contrast.relu() ** weight
        images = [getattr(F, f"avg_pool{spatial_dims}d")(image.float(), 2) for image in images]
    last: Tensor = _term(op, images, windows, (data_range, k1, k2), "image").relu() ** weights[-1]
    return last.mul(product)[:, None]


def ssim_metric(self: Any, y_pred: Tensor, y: Tensor) -> Tensor:
    op, rank = type(self).__name__, self.spatial_dims
    images = _images(op, rank, y_pred, y)
    windows = _windows(op, rank, self.kernel_type, self.kernel_size, self.kernel_sigma)
    return _term(op, images, windows, (self.data_range, self.k1, self.k2), "image")[:, None]


def ms_ssim_metric(self: Any, y_pred: Tensor, y: Tensor) -> Tensor:
    window = self.kernel_type, self.kernel_size, self.kernel_sigma
    with _arguments.errors_named(type(self).__name__):
        return compute_ms_ssim(
            y_pred, y, self.spatial_dims, self.data_range, *window, self.k1, self.k2, self.weights
        )
