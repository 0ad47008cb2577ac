"""What the kernels of fused-ssim and of Gaussian splatting trainers share: zero padding, 11 taps,
and constants given as C1 and C2."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from halofuse import _arguments
from halofuse._call import call_for
from halofuse._moments import NAMES, OP
from halofuse._ssim import evaluate
from halofuse._ssim_options import Member, options_of, with_defaults
from halofuse._torch.moments import MOMENTS
from halofuse._torch.ssim import SSIM


def _options(op: str, constants: tuple[float, float], padding: str) -> tuple[object, ...]:
    options: dict[str, Any] = {"data_range": 1.0, "padding": padding, "reduction": "none"}
    for index, constant in enumerate(constants, 1):
        value = _arguments.number(op, f"C{index}", constant)
        if not value > 0:
            raise ValueError(f"{op}: C{index} must be positive; got {constant}")
        options[f"k{index}"] = value**0.5
    return with_defaults(op, options)


def ssim_map(
    op: str,
    constants: tuple[float, float],
    images: tuple[Tensor, Tensor],
    rank: int,
    padding: str = "same",
) -> Tensor:
    result: Tensor = evaluate(Member(op, rank), *images, _options(op, constants, padding))[0]
    return result


def map_backward(
    op: str,
    constants: tuple[float, float],
    images: tuple[Tensor, Tensor],
    upstream: Tensor,
    rank: int,
) -> Tensor:
    """The first image's gradient, in one pass."""
    call: Any = call_for(op, "img1", images[0])
    x, y, upstream = call.accept_all(("img1", "img2", "dL_dmap"), (*images, upstream))
    if upstream.shape != x.shape:
        raise ValueError(
            f"{op}: dL_dmap must have the shape of img1, {tuple(x.shape)}; "
            f"got {tuple(upstream.shape)}"
        )
    arguments = (None, *_options(op, constants, "same")[1:])
    options = options_of(Member(op, rank), x.ndim, False, arguments, call.direct)
    upstream = upstream.to(torch.float64 if torch.float64 in (x.dtype, y.dtype) else torch.float32)
    with torch.no_grad():
        tensors = (upstream, x, y, None, None)
        gradient: Tensor = SSIM.gradient.apply(call, tensors, (*options, (True, False)))[0]
    return gradient


def partials(
    constants: tuple[float, float], moments: Sequence[Tensor], upstream: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """The map's derivatives by mu1, xx and xy, times any upstream gradient."""
    if upstream is None:
        upstream = moments[0].new_ones(()).expand_as(moments[0])
    upstream = upstream.to(torch.promote_types(moments[0].dtype, torch.float32))
    call: Any = call_for(OP, "mu1", moments[0])
    tensors = call.accept_all(("the upstream gradient", *NAMES), (upstream, *moments))
    with torch.no_grad():
        wanted = (True, False, True, True, False, False)
        gradients = MOMENTS.gradient.apply(call, tensors, (*constants, wanted))
    return gradients[0], gradients[2], gradients[3]
