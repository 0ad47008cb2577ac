"""Drop-ins for MONAI's local correlation loss, and its SSIM loss and metrics.

None of them needs MONAI. Where it can be imported, the metrics derive from its `RegressionMetric`.
"""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.modules.loss import _Loss

from halofuse._base.operators import MS_SSIM_WEIGHTS
from halofuse.compat import _correlation, _monai
from halofuse.compat._buffered import BufferedMetric as _Metric
from halofuse.compat._monai import compute_ms_ssim, compute_ssim_and_cs

if not TYPE_CHECKING:
    # MONAI 1.6 raises the second of these under the releases of torch that have no `jit.interface`.
    with contextlib.suppress(ImportError, AttributeError):
        _Metric = importlib.import_module("monai.metrics.regression").RegressionMetric

__all__ = [
    "LocalNormalizedCrossCorrelationLoss",
    "MultiScaleSSIMMetric",
    "SSIMLoss",
    "SSIMMetric",
    "compute_ms_ssim",
    "compute_ssim_and_cs",
]


def _triangle(size: int) -> list[float]:
    """Two boxes that each sum to 1, of the widest odd size for which the result fits."""
    box = (size - 1) // 4 * 2 + 1
    return [max(box - abs(k - size // 2), 0) / box**2 for k in range(size)]


_KERNELS = {
    "rectangular": lambda size: [1.0] * size,
    "triangular": _triangle,
    "gaussian": lambda size: _monai.gaussian(size, size / 3),
}


class LocalNormalizedCrossCorrelationLoss(_Loss):
    """Minus the squared correlation in each window, for 1 to 3 spatial axes, with zero padding.

    `smooth_nr` is added to the square of the window's sum of centred products, and `smooth_dr` is
    the least that either sum of centred squares counts for.
    """

    kernel: Tensor
    kernel_vol: Tensor

    def __init__(
        self,
        spatial_dims: int = 3,
        kernel_size: int = 3,
        kernel_type: str = "rectangular",
        reduction: str = "mean",
        smooth_nr: float = 0.0,
        smooth_dr: float = 1e-5,
    ) -> None:
        op = type(self).__name__
        super().__init__(reduction=_monai.option(op, "reduction", reduction, "mean", "sum", "none"))
        if spatial_dims not in (1, 2, 3):
            raise ValueError(f"{op}: spatial_dims must be 1, 2 or 3; got {spatial_dims!r}")
        self.ndim = spatial_dims
        self.kernel_size = _correlation.checked_size(op, "kernel_size", kernel_size, odd=True)
        self.smooth_nr, self.smooth_dr = float(smooth_nr), float(smooth_dr)
        taps = _KERNELS[_monai.option(op, "kernel_type", kernel_type, *_KERNELS)](self.kernel_size)
        self.register_buffer("kernel", torch.tensor(taps), persistent=False)
        self.register_buffer("kernel_vol", self.get_kernel_vol(), persistent=False)
        self._read = self.kernel, tuple(taps)  # See `_monai.taps_of`.

    def get_kernel_vol(self) -> Tensor:
        """The window's total weight."""
        return self.kernel.sum() ** self.ndim

    forward = _monai.correlation_loss


class SSIMMetric(_Metric):
    """Each image's SSIM, (N, 1), with valid padding and a size and a sigma for each axis."""

    def __init__(
        self,
        spatial_dims: int,
        data_range: float = 1.0,
        kernel_type: str = "gaussian",
        win_size: int | Sequence[int] = 11,
        kernel_sigma: float | Sequence[float] = 1.5,
        k1: float = 0.01,
        k2: float = 0.03,
        reduction: str = "mean",
        get_not_nans: bool = False,
    ) -> None:
        super().__init__(reduction=reduction, get_not_nans=get_not_nans)
        self.spatial_dims, self.data_range, self.k1, self.k2 = spatial_dims, data_range, k1, k2
        self.kernel_type = kernel_type
        self.kernel_size = _monai.for_each_axis(win_size, spatial_dims)
        self.kernel_sigma = _monai.for_each_axis(kernel_sigma, spatial_dims)

    _compute_metric = _monai.ssim_metric


class MultiScaleSSIMMetric(_Metric):
    """Each image's `compute_ms_ssim`."""

    def __init__(
        self,
        spatial_dims: int,
        data_range: float = 1.0,
        kernel_type: str = "gaussian",
        kernel_size: int | Sequence[int] = 11,
        kernel_sigma: float | Sequence[float] = 1.5,
        k1: float = 0.01,
        k2: float = 0.03,
        weights: Sequence[float] = MS_SSIM_WEIGHTS,
        reduction: str = "mean",
        get_not_nans: bool = False,
    ) -> None:
        super().__init__(reduction=reduction, get_not_nans=get_not_nans)
        self.spatial_dims, self.data_range, self.k1, self.k2 = spatial_dims, data_range, k1, k2
        self.kernel_type, self.weights = kernel_type, weights
        self.kernel_size = _monai.for_each_axis(kernel_size, spatial_dims)
        self.kernel_sigma = _monai.for_each_axis(kernel_sigma, spatial_dims)

    _compute_metric = _monai.ms_ssim_metric


class SSIMLoss(_Loss):
    """1 less the scores of its `ssim_metric`, which holds the options that count."""

    def __init__(
        self,
        spatial_dims: int,
        data_range: float = 1.0,
        kernel_type: str = "gaussian",
        win_size: int | Sequence[int] = 11,
        kernel_sigma: float | Sequence[float] = 1.5,
        k1: float = 0.01,
        k2: float = 0.03,
        reduction: str = "mean",
    ) -> None:
        op = type(self).__name__
        super().__init__(reduction=_monai.option(op, "reduction", reduction, "mean", "sum", "none"))
        metric = SSIMMetric(spatial_dims, data_range, kernel_type, win_size, kernel_sigma, k1, k2)
        self.ssim_metric = metric
        for name in ("spatial_dims", "kernel_type", "kernel_size", "kernel_sigma", "k1", "k2"):
            setattr(self, name, getattr(metric, name))

    @property
    def data_range(self) -> float:
        return self.ssim_metric.data_range

    @data_range.setter
    def data_range(self, value: float) -> None:
        self.ssim_metric.data_range = value

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        losses = 1 - self.ssim_metric._compute_metric(input, target)
        if self.reduction == "none":
            return losses
        return losses.sum() if self.reduction == "sum" else losses.mean()
