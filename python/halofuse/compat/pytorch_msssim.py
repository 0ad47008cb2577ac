"""A drop-in for pytorch-msssim: valid padding, a data range of 255, images or volumes."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from halofuse._api.ssim import family
from halofuse._base import arguments as _arguments
from halofuse._base import windows as _windows
from halofuse._base.operators import MS_SSIM_WEIGHTS
from halofuse.compat import _similarity

# ruff: noqa: N801, N803 (the names are the original's)
__all__ = ["MS_SSIM", "SSIM", "ms_ssim", "ssim"]

_MOST_FUSED_SCALES = 16
_INTEGERS = (torch.uint8, torch.uint16)


def _fspecial_gauss_1d(size: int, sigma: float) -> Tensor:
    """A normalised Gaussian around the tap `size // 2`, as (1, 1, size)."""
    taps = torch.tensor(_windows.taps_of(size, sigma)[:size], dtype=torch.float64)
    return (taps / taps.sum()).float().view(1, 1, size)


def _taps_of(win: Tensor, x: Tensor) -> Any:
    """A tuple, if the channels share constant taps; otherwise a tensor, (C, taps)."""
    rows = win.reshape(-1, win.shape[-1])
    if _similarity.may_be_differentiated(rows) or not (rows == rows[0]).all():
        return _similarity.wide(rows).to(x.device).expand(x.shape[1], -1)
    taps = rows[0].tolist()
    # A window that was normalised before it was rounded to half precision is meant to sum to 1.
    is_rounded = win.is_floating_point() and abs(sum(taps) - 1) <= torch.finfo(win.dtype).eps
    return tuple(tap / sum(taps) if is_rounded else tap for tap in taps)


def _fitted(taps: Any, *images: Tensor) -> tuple[list[Any], list[Tensor]]:
    """A window for each axis, and the images for them. Too short an axis is not filtered."""
    sides, size = images[0].shape[2:], taps.shape[-1] if isinstance(taps, Tensor) else len(taps)
    if min(sides) < size and not torch.compiler.is_dynamo_compiling():
        warnings.warn(
            f"pytorch_msssim: of the sides {tuple(sides)}, those shorter than the window's {size} "
            f"are left unfiltered; a smaller win_size would filter them",
            stacklevel=2,
        )
    return _similarity.made_odd([taps if side >= size else (1.0,) for side in sides], *images)


def gaussian_filter(input: Tensor, win: Tensor) -> Tensor:
    """Filter each spatial axis of (N, C, ...) with `win`, with no padding."""
    windows, (image,) = _fitted(_taps_of(win, input), input)
    return _similarity.filtered(image, windows, "valid")


def _as_floats(x: Tensor, y: Tensor, data_range: Any) -> list[Tensor]:
    """As the operators read them: an integer image beside one of another dtype spans the range."""
    maxima = [torch.iinfo(image.dtype).max for image in (x, y) if image.dtype in _INTEGERS]
    is_scaled = maxima and x.dtype is not y.dtype
    if is_scaled:
        spans = data_range.flatten().tolist() if isinstance(data_range, Tensor) else [data_range]
        if unknown := [span for span in spans if span not in (1, *maxima)]:
            raise ValueError(
                f"ssim: data_range must be 1 or {maxima[0]} for {x.dtype} beside {y.dtype}, or "
                f"else the integer image's units are unknown; got {unknown[0]}. Convert it to "
                f"floating point, in the units of data_range"
            )
    return [
        image.float() / torch.iinfo(image.dtype).max * data_range
        if is_scaled and image.dtype in _INTEGERS
        else _similarity.wide(image)
        for image in (x, y)
    ]


def _term(x: Tensor, y: Tensor, taps: Any, data_range: Any, k1: Any, k2: Any) -> Tensor:
    windows, (x, y) = _fitted(taps, x, y)
    return _similarity.similarity(x, y, windows, "valid", data_range, k1, k2, "channel")


def _ssim(
    X: Tensor,
    Y: Tensor,
    data_range: float,
    win: Tensor,
    size_average: bool = True,
    K: Sequence[float] = (0.01, 0.03),
) -> tuple[Tensor, Tensor]:
    """Each channel's SSIM, and its contrast and structure term: both (N, C), and never averaged."""
    (x, y), taps = _as_floats(X, Y, data_range), _taps_of(win, X)
    return _term(x, y, taps, data_range, *K), _term(x, y, taps, data_range, None, K[1])


def _halved(image: Tensor) -> Tensor:
    starts = [pad for side in reversed(image.shape[2:]) for pad in (side % 2, 0)]
    return (F.avg_pool2d if image.ndim == 4 else F.avg_pool3d)(F.pad(image, starts), 2)


def _scale_by_scale(
    x: Tensor, y: Tensor, taps: Any, data_range: Any, K: Sequence[float], weights: Sequence[float]
) -> Tensor:
    product: Any = 1
    for weight in weights[:-1]:
        product = product * _term(x, y, taps, data_range, None, K[1]).relu() ** weight
        x, y = _halved(x), _halved(y)
    last: Tensor = _term(x, y, taps, data_range, *K).relu() ** weights[-1]
    return last.mul(product)


