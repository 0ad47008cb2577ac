"""A drop-in for minsuk00/fused-lncc: a box window on volumes, with zero padding."""

from __future__ import annotations

from torch import Tensor

from halofuse.compat import _correlation

__all__ = ["fused_lncc_loss"]


def fused_lncc_loss(
    pred: Tensor, target: Tensor, kernel_size: int = 7, smooth_dr: float = 1e-5
) -> Tensor:
    """1 less the mean squared correlation of (N, C, D, H, W).

    As in the original, `target` is a constant. `halofuse.lncc3d` gives both images gradients.
    """
    op = "fused_lncc_loss"
    _correlation.check_pair(op, 3, pred=pred, target=target)
    box = (1.0,) * _correlation.checked_size(op, "kernel_size", kernel_size, odd=True)
    eps = _correlation.checked_constant(op, "smooth_dr", smooth_dr)
    return _correlation.scores(op, pred, target.detach(), [box] * 3, eps=eps, is_loss=True)
