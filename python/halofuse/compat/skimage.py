"""Drop-ins for the SSIM and the PSNR of `skimage.metrics`, which need only NumPy.

CuPy's arrays stay on their GPU, as in cuCIM, because CuPy overrides NumPy's functions.
"""

# ruff: noqa: N803 - the arguments keep the original's names

from __future__ import annotations

import sys
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import halofuse
from halofuse._api.filter import filtered
from halofuse._base import arguments as _arguments
from halofuse._base import windows as _windows
from halofuse.compat import _composed

__all__ = ["peak_signal_noise_ratio", "structural_similarity"]

_OP = "structural_similarity"
_READ_IN_PLACE = {np.dtype(name) for name in ("uint8", "uint16", "float16", "float32", "float64")}


class _Formula(NamedTuple):
    """For arrays of (C, ...), with `rank` spatial axes."""

    rank: int
    taps: tuple[float, ...]
    data_range: float
    k1: float
    k2: float
    unbias: float  # what the variances and the covariance are multiplied by

    @property
    def is_fused(self) -> bool:
        return _composed.is_fused([self.taps] * self.rank) and _composed.constants_fit(
            self.data_range, self.k1, self.k2 / self.unbias**0.5
        )

    def fused(self, x: NDArray[Any], y: NDArray[Any], reduction: str) -> Any:
        """Scaling all three second moments is the same as dividing C2."""
        return _composed.fused(
            x,
            y,
            self.rank,
            data_range=self.data_range,
            window=self.taps,
            k1=self.k1,
            k2=self.k2 / self.unbias**0.5,
            reduction=reduction,
        )

    def padded(self, x: NDArray[Any]) -> NDArray[Any]:
        """SciPy's "reflect", which repeats the edge: b a | a b c."""
        radius = len(self.taps) // 2
        return np.pad(x, [(0, 0)] + [(radius, radius)] * self.rank, mode="symmetric")

    def filtered(self, x: NDArray[Any]) -> Any:
        return filtered(self.padded(x), [self.taps] * self.rank, "valid")

    def map_and_gradient(self, x: NDArray[Any], y: NDArray[Any], gradient: bool) -> tuple[Any, Any]:
        if self.is_fused and not gradient:
            return self.fused(self.padded(x), self.padded(y), "none"), None
        mean_x, mean_y, squares, product = map(self.filtered, (x, y, x * x + y * y, x * y))
        c1, c2 = (self.k1 * self.data_range) ** 2, (self.k2 * self.data_range) ** 2
        energy = mean_x**2 + mean_y**2
        spread = self.unbias * (squares - energy) + c2
        luminance = (2 * mean_x * mean_y + c1) / (energy + c1)
        contrast = (2 * self.unbias * (product - mean_x * mean_y) + c2) / spread
        if not gradient:
            return luminance * contrast, None
        # That of each channel's uncropped mean. As in scikit-image, the contrast term's share lacks
        # the factor `unbias`.
        weight = luminance / spread
        by_mean = contrast * (mean_x - luminance * mean_y) / (energy + c1)
        by_mean -= weight * (mean_x - contrast * mean_y)
        by_y = (
            self.filtered(weight) * x
            - self.filtered(weight * contrast) * y
            + self.filtered(by_mean)
        )
        return luminance * contrast, by_y * (2 / x[0].size)


def _range_of_dtypes(x: NDArray[Any], y: NDArray[Any]) -> float:
    if "f" in (x.dtype.kind, y.dtype.kind):
        raise ValueError(f"{_OP}: data_range must be given for floating-point images; got None")
    span = 1 if x.dtype.kind == "b" else np.iinfo(x.dtype).max - np.iinfo(x.dtype).min
    if x.dtype != y.dtype or x.dtype not in (np.uint8, np.bool_):
        message = f"{_OP}: data_range is taken as {span}, from im1's dtype, {x.dtype}"
        warnings.warn(message, stacklevel=3)
    return float(span)


def _as_array(image: object) -> Any:
    cupy = sys.modules.get("cupy")
    return image if cupy and isinstance(image, cupy.ndarray) else np.asarray(image)


def _pair(op: str, data_range: object, **images: object) -> list[NDArray[Any]]:
    (first, x), (second, y) = ((name, _as_array(image)) for name, image in images.items())
    if isinstance(x, np.ndarray) != isinstance(y, np.ndarray):
        kinds = " and ".join(map(_arguments.type_name, (x, y)))
        raise TypeError(f"{op}: {first} and {second} must be of one kind; got {kinds}")
    if y.shape != x.shape:
        raise ValueError(f"{op}: {second} must have the shape of {first}, {x.shape}; got {y.shape}")
    for name, image in ((first, x), (second, y)):
        if image.dtype.kind not in "buif":
            raise TypeError(f"{op}: {name} must hold real numbers; got {image.dtype}")
    if {x.dtype.kind, y.dtype.kind} == {"u", "f"}:
        _composed.warn_of_unit_range(op, data_range)
    return [x, y]


def _readable(
    x: NDArray[Any], y: NDArray[Any], real: type, data_range: float | None = None
) -> tuple[NDArray[Any], NDArray[Any]]:
    """An integer image keeps its values, which the operators do only beside one of its dtype, and
    with a range other than 1."""
    if (
        x.dtype == y.dtype
        and x.dtype in _READ_IN_PLACE
        and (x.dtype.kind == "f" or data_range != 1)
    ):
        return x, y
    return x.astype(real, copy=False), y.astype(real, copy=False)


