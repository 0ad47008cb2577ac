"""SSIM's formula alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from halofuse import _arguments, _core, _torch
from halofuse._call import DTYPE_NAMES, Call, NumpyCall, call_for

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    Image = TypeVar("Image", Tensor, NDArray[Any])

OP = "ssim_from_moments"
NAMES = ("mu1", "mu2", "xx", "xy", "mu2_sq", "sigma2_sq")
_FLOAT32, _FLOAT64 = (DTYPE_NAMES.index(name) for name in ("float32", "float64"))


def forward(call: Call[Any], moments: Sequence[Any], c1: float, c2: float) -> Any:
    """The map, from six moments of one shape."""
    is_double = 8 in [moment.itemsize for moment in moments]
    result = call.empty((_FLOAT64 if is_double else _FLOAT32, moments[0].shape), moments[0])
    call.run(_core.ssim_from_moments, call.views(*moments, result), c1, c2)
    return result


def _broadcast(name: str, shape: tuple[int, ...], other: tuple[int, ...]) -> tuple[int, ...]:
    """NumPy's rule, for sizes that may be symbols."""
    rank = max(len(shape), len(other))
    pairs = list(zip(*((1,) * (rank - len(s)) + s for s in (shape, other)), strict=True))
    if any(first != second and first != 1 and second != 1 for first, second in pairs):
        raise ValueError(f"{OP}: {name} must broadcast with the shape {shape}; got {other}")
    return tuple(second if first == 1 else first for first, second in pairs)


def _run(call: Any, moments: Sequence[Any], constants: tuple[float, float]) -> Any:
    shape = tuple(moments[0].shape)
    for name, moment in zip(NAMES, moments, strict=True):
        if moment.shape != shape:
            shape = _broadcast(name, shape, tuple(moment.shape))
    if type(call) is NumpyCall:
        return forward(call, [np.broadcast_to(m, shape) for m in moments], *constants)[()]
    tensors = tuple([m if m.shape == shape else m.expand(shape) for m in moments])
    return _torch.moments.MOMENTS.apply(call, tensors, constants)[0]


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
    moments = call.accept_all(NAMES, (mu1, mu2, xx, xy, mu2_sq, sigma2_sq))
    constants = _arguments.number(OP, "c1", c1), _arguments.number(OP, "c2", c2)
    result: Image = _run(call, moments, constants)
    return result
