"""Drop-ins for torchmetrics' SSIM: reflect padding, and the mean of the whole map.

Only the class, which joins torchmetrics' own machinery, needs torchmetrics to be installed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

import halofuse
from halofuse import _arguments, _windows
from halofuse._torch import private
from halofuse.compat import _composed

if TYPE_CHECKING:
    from halofuse.compat._metric import StructuralSimilarityIndexMeasure

__all__ = ["StructuralSimilarityIndexMeasure", "structural_similarity_index_measure"]

_OP = "structural_similarity_index_measure"
# With this k1 the luminance term rounds to 1, which leaves the contrast and structure term.
_NO_LUMINANCE = 1e8


def __getattr__(name: str) -> Any:
    if name != "StructuralSimilarityIndexMeasure":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from halofuse.compat._metric import StructuralSimilarityIndexMeasure

    return StructuralSimilarityIndexMeasure


def _for_each_axis(name: str, value: Any, rank: int) -> list[Any]:
    values = list(value) if isinstance(value, Sequence) else [value] * rank
    if len(values) != rank or not all(v > 0 for v in values):
        raise ValueError(
            f"{_OP}: {name} must be one positive value, or {rank} of them; got {value}"
        )
    return [_arguments.fixed(v) for v in values]


def _windows_of(
    rank: int, gaussian_kernel: bool, sigma: object, kernel_size: object
) -> tuple[list[tuple[float, ...]], list[int]]:
    """The taps of each axis, and how far it is padded."""
    sizes = _for_each_axis("kernel_size", kernel_size, rank)
    sigmas = _for_each_axis("sigma", sigma, rank)
    if any(size % 2 != 1 for size in sizes):
        raise ValueError(f"{_OP}: kernel_size must be odd; got {kernel_size}")
    if gaussian_kernel:
        windows = [_windows.taps_of(_windows.natural_window(s), s) for s in sigmas]
    else:
        windows = [_windows.taps_of(size, None) for size in sizes]
    pads = [len(taps) // 2 for taps in windows]
    if rank == 3:  # torchmetrics pads a volume's last axis by kernel_size, even for a Gaussian.
        pads[2] = sizes[2] // 2
    return windows, pads


def _may_be_differentiated(tensor: Tensor) -> bool:
    """`requires_grad` does not tell under `vmap`, in forward mode, or for a graph's later calls."""
    return tensor.requires_grad or torch.compiler.is_dynamo_compiling() or private.is_observed()


def _in_range(x: Tensor, y: Tensor, data_range: Any) -> tuple[Tensor, Tensor, Any]:
    if isinstance(data_range, tuple):
        low, high = data_range
        return x.clamp(low, high), y.clamp(low, high), high - low
    if data_range is None:
        of_x, of_y = (_wide(t.max()) - _wide(t.min()) for t in (x, y))
        data_range = torch.where(of_y > of_x, of_y, of_x)
    if isinstance(data_range, Tensor) and _may_be_differentiated(data_range):
        # The operators take a range as a constant. Dividing by it is the same, and has a gradient.
        return _wide(x) / data_range, _wide(y) / data_range, 1.0
    return x, y, data_range


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def structural_similarity_index_measure(
    preds: Tensor,
    target: Tensor,
    gaussian_kernel: bool = True,
    sigma: float | Sequence[float] = 1.5,
    kernel_size: int | Sequence[int] = 11,
    reduction: Literal["elementwise_mean", "sum", "none"] | None = "elementwise_mean",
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
    if preds.ndim not in (4, 5) or target.shape != preds.shape:
        raise (RuntimeError if target.shape != preds.shape else ValueError)(
            f"{_OP}: preds and target must both be (N, C, H, W) or (N, C, D, H, W), with one "
            f"shape; got {tuple(preds.shape)} and {tuple(target.shape)}"
        )
    if reduction not in ("elementwise_mean", "sum", "none", None):
        raise ValueError(
            f"{_OP}: reduction must be 'elementwise_mean', 'sum', 'none' or None; got {reduction!r}"
        )
    if return_full_image and return_contrast_sensitivity:
        raise ValueError(
            f"{_OP}: at most one of return_full_image and return_contrast_sensitivity may be set"
        )
    rank = preds.ndim - 2
    windows, pads = _windows_of(rank, gaussian_kernel, sigma, kernel_size)
    # An integer image keeps its values here, where the operators would rescale it.
    x, y = (t if t.is_floating_point() else t.float() for t in (preds, target))
    x, y, span = _in_range(x, y, data_range)
    padding: Literal["reflect", "valid"] = "reflect"
    if pads != [len(taps) // 2 for taps in windows]:
        amounts = [pad for pad in reversed(pads) for _ in range(2)]
        x, y = (torch.nn.functional.pad(t, amounts, mode="reflect") for t in (x, y))
        padding = "valid"

    def evaluate(k1: float, as_map: bool) -> Any:
        if _composed.is_fused(windows) and min(k1, k2) > 0:
            options = {"data_range": span, "padding": padding, "window": windows[0], "k1": k1}
            return _composed.fused(
                x, y, rank, k2=k2, reduction="none" if as_map else "image", **options
            )
        mu1, mu2, xx, xy, mu2_sq, sigma2_sq = _composed.moments_of(
            _wide(x) / span, _wide(y) / span, windows, padding
        )
        whole = halofuse.ssim_from_moments(mu1, mu2, xx, xy, mu2_sq, sigma2_sq, k1**2, k2**2)
        return whole if as_map else whole.flatten(1).mean(1)

    extra = None
    if return_full_image:
        extra = evaluate(k1, as_map=True)
    elif return_contrast_sensitivity:
        contrast = evaluate(_NO_LUMINANCE, as_map=True)
        inner = (slice(pad, side - pad) for pad, side in zip(pads, contrast.shape[2:], strict=True))
        extra = contrast[(..., *inner)].flatten(1).mean(1)
    result: Tensor = (
        extra.flatten(1).mean(1)
        if extra is not None and return_full_image
        else evaluate(k1, as_map=False)
    )
    if reduction in ("elementwise_mean", "sum"):
        result = result.sum() if reduction == "sum" else result.mean()
    return result if extra is None else (result, extra)
