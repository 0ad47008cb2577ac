"""A drop-in for the `sparse_linear` extension. Its results have no autograd history."""

from __future__ import annotations

import torch

import halofuse

__all__ = ["sparse_linear_grad_wb", "sparse_linear_grad_x"]


def sparse_linear_grad_wb(
    x2d: torch.Tensor, gy2d: torch.Tensor, active_mask: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The gradients of the weight and the bias, zero in inactive rows."""
    with torch.no_grad():
        return halofuse.active_row_grad_weight(x2d, gy2d, active_mask)


def sparse_linear_grad_x(
    gy2d: torch.Tensor, weight: torch.Tensor, active_mask: torch.Tensor
) -> torch.Tensor:
    """The active rows' part of the input's gradient."""
    with torch.no_grad():
        return halofuse.active_row_grad_input(gy2d, weight, active_mask)
