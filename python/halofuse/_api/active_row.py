"""A linear map that trains only the active rows of its weight."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from halofuse import _migrations, _torch
from halofuse._base.arguments import check_tensor

if TYPE_CHECKING:
    import torch
    from torch import Tensor


class ActiveRows:
    """A mask, prepared once so that the backward pass can use PyTorch's own matrix products.

    It is a snapshot: later changes to the mask do not reach it. Making one waits for the device
    once, to learn how many rows are active; using it never does.

    Args:
        mask: Bool, (Out,), on the device of the weight.

    Example:
        >>> halofuse.ActiveRows(torch.tensor([True, False, True]))
        ActiveRows(2 of 3, device='cpu')
    """

    __module__ = _migrations.ACTIVE_ROWS_MODULE
    __slots__ = ("_indices", "_mask", "_table")

    def __init__(self, mask: Tensor) -> None:
        check_tensor("ActiveRows", "mask", mask)
        import torch

        if mask.dtype is not torch.bool:
            raise TypeError(f"ActiveRows: mask must be bool; got {mask.dtype}")
        if mask.ndim != 1:
            raise ValueError(f"ActiveRows: mask must have one axis; got {tuple(mask.shape)}")
        with torch.inference_mode(False):  # It may outlive the mode, and serve in training.
            self._mask = mask.clone()
            (self._table,) = _torch.active_row.TABLE((self._mask,), (False,), "ActiveRows")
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


def mask_of(active: Tensor | ActiveRows) -> Tensor:
    return active._mask if isinstance(active, ActiveRows) else active


def checked_mask(op: str, active: Any, rows: int, device: torch.device) -> Tensor:
    """The mask of an `active` that suits a weight of so many rows on this device."""
    mask = mask_of(active)
    _torch.active_row.check_mask(op, mask, device)
    if mask.shape != (rows,):
        raise ValueError(
            f"{op}: active must have an element for each output, ({rows},); got {tuple(mask.shape)}"
        )
    return mask


def _unpacked(active: Tensor | ActiveRows) -> tuple[Tensor, Tensor | None, int]:
    """The mask; and for `ActiveRows`, its table and count."""
    if isinstance(active, ActiveRows):
        return active._mask, active._table, active._indices.shape[0]
    return active, None, 0


def active_row_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    active: Tensor | ActiveRows,
    *,
    exact_input_grad: bool = True,
) -> Tensor:
    """`F.linear(x, weight, bias)`, which trains only the active rows, and pays only for theirs.

    The gradients of the other rows of `weight` and `bias` are exactly zero.

    Args:
        x: (..., In).
        weight: (Out, In).
        bias: (Out,), or None.
        active: A bool (Out,) mask, which the host never reads, so that it may change between
            replays of a CUDA graph; or `ActiveRows`, which is quicker.
        exact_input_grad: The gradient of `x` is the true one, at the dense cost. With False only
            the active rows contribute to it, which is cheaper but biased.

    Example:
        >>> weight, active = torch.rand(2, 3, requires_grad=True), torch.tensor([True, False])
        >>> halofuse.active_row_linear(torch.ones(4, 3), weight, None, active).sum().backward()
        >>> weight.grad.tolist()
        [[4.0, 4.0, 4.0], [0.0, 0.0, 0.0]]
    """
    op, (mask, table, count) = "active_row_linear", _unpacked(active)
    check_tensor(op, "x", x)
    if (autocast := _torch.tensors.autocast_dtype(x)) is not None:
        x = x.to(_torch.tensors.dtype_under(autocast, x))
    given = (count, exact_input_grad, autocast)
    y: Tensor = _torch.active_row.LINEAR((x, weight, bias, mask, table), given, op)[0]
    return y


def _gradients(
    op: str, grad_y: Tensor, x: Tensor | None, weight: Tensor | None, active: Tensor | ActiveRows
) -> tuple[Any, ...]:
    check_tensor(op, "grad_y", grad_y)
    mask, table, count = _unpacked(active)
    options = count, False, grad_y.dtype, None if x is None else grad_y.dtype, (), ()
    return _torch.active_row.BACKWARD((grad_y, x, weight, None, mask, table), options, op)


def active_row_grad_weight(
    x: Tensor, grad_y: Tensor, active: Tensor | ActiveRows
) -> tuple[Tensor, Tensor]:
    """The gradients of the weight, (Out, In), and of the bias, (Out,); zero in inactive rows.

    Args:
        x: (..., In).
        grad_y: (..., Out). Its inactive columns are never read.
        active: As for `active_row_linear`.

    Example:
        >>> x, grad_y, active = torch.ones(4, 3), torch.ones(4, 2), torch.tensor([True, False])
        >>> halofuse.active_row_grad_weight(x, grad_y, active)[1]
        tensor([4., 0.])
    """
    check_tensor("active_row_grad_weight", "x", x)
    _, weight, bias = _gradients("active_row_grad_weight", grad_y, x, None, active)
    return weight, bias


def active_row_grad_input(grad_y: Tensor, weight: Tensor, active: Tensor | ActiveRows) -> Tensor:
    """`grad_y[..., active] @ weight[active]`: the active rows' part of the input's gradient.

    Args:
        grad_y: (..., Out). Its inactive columns are never read.
        weight: (Out, In).
        active: As for `active_row_linear`.

    Example:
        >>> weight, active = torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.tensor([True, False])
        >>> halofuse.active_row_grad_input(torch.ones(1, 2), weight, active)
        tensor([[1., 2.]])
    """
    check_tensor("active_row_grad_input", "weight", weight)
    grad_x: Tensor = _gradients("active_row_grad_input", grad_y, None, weight, active)[0]
    return grad_x
