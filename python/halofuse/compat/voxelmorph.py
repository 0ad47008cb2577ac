"""A drop-in for the NCC loss of VoxelMorph's PyTorch back end."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from halofuse.compat import _correlation

__all__ = ["NCC"]


class NCC:
    """Minus the mean squared correlation in a box: `win` for each spatial axis, or else 9."""

    def __init__(self, win: Sequence[int] | None = None) -> None:
        self.win = win

    def loss(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        """As in the original, every axis is padded by half of the first one's window."""
        _correlation.check_pair("NCC", None, y_true=y_true, y_pred=y_pred)
        boxes = _correlation.boxes("NCC", "win", 9 if self.win is None else self.win, y_pred)
        pads = [len(boxes[0]) // 2] * len(boxes)
        return -_correlation.scores("NCC", y_pred, y_true, boxes, pads, denominator=1e-5)
