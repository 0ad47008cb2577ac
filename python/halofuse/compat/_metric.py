"""The one part of the drop-ins that imports torchmetrics."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from halofuse.compat import _measures, _updates

try:
    from torchmetrics import image
    from torchmetrics.utilities.distributed import gather_all_tensors
except ImportError as error:
    raise ImportError(
        "a metric class needs torchmetrics (pip install torchmetrics); the functions do not"
    ) from error


def _even_out_batches(metric: Any, gather: Any, process_group: Any) -> None:
    """torchmetrics gathers unreduced scores a batch at a time, which hangs or aborts unless every
    rank has as many batches."""
    if isinstance(batches := metric.similarity, list):
        count = torch.tensor(len(batches), device=metric.device)
        most = int(max(gather(count, group=process_group or metric.process_group)))
        like = batches[0] if batches else metric.total
        metric.similarity = batches + [like.new_empty(0)] * (most - len(batches))


class StructuralSimilarityIndexMeasure(image.StructuralSimilarityIndexMeasure):
    """torchmetrics' metric, with its state, syncing and plots, updated by halofuse's kernels."""

    similarity: Any
    image_return: Any

    def update(self, preds: Tensor, target: Tensor) -> None:
        _updates.ssim(self, preds, target)

    def _sync_dist(self, dist_sync_fn: Any = gather_all_tensors, process_group: Any = None) -> None:
        has_maps = self.return_full_image or self.return_contrast_sensitivity
        if has_maps and isinstance(self.similarity, list) and self.similarity:
            # Maps are gathered rank by rank, so their scores must be.
            self.similarity = [torch.cat(self.similarity)]
        _even_out_batches(self, dist_sync_fn, process_group)
        super()._sync_dist(dist_sync_fn, process_group)
        if has_maps and isinstance(self.image_return, Tensor):
            self.image_return = [self.image_return]  # `compute` refuses them as they are gathered.


class MultiScaleStructuralSimilarityIndexMeasure(image.MultiScaleStructuralSimilarityIndexMeasure):
    """torchmetrics' metric, updated by halofuse's kernels."""

    def update(self, preds: Tensor, target: Tensor) -> None:
        _updates.ms_ssim(self, preds, target)

    def _sync_dist(self, dist_sync_fn: Any = gather_all_tensors, process_group: Any = None) -> None:
        _even_out_batches(self, dist_sync_fn, process_group)
        super()._sync_dist(dist_sync_fn, process_group)


class PeakSignalNoiseRatio(image.PeakSignalNoiseRatio):
    """torchmetrics' metric, updated by halofuse's kernels."""

    sum_squared_error: Any
    total: Any

    def update(self, preds: Tensor, target: Tensor) -> None:
        if self.data_range is None:  # In the releases that allow this, the metric tracks the range.
            return super().update(preds, target)
        x, y = (t if t.is_floating_point() else t.float() for t in (preds, target))
        if self.clamping_fn is not None:
            x, y = self.clamping_fn(x), self.clamping_fn(y)
        errors, count = _measures.squared_errors(x, y, self.dim)
        if self.dim is None:
            self.sum_squared_error += errors
            self.total += count
        else:
            self.sum_squared_error.append(errors)
            self.total.append(torch.full_like(errors, count, dtype=torch.int64))
