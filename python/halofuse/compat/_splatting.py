"""What the kernels of fused-ssim and of Gaussian splatting trainers share: zero padding, 11 taps,
and constants given as C1 and C2."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from halofuse import _arguments
from halofuse._call import call_for
from halofuse._ssim import evaluate
from halofuse._ssim_options import with_defaults
from halofuse._ssim_plan import Inputs, Operator, plan_for
from halofuse._torch import moments as formula
from halofuse._torch.call import DTYPES


def _options(op: str, constants: tuple[float, float], padding: str) -> tuple[object, ...]:
    options: dict[str, Any] = {"data_range": 1.0, "padding": padding, "reduction": "none"}
    for index, constant in enumerate(constants, start=1):
        if not _arguments.number(op, f"C{index}", constant) > 0:
            raise ValueError(f"{op}: C{index} must be positive; got {constant}")
        options[f"k{index}"] = float(constant) ** 0.5
    return with_defaults(op, options)


def ssim_map(
    op: str,
    constants: tuple[float, float],
    images: tuple[Tensor, Tensor],
    rank: int,
    padding: str = "same",
) -> Tensor:
    result: Tensor = evaluate(Operator(op, rank), *images, _options(op, constants, padding))[0]
    return result


def map_backward(
    op: str,
    constants: tuple[float, float],
    images: tuple[Tensor, Tensor],
    upstream: Tensor,
    rank: int,
) -> Tensor:
    """The first image's gradient, in one pass."""
    call = call_for(op, "img1", images[0])
    x, y, upstream = map(call.accept, ("img1", "img2", "dL_dmap"), (*images, upstream))
    if upstream.shape != x.shape:
        raise ValueError(
            f"{op}: dL_dmap must have the shape of img1, {tuple(x.shape)}; "
            f"got {tuple(upstream.shape)}"
        )
    _mask, *keywords = _options(op, constants, "same")
    plan = plan_for(Operator(op, rank), call.spec(x), call.spec(y), None, tuple(keywords))
    gradient = torch.empty_like(x)
    upstream = upstream.to(DTYPES[plan.result[0]])
    plan.backward(call, Inputs(x, y, None, None), upstream, (gradient, None))
    return gradient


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
