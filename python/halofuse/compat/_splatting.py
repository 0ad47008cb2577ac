"""What the kernels of fused-ssim and of Gaussian splatting trainers share: zero padding, 11 taps,
and constants given as C1 and C2."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from halofuse._api.ssim import family
from halofuse._base import arguments
from halofuse._torch import tensors
from halofuse._torch.moments import MOMENTS
from halofuse._torch.ssim import SSIM
from halofuse._torch.ssim_derivatives import WITH_DERIVATIVES


def similarity(op: str, x: Tensor, y: Tensor, **options: Any) -> Tensor:
    result: Tensor = family(x).call(op, x=x, y=y, unit_floats=True, **options)[0]
    return result


def _options(
    op: str, constants: tuple[float, float], rank: int, padding: str = "same"
) -> dict[str, Any]:
    """The constants are for a range of 1, and so hold for any range as k1² and k2²."""
    options: dict[str, Any] = {"padding": padding, "reduction": "none", "spatial_dims": rank}
    for index, constant in enumerate(constants, 1):
        value = arguments.number(op, f"C{index}", constant)
        if not value > 0:
            raise ValueError(f"{op}: C{index} must be positive; got {constant}")
        options[f"k{index}"] = value**0.5
    return options


def as_fractions(image: Tensor) -> Tensor:
    """An integer image in the range of 1 that the originals assume."""
    is_integer = isinstance(image, Tensor) and image.dtype in (torch.uint8, torch.uint16)
    return image.float() / torch.iinfo(image.dtype).max if is_integer else image


def ssim_map(
    op: str,
    constants: tuple[float, float],
    images: tuple[Tensor, Tensor],
    rank: int,
    padding: str = "same",
) -> Tensor:
    return similarity(op, *images, **_options(op, constants, rank, padding))


def map_backward(
    op: str,
    constants: tuple[float, float],
    images: tuple[Tensor, Tensor],
    upstream: Tensor,
    rank: int,
) -> Tensor:
    """The first image's gradient, in one pass."""
    x, y = images
    arguments.check_tensor(op, "img1", x)
    tensors.check(op, ("img1", "img2", "dL_dmap"), (x, y, upstream))
    if upstream.shape != x.shape:
        raise ValueError(
            f"{op}: dL_dmap must have the shape of img1, {tuple(x.shape)}; "
            f"got {tuple(upstream.shape)}"
        )
    given = {"x": x, "y": y, "unit_floats": True, **_options(op, constants, rank)}
    upstream = upstream.to(tensors.arithmetic_dtype(x, y))
    with torch.no_grad():
        gradient: Tensor = SSIM.gradient.call(op, upstream=upstream, wanted=(True,), **given)[0]
    return gradient


def partials(
    constants: tuple[float, float], moments: Sequence[Tensor], upstream: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The map's derivatives by mu1, xx and xy, times the upstream gradient."""
    upstream = upstream.to(tensors.arithmetic_dtype(moments[0]))
    with torch.no_grad():
        wanted = (True, False, True, True, False, False)
        named = dict(zip(MOMENTS.names, moments, strict=True))
        gradients = MOMENTS.gradient.call(
            MOMENTS.name,
            upstream=upstream,
            wanted=wanted,
            c1=constants[0],
            c2=constants[1],
            **named,
        )
    return gradients[0], gradients[2], gradients[3]


def map_and_partials(
    op: str, constants: tuple[float, float], images: tuple[Tensor, Tensor], rank: int
) -> tuple[Tensor, ...]:
    arguments.check_tensor(op, "img1", images[0])
    x, y = as_fractions(images[0]), as_fractions(images[1])
    options = _options(op, constants, rank)
    result, derivatives = WITH_DERIVATIVES.call(op, x=x, y=y, unit_floats=True, **options)
    return result, *derivatives.unbind()
