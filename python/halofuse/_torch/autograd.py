"""What the operators' backward passes share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import torch


class _Refuse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: str, gradient: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
        ctx.op = op
        return gradient.view_as(gradient)

    @staticmethod
    def backward(ctx: Any, *_: torch.Tensor) -> NoReturn:
        raise NotImplementedError(f"{ctx.op}: second derivatives are not supported")


def first_order_only(
    op: str, gradients: Sequence[torch.Tensor | None], sources: Sequence[torch.Tensor]
) -> tuple[torch.Tensor | None, ...]:
    """Under `create_graph`, make differentiating these gradients an error.

    torch's `once_differentiable` does so only if the upstream gradient requires one; for a loss it
    does not, and a gradient penalty would silently be a constant.
    """
    if not torch.is_grad_enabled():
        return tuple(gradients)
    return tuple(
        None if gradient is None else _Refuse.apply(op, gradient, *sources)
        for gradient in gradients
    )
