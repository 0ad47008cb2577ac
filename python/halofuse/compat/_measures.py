"""The functions of the torchmetrics drop-in, which its classes call too."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

import halofuse
from halofuse._base import arguments as _arguments
from halofuse._base import windows as _windows
from halofuse._base.operators import MS_SSIM_WEIGHTS
from halofuse.compat import _composed, _similarity
from halofuse.compat._similarity import wide

Reduction = Literal["elementwise_mean", "sum", "none"] | None


def _check_reduction(op: str, reduction: object) -> None:
    if reduction not in ("elementwise_mean", "sum", "none", None):
        raise ValueError(
            f"{op}: reduction must be 'elementwise_mean', 'sum', 'none' or None; got {reduction!r}"
        )


def _reduced(scores: Tensor, reduction: Reduction) -> Tensor:
    if reduction == "elementwise_mean":
        return scores.mean()
    return scores.sum() if reduction == "sum" else scores


def _as_floats(op: str, preds: Tensor, target: Tensor, data_range: Any) -> list[Tensor]:
    """An integer image keeps its values, as in torchmetrics."""
    kinds = {t.is_floating_point() for t in (preds, target)}
    if len(kinds) == 2 and not torch.compiler.is_dynamo_compiling():
        _composed.warn_of_unit_range(op, data_range)
    return [t if t.is_floating_point() else t.float() for t in (preds, target)]


def _images(op: str, preds: Tensor, target: Tensor, data_range: Any) -> list[Tensor]:
    if preds.ndim not in (4, 5) or target.shape != preds.shape:
        raise (RuntimeError if target.shape != preds.shape else ValueError)(
            f"{op}: preds and target must both be (N, C, H, W) or (N, C, D, H, W), with one "
            f"shape; got {tuple(preds.shape)} and {tuple(target.shape)}"
        )
    return _as_floats(op, preds, target, data_range)


def _for_each_axis(op: str, name: str, value: Any, rank: int) -> list[Any]:
    values = list(value) if isinstance(value, Sequence) else [value] * rank
    if len(values) != rank or not all(v > 0 for v in values):
        raise ValueError(f"{op}: {name} must be one positive value, or {rank} of them; got {value}")
    return [_arguments.fixed(v) for v in values]


def _in_range(x: Tensor, y: Tensor, data_range: Any) -> tuple[Tensor, Tensor, Any]:
    if isinstance(data_range, tuple):
        low, high = data_range
        return x.clamp(low, high), y.clamp(low, high), high - low
    if data_range is None:
        of_x, of_y = (wide(t.max()) - wide(t.min()) for t in (x, y))
        data_range = torch.where(of_y > of_x, of_y, of_x)
    return x, y, data_range


class _Window(NamedTuple):
    """For each axis: its taps, how far it is reflected, and its `kernel_size`."""

    taps: list[tuple[float, ...]]
    pads: list[int]
    sizes: list[int]


def _window_of(
    op: str, rank: int, is_gaussian: bool, sigma: object, kernel_size: object
) -> _Window:
    sizes = _for_each_axis(op, "kernel_size", kernel_size, rank)
    sigmas = _for_each_axis(op, "sigma", sigma, rank)
    if any(size % 2 != 1 for size in sizes):
        raise ValueError(f"{op}: kernel_size must be odd; got {kernel_size}")
    if is_gaussian:
        taps = [_windows.taps_of(_windows.natural_window(s), s) for s in sigmas]
    else:
        taps = [_windows.taps_of(size, None) for size in sizes]
    pads = [len(each) // 2 for each in taps]
    if rank == 3:  # torchmetrics pads a volume's last axis by kernel_size, even for a Gaussian.
        pads[2] = sizes[2] // 2
    return _Window(taps, pads, sizes)


def _keeps_size(window: _Window) -> bool:
    return window.pads == [len(taps) // 2 for taps in window.taps]


def _padded_term(
    images: tuple[Tensor, Tensor, Any], window: _Window, k1: float | None, k2: float, as_map: bool
) -> Tensor:
    """SSIM, or without `k1` its contrast and structure term, from x, y and their range."""
    x, y, span = images
    reduction: Literal["none", "image"] = "none" if as_map else "image"
    if _keeps_size(window):
        return _similarity.similarity(x, y, window.taps, "reflect", span, k1, k2, reduction)
    amounts = [pad for pad in reversed(window.pads) for _ in range(2)]
    x, y = (F.pad(t, amounts, mode="reflect") for t in (x, y))
    return _similarity.similarity(x, y, window.taps, "valid", span, k1, k2, reduction)


def _contrast(images: tuple[Tensor, Tensor, Any], window: _Window, k2: float) -> Tensor:
    """Each image's mean contrast and structure term, which leaves out the padded border."""
    x, y, span = images
    has_inside = all(side > 2 * pad for side, pad in zip(x.shape[2:], window.pads, strict=True))
    if _keeps_size(window) and has_inside:
        return _similarity.similarity(x, y, window.taps, "valid", span, None, k2, "image")
    whole = _padded_term(images, window, None, k2, as_map=True)
    inner = [slice(pad, side - pad) for pad, side in zip(window.pads, whole.shape[2:], strict=True)]
    return whole[(slice(None), slice(None), *inner)].flatten(1).mean(1)


