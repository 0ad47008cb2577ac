"""The operators' definitions, in NumPy and float64. They share no code with the operators."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Border: TypeAlias = Literal["constant", "reflect", "edge"] | None
"""A mode of `np.pad`, or None to leave the border out."""

C1, C2 = 0.01**2, 0.03**2


def gaussian(size: int = 11, sigma: float = 1.5) -> Array:
    taps = np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)
    return np.asarray(taps / taps.sum())


def _windows(x: Array, sizes: tuple[int, ...], border: Border) -> Array:
    """(..., *sides) to (..., *sides, *sizes)."""
    if border:
        x = np.pad(x, [(0, 0)] * (x.ndim - len(sizes)) + [(n // 2,) * 2 for n in sizes], border)
    axes: Any = tuple(range(-len(sizes), 0))
    return sliding_window_view(x, sizes, axes)


def filtered(x: Array, *taps: Array, border: Border = None) -> Array:
    """Along the last axes, one for each set of taps."""
    for axis, weights in enumerate(taps, -len(taps)):
        x = (_windows(x.swapaxes(axis, -1), weights.shape, border) @ weights).swapaxes(axis, -1)
    return x


def moments(x: Array, y: Array, *taps: Array, border: Border = None) -> tuple[Array, ...]:
    a, b, xx, xy, yy = (filtered(t, *taps, border=border) for t in (x, y, x * x, x * y, y * y))
    return a, b, xx, xy, b * b, yy - b * b


def terms(a: Array, b: Array, xx: Array, xy: Array, bb: Array, var_y: Array) -> tuple[Array, Array]:
    """The maps of luminance, and of contrast and structure."""
    luminance = (2 * a * b + C1) / (a * a + bb + C1)
    return luminance, (2 * (xy - a * b) + C2) / (xx - a * a + var_y + C2)


def ssim_from_moments(*given: Array) -> Array:
    luminance, structure = terms(*given)
    return np.asarray(luminance * structure)


def ssim_map(x: Array, y: Array, border: Border = None, rank: int = 2, size: int = 11) -> Array:
    return ssim_from_moments(*moments(x, y, *[gaussian(size)] * rank, border=border))


def loss(x: Array, y: Array) -> Any:
    return 0.8 * np.abs(x - y).mean() + 0.2 * (1 - ssim_map(x, y, "constant").mean())


def ms_ssim(x: Array, y: Array, weights: tuple[float, ...]) -> Any:
    """For sides that halve exactly."""
    product = np.ones(x.shape[:2])
    for scale, weight in enumerate(weights, 1):
        luminance, term = terms(*moments(x, y, gaussian(), gaussian()))
        product *= (term * luminance if scale == len(weights) else term).mean((2, 3)) ** weight
        x, y = (filtered(t, *[np.full(2, 0.5)] * 2)[..., ::2, ::2] for t in (x, y))
    return product.mean()


def lncc(x: Array, y: Array, sizes: tuple[int, ...]) -> Any:
    boxes = [np.full(size, 1 / size) for size in sizes]
    a, b, xx, xy, _, var_y = moments(x, y, *boxes, border="constant")
    return ((xy - a * b) ** 2 / ((xx - a * a + 1e-5) * (var_y + 1e-5))).mean()


def psnr(x: Array, y: Array) -> Any:
    return -10 * np.log10(((x - y) ** 2).mean((1, 2, 3))).mean()


def conv2d(x: Array, weight: Array, bias: Array) -> Any:
    """Dense or depthwise, with the padding that keeps the size."""
    rule = "nchwij,ckij->nchw" if weight.shape[1] == 1 else "nchwij,ocij->nohw"
    return np.einsum(rule, _windows(x, weight.shape[2:], "constant"), weight) + bias[:, None, None]


def integrated_conv(x: Array, add: Array, multiply: Array) -> Any:
    source, dest = np.split(x, 2, axis=1)
    total = _windows(source, add.shape[1:], "constant") + dest[..., None, None] + add[:, None, None]
    return np.einsum("nchwij,cij->nchw", np.maximum(total, 0), multiply)
