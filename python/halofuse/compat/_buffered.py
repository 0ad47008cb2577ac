"""The base of the MONAI drop-ins' metrics, where MONAI is not there to give its own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed

from halofuse.compat import _monai

_AXES = {"": (0, 1), "_batch": (0,), "_channel": (1,)}
_REDUCTIONS = ("none", *(kind + over for kind in ("mean", "sum") for over in _AXES))


class BufferedMetric(ABC):
    """Each call gives its images' scores, (N, 1), and keeps them for `aggregate`."""

    def __init__(self, reduction: str = "mean", get_not_nans: bool = False) -> None:
        self.reduction, self.get_not_nans = reduction, get_not_nans
        self.reset()

    @abstractmethod
    def _compute_metric(self, y_pred: Tensor, y: Tensor) -> Tensor: ...

    def __call__(self, y_pred: Tensor | Sequence[Tensor], y: Tensor | Sequence[Tensor]) -> Tensor:
        """Of two batches, or of two lists of images."""
        if isinstance(y_pred, Tensor) and isinstance(y, Tensor):
            batches = [(y_pred, y)]
        else:
            batches = [(one[None], other[None]) for one, other in zip(y_pred, y, strict=True)]
        scores = torch.cat([self._compute_metric(a.detach(), b.detach()) for a, b in batches])
        self.extend(scores)
        return scores

    def reset(self) -> None:
        self._scores: list[Tensor] = []

    def extend(self, scores: Tensor) -> None:
        self._scores.append(scores)

    def get_buffer(self) -> Tensor | None:
        """Every score since `reset`. In a process group, every rank must ask, and gets them all."""
        own = torch.cat(self._scores) if self._scores else None
        if not (distributed.is_available() and distributed.is_initialized()):
            return own
        everyone: list[Any] = [None] * distributed.get_world_size()
        distributed.all_gather_object(everyone, None if own is None else own.cpu())
        parts = [part for part in everyone if part is not None]
        return torch.cat(parts).to("cpu" if own is None else own.device) if parts else None

    def aggregate(self, reduction: str | None = None) -> Tensor | tuple[Tensor, Tensor]:
        """It leaves out NaNs; with `get_not_nans`, the count of the other scores follows."""
        op = type(self).__name__
        if (scores := self.get_buffer()) is None:
            raise ValueError(f"{op}: there is nothing to aggregate before the first call")
        reduction = _monai.option(op, "reduction", reduction or self.reduction, *_REDUCTIONS)
        counts = (~scores.isnan()).float()
        if reduction != "none":
            axes = _AXES[reduction.removeprefix("mean").removeprefix("sum")]
            scores, counts = scores.nansum(axes), counts.sum(axes)
        if reduction.startswith("mean"):
            scores = torch.atleast_1d(scores / counts.clamp(min=1))
        return (scores, counts) if self.get_not_nans else scores
