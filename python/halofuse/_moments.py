"""SSIM's formula alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from halofuse import _arguments, _core
from halofuse._call import DTYPE_NAMES, Array, Call, NumpyCall, call_for

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    Image = TypeVar("Image", Tensor, NDArray[Any])

OP = "ssim_from_moments"
NAMES = ("mu1", "mu2", "xx", "xy", "mu2_sq", "sigma2_sq")
_FLOAT32, _FLOAT64 = (DTYPE_NAMES.index(name) for name in ("float32", "float64"))


def forward(call: Call[Array], moments: Sequence[Array], c1: float, c2: float) -> Array:
    """The map, from six moments of one shape."""
    dtypes, shapes = zip(*map(call.spec, moments), strict=True)
    result = call.empty((_FLOAT64 if _FLOAT64 in dtypes else _FLOAT32, shapes[0]), moments[0])
    call.run(_core.ssim_from_moments, call.views(*moments, result), c1, c2)
    return result


def _common_shape(moments: Sequence[Any]) -> tuple[int, ...]:
    shape = tuple(moments[0].shape)
    for name, moment in zip(NAMES, moments, strict=True):
        try:
            shape = shape if moment.shape == shape else np.broadcast_shapes(shape, moment.shape)
        except ValueError:
            raise ValueError(
                f"{OP}: {name} must broadcast with the shape {shape}; got {tuple(moment.shape)}"
            ) from None
    return shape


def _run(call: Call[Any], moments: Sequence[Any], c1: float, c2: float) -> Any:
    shape = _common_shape(moments)
    if isinstance(call, NumpyCall):
        return forward(call, [np.broadcast_to(m, shape) for m in moments], c1, c2)[()]
    from halofuse._torch.moments import run

    return run(call, [m if m.shape == shape else m.expand(shape) for m in moments], c1, c2)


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

    The six are floating-point tensors or NumPy arrays that broadcast together, to at most five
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
    """
    call = call_for(OP, "mu1", mu1)
    moments = list(map(call.accept, NAMES, (mu1, mu2, xx, xy, mu2_sq, sigma2_sq)))
    constants = _arguments.number(OP, "c1", c1), _arguments.number(OP, "c2", c2)
    result: Image = _run(call, moments, *constants)
    return result