def _not_negative(name: str, value: object) -> float:
    number = _arguments.number(_OP, name, value)
    if not number >= 0:
        raise ValueError(f"{_OP}: {name} must not be negative; got {number}")
    return number


def structural_similarity(
    im1: NDArray[Any],
    im2: NDArray[Any],
    *,
    win_size: int | None = None,
    gradient: bool = False,
    data_range: float | None = None,
    channel_axis: int | None = None,
    gaussian_weights: bool = False,
    full: bool = False,
    use_sample_covariance: bool = True,
    K1: float = 0.01,
    K2: float = 0.03,
    sigma: float = 1.5,
    multichannel: bool = False,
    **ignored: object,
) -> Any:
    """The mean SSIM; then, if asked for, the gradient by `im2` and the full map.

    The window is uniform and 7 wide unless `win_size` or `gaussian_weights` says otherwise. Every
    axis but `channel_axis` is filtered. The mean leaves out a border of `win_size // 2`.
    """
    if multichannel and channel_axis is None:
        message = "multichannel is ignored, as in scikit-image; for colour pass channel_axis=-1"
        warnings.warn(f"{_OP}: {message}", stacklevel=2)
    if ignored:
        warnings.warn(f"{_OP}: {sorted(ignored)} are ignored, as in scikit-image", stacklevel=2)
    x, y = (
        t[None] if channel_axis is None else np.moveaxis(t, channel_axis, 0)
        for t in _pair(_OP, data_range, im1=im1, im2=im2)
    )
    sides, sigma = x.shape[1:], _not_negative("sigma", sigma)
    if win_size is None:
        win_size = _windows.natural_window(sigma) if gaussian_weights else 7
    size = _arguments.integer(_OP, "win_size", win_size)
    if (
        size % 2 == 0
        or not 0 < size <= min(sides, default=0)
        or (size == 1 and use_sample_covariance)
    ):
        raise ValueError(
            f"{_OP}: win_size must be odd, at most each of the sides {sides}, and above 1 with "
            f"use_sample_covariance; got {size}. If one side is the channels, pass channel_axis"
        )
    samples = size ** len(sides)
    formula = _Formula(
        len(sides),
        _windows.taps_of(_windows.natural_window(sigma), sigma)
        if gaussian_weights
        else _windows.taps_of(size, None),
        _range_of_dtypes(x, y)
        if data_range is None
        else _arguments.number(_OP, "data_range", data_range),
        _not_negative("K1", K1),
        _not_negative("K2", K2),
        samples / (samples - 1) if use_sample_covariance else 1.0,
    )

    real = np.float32 if x.dtype.kind == "f" and x.itemsize <= 4 else np.float64
    scalar = np.float64 if channel_axis is None else real
    mean = None
    if formula.is_fused and len(formula.taps) == size:  # whatever else is asked for, to be the same
        mean = formula.fused(*_readable(x, y, real, formula.data_range), "mean").astype(scalar)
        if not (full or gradient):
            return mean

    x, y = x.astype(real, copy=False), y.astype(real, copy=False)
    whole, by_y = formula.map_and_gradient(x, y, gradient)
    if mean is None:
        inner = whole[(..., *(slice(size // 2, side - size // 2) for side in sides))]
        mean = inner.mean(dtype=np.float64).astype(scalar)
    maps = [
        t[0] if channel_axis is None else np.moveaxis(t, 0, channel_axis)
        for t, wanted in ((by_y, gradient), (whole, full))
        if wanted
    ]
    return (mean, *maps) if maps else mean


def _peak_of(op: str, x: NDArray[Any], y: NDArray[Any]) -> float:
    """The dtype's largest value; or its whole span, if there is a negative one in `x`."""
    if x.dtype != y.dtype:
        warnings.warn(f"{op}: data_range is taken from image_true's dtype, {x.dtype}", stacklevel=3)
    if x.dtype.kind in "bu":
        return 1 if x.dtype.kind == "b" else np.iinfo(x.dtype).max
    low, high = (-1, 1) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    least, most = x.min(), x.max()
    if least < low or most > high:
        raise ValueError(
            f"{op}: data_range must be given unless image_true is from {low} to {high}; got None, "
            f"and values from {least} to {most}"
        )
    return high if least >= 0 else high - low


def peak_signal_noise_ratio(
    image_true: NDArray[Any], image_test: NDArray[Any], *, data_range: float | None = None
) -> Any:
    """The ratio in decibels, of the mean squared error of all elements, whatever their shape."""
    op = "peak_signal_noise_ratio"
    x, y = _pair(op, data_range, image_true=image_true, image_test=image_test)
    peak = float(_peak_of(op, x, y) if data_range is None else data_range)
    is_narrow = all(t.dtype.kind == "f" and t.itemsize <= 4 for t in (x, y))
    x, y = _readable(x, y, np.float32 if is_narrow else np.float64)
    rows = len(x) if x.ndim > 1 else 1
    span = float(np.iinfo(x.dtype).max) if x.dtype.kind == "u" else 1.0
    ratio = halofuse.psnr(x.reshape(rows, -1), y.reshape(rows, -1), data_range=span)
    return ratio.astype(np.float64) + 20 * np.log10(abs(peak) / span)