def structural_similarity_index_measure(
    preds: Tensor,
    target: Tensor,
    gaussian_kernel: bool = True,
    sigma: float | Sequence[float] = 1.5,
    kernel_size: int | Sequence[int] = 11,
    reduction: Reduction = "elementwise_mean",
    data_range: float | tuple[float, float] | None = None,
    k1: float = 0.01,
    k2: float = 0.03,
    return_full_image: bool = False,
    return_contrast_sensitivity: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """SSIM of (N, C, H, W) or (N, C, D, H, W); then the map, or each image's contrast term.

    A Gaussian window takes its size from `sigma`, and a uniform one from `kernel_size`. The data
    range is by default the larger of the two batches' spans; a pair also clamps the images.
    """
    op = "structural_similarity_index_measure"
    x, y = _images(op, preds, target, data_range)
    _check_reduction(op, reduction)
    if return_full_image and return_contrast_sensitivity:
        raise ValueError(
            f"{op}: at most one of return_full_image and return_contrast_sensitivity may be set"
        )
    window = _window_of(op, x.ndim - 2, gaussian_kernel, sigma, kernel_size)
    images = _in_range(x, y, data_range)
    result = _padded_term(images, window, k1, k2, as_map=return_full_image)
    if return_full_image:
        return _reduced(result.flatten(1).mean(1), reduction), result
    if return_contrast_sensitivity:
        return _reduced(result, reduction), _contrast(images, window, k2)
    return _reduced(result, reduction)


def multiscale_structural_similarity_index_measure(
    preds: Tensor,
    target: Tensor,
    gaussian_kernel: bool = True,
    sigma: float | Sequence[float] = 1.5,
    kernel_size: int | Sequence[int] = 11,
    reduction: Reduction = "elementwise_mean",
    data_range: float | tuple[float, float] | None = None,
    k1: float = 0.01,
    k2: float = 0.03,
    betas: tuple[float, ...] = MS_SSIM_WEIGHTS,
    normalize: Literal["relu", "simple"] | None = "relu",
) -> Tensor:
    """MS-SSIM as torchmetrics has it, which is not `halofuse.ms_ssim`.

    Channels are averaged before the scales are multiplied, the last scale alone is padded, halving
    drops an odd side's last pixel, and a default range is measured again at each scale.
    """
    op = "multiscale_structural_similarity_index_measure"
    x, y = _images(op, preds, target, data_range)
    _check_reduction(op, reduction)
    if not (isinstance(betas, tuple) and betas and all(isinstance(b, float) for b in betas)):
        raise ValueError(f"{op}: betas must be a tuple of floats; got {betas!r}")
    if normalize and normalize not in ("relu", "simple"):
        raise ValueError(f"{op}: normalize must be 'relu', 'simple' or None; got {normalize!r}")
    window = _window_of(op, x.ndim - 2, gaussian_kernel, sigma, kernel_size)
    for side, size in zip(x.shape[-2:], window.sizes, strict=False):
        if side < (least := max(2 ** len(betas), size * max(len(betas) - 1, 1) ** 2)):
            raise ValueError(
                f"{op}: with {len(betas)} betas and a kernel_size of {size}, the height and the "
                f"width must be at least {least}; got {tuple(x.shape[-2:])}"
            )

    terms, pool = [], F.avg_pool2d if x.ndim == 4 else F.avg_pool3d
    for _ in betas[:-1]:
        terms.append(_contrast(_in_range(x, y, data_range), window, k2))
        x, y = pool(wide(x), 2), pool(wide(y), 2)
    terms.append(_padded_term(_in_range(x, y, data_range), window, k1, k2, as_map=False))
    if normalize:
        terms = [term.relu() if normalize == "relu" else (term + 1) / 2 for term in terms]
    powers = [term**beta for term, beta in zip(terms, betas, strict=True)]
    return _reduced(math.prod(powers[1:], start=powers[0]), reduction)


def squared_errors(x: Tensor, y: Tensor, dim: int | Sequence[int] | None) -> tuple[Tensor, int]:
    """Their sums over `dim`, or over everything; and how many terms each sum has."""
    given = [dim] if isinstance(dim, int) else list(dim or ())
    count = math.prod([y.shape[axis] for axis in given]) if given else y.numel()
    axes = sorted([axis + y.ndim if axis < 0 else axis for axis in given])
    is_fused = not axes or (y.ndim == 4 and axes in ([1, 2, 3], [2, 3]))
    if not (is_fused and x.shape == y.shape and y.ndim >= 2 and y.numel() > 0):
        return (wide(x) - wide(y)).square().sum(given or None), count
    if y.ndim > 4:
        x, y = x.flatten(0, -4), y.flatten(0, -4)
    reduction: Literal["image", "channel"] = "channel" if len(axes) == 2 else "image"
    last = -1 if len(axes) != 2 and y.ndim > 2 and y.shape[-1] <= 4 else -3  # It is quicker.
    ratios = halofuse.psnr(x, y, data_range=1.0, reduction=reduction, channel_axis=last)
    means = 10 ** (ratios / -10)
    return count * (means if axes else means.mean()), count


def peak_signal_noise_ratio(
    preds: Tensor,
    target: Tensor,
    data_range: float | tuple[float, float] | None = None,
    base: float = 10.0,
    reduction: Reduction = "elementwise_mean",
    dim: int | tuple[int, ...] | None = None,
) -> Tensor:
    """PSNR of the whole batch's mean squared error, or of its mean over each of `dim`.

    A pair as the range also clamps the images. Without one it is the span of `target`, as in the
    releases of torchmetrics that had a default.
    """
    op = "peak_signal_noise_ratio"
    _check_reduction(op, reduction)
    if dim is None and reduction != "elementwise_mean":
        warnings.warn(f"{op}: reduction={reduction!r} has no effect without dim", stacklevel=2)
    if dim is not None and data_range is None:
        raise ValueError(f"{op}: data_range must be given with dim; got None")
    x, y = _as_floats(op, preds, target, data_range)
    x, y, span = _in_range(
        x, y, wide(y.max()) - wide(y.min()) if data_range is None else data_range
    )
    errors, count = squared_errors(x, y, dim)
    if isinstance(span, Tensor):  # A range that is given is a constant, of any shape.
        span = span if data_range is None else wide(span).detach().reshape(())
    else:
        span = errors.new_full((), float(span))
    return _reduced((2 * span.log() - (errors / count).log()) * (10 / math.log(base)), reduction)
