"""A linear map whose backward pass touches only the active rows of its weight."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from halofuse import _torch
from halofuse._arguments import is_tensor, type_name

if TYPE_CHECKING:
    from torch import Tensor

    from halofuse._torch.call import TorchCall


def _call_for(op: str, name: str, first: object) -> TorchCall:
    if not is_tensor(first):
        raise TypeError(f"{op}: {name} must be a tensor; got {type_name(first)}")
    return _torch.call.torch_call_for(op, name, first)


class ActiveRows:
    """A mask, prepared once so that the backward pass can use PyTorch's own matrix products.

    It is a snapshot: later changes to the mask do not reach it. Making one waits for the device
    once, to learn how many rows are active; using it never does.

    Args:
        mask: Bool, (Out,), on the device of the weight.
    """

    __slots__ = ("_indices", "_mask", "_table")

    def __init__(self, mask: Tensor) -> None:
        call = _call_for("ActiveRows", "mask", mask)
        import torch

        if mask.dtype is not torch.bool:
            raise TypeError(f"ActiveRows: mask must be bool; got {mask.dtype}")
        if mask.ndim != 1:
            raise ValueError(f"ActiveRows: mask must have one axis; got {tuple(mask.shape)}")
        with torch.inference_mode(False):  # It may outlive the mode, and serve in training.
            self._mask = call.accept("mask", mask).clone()
            (self._table,) = _torch.active_row.TABLE.apply(call, (self._mask,), (not call.direct,))
            self._indices = self._mask.nonzero().view(-1)

    @property
    def mask(self) -> Tensor:
        """A copy of the mask."""
        return self._mask.clone()

    @property
    def indices(self) -> Tensor:
        """A copy of the active rows' indices: int64, in order."""
        return self._indices.clone()

    @property
    def count(self) -> int:
        """How many rows are active."""
        return self._indices.shape[0]

    def __repr__(self) -> str:
        return f"ActiveRows({self.count} of {len(self._mask)}, device='{self._mask.device}')"

    def __reduce__(self) -> tuple[Any, ...]:
        return ActiveRows, (self._mask,)  # The table's layout is not a stored format.


def active_row_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    active: Tensor | ActiveRows,
    *,
    exact_input_grad: bool = False,
) -> Tensor:
    """`F.linear(x, weight, bias)`, with a backward pass that costs only as much as the active rows.

    The gradients of the other rows of `weight` and `bias` are exactly zero.

    Args:
        x: (..., In).
        weight: (Out, In).
        bias: (Out,), or None.
        active: A bool (Out,) mask, which the host never reads, so that it may change between
            replays of a CUDA graph; or `ActiveRows`, which is quicker.
        exact_input_grad: By default only the active rows contribute to the gradient of `x`, which
            is therefore biased. True computes it from all rows, at the dense cost.
    """
    call = _call_for("active_row_linear", "x", x)
    return _torch.active_row.linear(call, x, weight, bias, active, exact_input_grad)


def active_row_grad_weight(
    x: Tensor, grad_y: Tensor, active: Tensor | ActiveRows
) -> tuple[Tensor, Tensor]:
    """The gradients of the weight, (Out, In), and of the bias, (Out,); zero in inactive rows.

    Args:
        x: (..., In).
        grad_y: (..., Out). Its inactive columns are never read.
        active: As for `active_row_linear`.
    """
    call = _call_for("active_row_grad_weight", "x", x)
    return _torch.active_row.grad_weight(call, x, grad_y, active)


def active_row_grad_input(grad_y: Tensor, weight: Tensor, active: Tensor | ActiveRows) -> Tensor:
    """`grad_y[..., active] @ weight[active]`: the active rows' part of the input's gradient.

    Args:
        grad_y: (..., Out). Its inactive columns are never read.
        weight: (Out, In).
        active: As for `active_row_linear`.
    """
    call = _call_for("active_row_grad_input", "grad_y", grad_y)
    return _torch.active_row.grad_input(call, grad_y, weight, active)
