"""A drop-in for pytorch-msssim: valid padding, a data range of 255, images or volumes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from halofuse._arguments import type_name
from halofuse._ssim import evaluate
from halofuse._ssim_options import Member, with_defaults

# ruff: noqa: N801, N803 (the names are the original's)
__all__ = ["MS_SSIM", "SSIM", "ms_ssim", "ssim"]


def _taps_of(op: str, win: Tensor) -> list[float]:
    rows = win.detach().reshape(-1, win.shape[-1]).cpu().double()
    tolerance = max(1e-5, torch.finfo(win.dtype).eps)
    if not ((rows == rows[0]).all() and abs(rows[0].sum().item() - 1) <= tolerance):
        raise ValueError(f"{op}: win must sum to 1, and be the same for every channel")
    return rows[0].tolist()


def _evaluate(
    op: str,
    images: tuple[Tensor, Tensor],
    win: Tensor | None,
    K: Sequence[float],
    weights: Sequence[float] | None = None,
    **options: Any,
) -> Tensor:
    for name, image in zip("XY", images, strict=True):
        if not isinstance(image, Tensor):
            raise TypeError(f"{op}: {name} must be a tensor; got {type_name(image)}")
    x, y = images
    if x.shape != y.shape:
        raise ValueError(
            f"{op}: Y must have the shape of X, {tuple(x.shape)}; got {tuple(y.shape)}"
        )
    if 1 in x.shape[2:]:  # A volume of one slice is an image.
        x, y = (image.squeeze(tuple(range(2, image.ndim))) for image in images)
    if x.ndim not in (4, 5):
        shape = tuple(images[0].shape)
        raise ValueError(f"{op}: X must be (N, C, H, W) or (N, C, D, H, W); got {shape}")
    options["k1"], options["k2"] = K
    if win is not None:
        options["window"] = _taps_of(op, win)
    if isinstance(weights, Tensor):
        weights = weights.tolist()
    member = Member(op, x.ndim - 2, pads_odd_sides=True)
    result: Tensor = evaluate(member, x, y, with_defaults(op, options), weights)[0]
    return result


def ssim(
    X: Tensor,
    Y: Tensor,
    data_range: float = 255,
    size_average: bool = True,
    win_size: int = 11,
    win_sigma: float = 1.5,
    win: Tensor | None = None,
    K: Sequence[float] = (0.01, 0.03),
    nonnegative_ssim: bool = False,
) -> Tensor:
    """A scalar, or one value an image. `nonnegative_ssim` clips each channel's value at 0.

    A side shorter than the window is an error; the original leaves that axis unfiltered.
    """
    reduction = "channel" if nonnegative_ssim else "mean" if size_average else "image"
    options = {"data_range": data_range, "window": win_size, "sigma": win_sigma}
    result = _evaluate("ssim", (X, Y), win, K, None, reduction=reduction, **options)
    if not nonnegative_ssim:
        return result
    return result.relu().mean() if size_average else result.relu().mean(1)


def ms_ssim(
    X: Tensor,
    Y: Tensor,
    data_range: float = 255,
    size_average: bool = True,
    win_size: int = 11,
    win_sigma: float = 1.5,
    win: Tensor | None = None,
    weights: Sequence[float] | None = None,
    K: Sequence[float] = (0.01, 0.03),
) -> Tensor:
    """A scalar, or one value an image. Odd sides gain a black first pixel before each halving."""
    reduction = "mean" if size_average else "image"
    options = {"data_range": data_range, "window": win_size, "sigma": win_sigma}
    return _evaluate("ms_ssim", (X, Y), win, K, weights, reduction=reduction, **options)


class _Metric(torch.nn.Module):
    """The original needs `channel` and `spatial_dims` to shape its window; here the images do."""

    def __init__(
        self,
        data_range: float,
        size_average: bool,
        win_size: int,
        win_sigma: float,
        K: Sequence[float],
    ) -> None:
        super().__init__()
        self.data_range, self.size_average, self.K = data_range, size_average, K
        self.win_size, self.win_sigma = win_size, win_sigma

    def _arguments(self) -> tuple[float, bool, int, float]:
        return self.data_range, self.size_average, self.win_size, self.win_sigma


class SSIM(_Metric):
    def __init__(
        self,
        data_range: float = 255,
        size_average: bool = True,
        win_size: int = 11,
        win_sigma: float = 1.5,
        channel: int = 3,
        spatial_dims: int = 2,
        K: Sequence[float] = (0.01, 0.03),
        nonnegative_ssim: bool = False,
    ) -> None:
        super().__init__(data_range, size_average, win_size, win_sigma, K)
        self.nonnegative_ssim = nonnegative_ssim

    def forward(self, X: Tensor, Y: Tensor) -> Tensor:
        return ssim(X, Y, *self._arguments(), K=self.K, nonnegative_ssim=self.nonnegative_ssim)


class MS_SSIM(_Metric):
    def __init__(
        self,
        data_range: float = 255,
        size_average: bool = True,
        win_size: int = 11,
        win_sigma: float = 1.5,
        channel: int = 3,
        spatial_dims: int = 2,
        weights: Sequence[float] | None = None,
        K: Sequence[float] = (0.01, 0.03),
    ) -> None:
        super().__init__(data_range, size_average, win_size, win_sigma, K)
        self.weights = weights

    def forward(self, X: Tensor, Y: Tensor) -> Tensor:
        return ms_ssim(X, Y, *self._arguments(), weights=self.weights, K=self.K)