def _images(op: str, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    for name, image in (("X", x), ("Y", y)):
        if not isinstance(image, Tensor):
            raise TypeError(f"{op}: {name} must be a tensor; got {_arguments.type_name(image)}")
    if y.shape != (shape := x.shape):
        raise ValueError(f"{op}: Y must have the shape of X, {tuple(shape)}; got {tuple(y.shape)}")
    if 1 in shape[2:]:  # A volume of one slice is an image.
        x, y = (image.squeeze(tuple(range(2, image.ndim))) for image in (x, y))
    if x.ndim not in (4, 5):
        raise ValueError(f"{op}: X must be (N, C, H, W) or (N, C, D, H, W); got {tuple(shape)}")
    return x, y


def _evaluate(
    images: tuple[Tensor, Tensor],
    data_range: Any,
    window: tuple[int, float, Tensor | None],
    K: Sequence[float],
    weights: Sequence[float] | None,
    reduction: str,
) -> Tensor:
    """MS-SSIM if there are weights, and otherwise SSIM."""
    op = "ssim" if weights is None else "ms_ssim"
    (x, y), (size, sigma, win) = _images(op, *images), window
    size = _arguments.integer(op, "win_size", size) if win is None else win.shape[-1]
    if size < 1 or size % 2 == 0:
        raise ValueError(f"{op}: the window's size must be odd and positive; got {size}")
    halvings = 0 if weights is None else len(weights) - 1
    fits = all(side > (size - 1) << halvings for side in x.shape[2:])
    if weights is not None and not fits and min(x.shape[-2:]) <= (size - 1) << min(halvings, 4):
        raise ValueError(
            f"{op}: with {len(weights)} weights and a window of {size}, the height and the width "
            f"must exceed {(size - 1) << min(halvings, 4)}; got {tuple(x.shape[-2:])}"
        )

    if data_range is None:
        is_integer = x.dtype is y.dtype and x.dtype in _INTEGERS
        data_range = torch.iinfo(x.dtype).max if is_integer else 1
    elif _similarity.divides_out(data_range, x.ndim - 2):
        x, y = _as_floats(x, y, data_range)
        x, y, data_range = _similarity.with_scalar_range(x, y, data_range)
    taps = None if win is None else _taps_of(win, x)
    if (
        fits
        and 3 <= size <= 63
        and (taps is None or _similarity.is_normalised(taps))
        and _similarity.constants_fit(data_range, K[0], K[1], x.ndim - 2)
        and (weights is None or (halvings < _MOST_FUSED_SCALES and min(weights) >= 0))
        and all(t.is_floating_point() or t.dtype in _INTEGERS for t in (x, y))
    ):
        options = {"window": taps or size, "sigma": sigma, "k1": K[0], "k2": K[1]}
        keywords = {"data_range": data_range, "reduction": reduction, "channel_axis": 1, **options}
        scales = {"weights": weights, "pads_odd_sides": True}
        result: Tensor = family(x).call(
            op, x=x, y=y, spatial_dims=x.ndim - 2, **keywords, **scales
        )[0]
        return result

    x, y = _as_floats(x, y, data_range)
    taps = _windows.taps_of(size, sigma) if taps is None else taps
    if weights is None:
        result = _term(x, y, taps, data_range, *K)
    else:
        result = _scale_by_scale(x, y, taps, data_range, K, weights)
    return result if reduction == "channel" else result.mean(1 if reduction == "image" else None)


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
    """A scalar, or one value an image. `nonnegative_ssim` clips each channel's value at 0."""
    reduction = "channel" if nonnegative_ssim else "mean" if size_average else "image"
    result = _evaluate((X, Y), data_range, (win_size, win_sigma, win), K, None, reduction)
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
    given = weights.tolist() if isinstance(weights, Tensor) else weights
    listed = (
        MS_SSIM_WEIGHTS if given is None else _arguments.numbers_of("ms_ssim", "weights", given)
    )
    if not listed:
        raise ValueError("ms_ssim: weights must have at least one element; got none")
    return _evaluate((X, Y), data_range, (win_size, win_sigma, win), K, listed, reduction)


class _Metric(torch.nn.Module):
    """Until `win` is read or set, the size and sigma stand for it, and any channels will do."""

    # For modules that were pickled without them, by the original too.
    win_sigma: float = 1.5
    _win_axes: tuple[int, ...] = (3, 1, 1)

    def __init__(
        self,
        data_range: float,
        size_average: bool,
        window: tuple[int, float, int, int],
        K: Sequence[float],
    ) -> None:
        super().__init__()
        self.data_range, self.size_average, self.K = data_range, size_average, K
        self.win_size, self.win_sigma, channels, spatial_dims = window
        self._win_axes = (channels, *[1] * spatial_dims)

    @functools.cached_property
    def win(self) -> Tensor:
        return _fspecial_gauss_1d(self.win_size, self.win_sigma).repeat(*self._win_axes, 1)

    def _arguments(self) -> tuple[float, bool, int, float, Tensor | None]:
        win = self.win if "win" in self.__dict__ else None
        return self.data_range, self.size_average, self.win_size, self.win_sigma, win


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
        super().__init__(data_range, size_average, (win_size, win_sigma, channel, spatial_dims), K)
        self.nonnegative_ssim = nonnegative_ssim

    def forward(self, X: Tensor, Y: Tensor) -> Tensor:
        try:
            return ssim(X, Y, *self._arguments(), K=self.K, nonnegative_ssim=self.nonnegative_ssim)
        except (TypeError, ValueError) as error:
            _arguments.rename_error(error, type(self).__name__)
            raise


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
        super().__init__(data_range, size_average, (win_size, win_sigma, channel, spatial_dims), K)
        self.weights = weights

    def forward(self, X: Tensor, Y: Tensor) -> Tensor:
        try:
            return ms_ssim(X, Y, *self._arguments(), weights=self.weights, K=self.K)
        except (TypeError, ValueError) as error:
            _arguments.rename_error(error, type(self).__name__)
            raise
