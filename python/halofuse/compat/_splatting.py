"""What the kernels of fused-ssim and of Gaussian splatting trainers share: zero padding, 11 taps,
and constants given as C1 and C2."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from halofuse import _arguments
from halofuse._torch import moments as formula
from halofuse.compat import _composed


def ssim_map(
    op: str,
    constants: tuple[float, float],
    images: Sequence[Tensor],
    rank: int,
    padding: str = "same",
) -> Tensor:
    roots = {}
    for index, constant in enumerate(constants, start=1):
        if not _arguments.number(op, f"C{index}", constant) > 0:
            raise ValueError(f"{op}: C{index} must be positive; got {constant}")
        roots[f"k{index}"] = float(constant) ** 0.5
    x, y = images
    result: Tensor = _composed.fused(
        x, y, rank, data_range=1.0, padding=padding, reduction="none", **roots
    )
    return result


def map_backward(
    op: str, constants: tuple[float, float], images: Sequence[Tensor], upstream: Tensor, rank: int
) -> Tensor:
    """The first image's gradient."""
    x, y = (image.detach() for image in images)
    if upstream.shape != x.shape:
        raise ValueError(
            f"{op}: dL_dmap must have the shape of img1, {tuple(x.shape)}; "
            f"got {tuple(upstream.shape)}"
        )
    with torch.enable_grad():
        result = ssim_map(op, constants, (x.requires_grad_(), y), rank)
    return torch.autograd.grad(result, x, upstream)[0]


def partials(
    constants: tuple[float, float], moments: Sequence[Tensor], upstream: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """The map's derivatives by mu1, xx and xy, times any upstream gradient."""
    if upstream is None:
        upstream = moments[0].new_ones(()).expand_as(moments[0])
    upstream = upstream.to(torch.promote_types(moments[0].dtype, torch.float32))
    wanted = (True, False, True, True, False, False)
    gradients: Any = formula.backward(moments, *constants, upstream, wanted)
    return gradients[0], gradients[2], gradients[3]
