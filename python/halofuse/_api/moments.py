"""SSIM's formula alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from halofuse import _torch
from halofuse._api.front_ends import Image, without_torch
from halofuse._base.arguments import is_tensor
from halofuse._base.operators import MOMENTS
from halofuse._base.signature import is_array

_OP = "ssim_from_moments"


def _broadcast(name: str, shape: tuple[int, ...], other: tuple[int, ...]) -> tuple[int, ...]:
    """NumPy's rule, for sizes that may be symbols."""
    rank = max(len(shape), len(other))
    pairs = list(zip(*((1,) * (rank - len(s)) + s for s in (shape, other)), strict=True))
    if any(first != second and first != 1 and second != 1 for first, second in pairs):
        raise ValueError(f"{_OP}: {name} must broadcast with the shape {shape}; got {other}")
    return tuple(second if first == 1 else first for first, second in pairs)


def _in_one_shape(moments: Sequence[Any]) -> tuple[Any, ...]:
    """What is neither a tensor nor an array is left for the operator to refuse."""
    shapes = [tuple(m.shape) if is_array(m) else () for m in moments]
    shape = shapes[0]
    for name, other in zip(MOMENTS.names, shapes, strict=True):
        if other != shape:
            shape = _broadcast(name, shape, other)

    def widened(moment: Any) -> Any:
        if is_tensor(moment):
            return moment.expand(shape)
        if isinstance(moment, np.ndarray):
            return np.broadcast_to(moment, shape, subok=True)
        library = getattr(moment, "__array_namespace__", lambda: np)()  # CuPy overrides NumPy's.
        return library.broadcast_to(moment, shape) if is_array(moment) else moment

    return tuple([m if shapes[at] == shape else widened(m) for at, m in enumerate(moments)])


def ssim_from_moments(
    mu1: Image,
    mu2: Image,
    xx: Image,
    xy: Image,
    mu2_sq: Image,
    sigma2_sq: Image,
    c1: float,
    c2: float,
) -> Image:
    """The SSIM map from filtered images, for callers who filter a fixed target only once.

    The six are floating-point tensors or arrays that broadcast together, to at most five
    axes. Each gets its own gradient, as if they were independent.

    Args:
        mu1: G*x, with G the window.
        mu2: G*y.
        xx: G*x².
        xy: G*(x·y).
        mu2_sq: mu2².
        sigma2_sq: G*y² − mu2².
        c1: (k1 * data_range)².
        c2: (k2 * data_range)².

    Returns:
        float64 if any moment is, and otherwise float32.

    Example:
        >>> x, y = numpy.random.rand(2, 64, 64)
        >>> mu1, mu2, xx, xy, yy = map(halofuse.gaussian_blur, (x, y, x * x, x * y, y * y))
        >>> ours = halofuse.ssim_from_moments(mu1, mu2, xx, xy, mu2**2, yy - mu2**2, 1e-4, 9e-4)
        >>> numpy.allclose(ours, halofuse.ssim(x, y, padding="reflect", reduction="none"))
        True
    """
    operator = _torch.moments.MOMENTS if is_tensor(mu1) else without_torch(MOMENTS, mu1)
    moments = zip(MOMENTS.names, _in_one_shape((mu1, mu2, xx, xy, mu2_sq, sigma2_sq)), strict=True)
    result: Image = operator.call(_OP, **dict(moments), c1=c1, c2=c2)[0]
    return result
