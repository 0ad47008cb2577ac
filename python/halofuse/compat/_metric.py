"""The one part of the drop-ins that imports torchmetrics."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from halofuse.compat.torchmetrics import structural_similarity_index_measure

try:
    from torchmetrics import image
    from torchmetrics.utilities.distributed import gather_all_tensors
except ImportError as error:
    raise ImportError(
        "StructuralSimilarityIndexMeasure needs torchmetrics (pip install torchmetrics); "
        "the function structural_similarity_index_measure does not"
    ) from error

_OPTIONS = (
    "gaussian_kernel",
    "sigma",
    "kernel_size",
    "data_range",
    "k1",
    "k2",
    "return_full_image",
    "return_contrast_sensitivity",
)


class StructuralSimilarityIndexMeasure(image.StructuralSimilarityIndexMeasure):
    """torchmetrics' metric, with its state, syncing and plots, updated by halofuse's kernels."""

    similarity: Any
    total: Any
    image_return: Any

    def update(self, preds: Tensor, target: Tensor) -> None:
        options = {name: getattr(self, name) for name in _OPTIONS}
        scores = structural_similarity_index_measure(preds, target, reduction="none", **options)
        if isinstance(scores, tuple):
            scores, extra = scores
            self.image_return.append(extra)
        if isinstance(self.similarity, list):
            self.similarity.append(scores)
        else:
            self.similarity += scores.sum()
            self.total += len(scores)

    def _sync_dist(self, dist_sync_fn: Any = gather_all_tensors, process_group: Any = None) -> None:
        """torchmetrics gathers unreduced scores a batch at a time, which hangs or aborts unless
        every rank has as many batches; and its `compute` refuses the maps that it has gathered."""
        has_maps = self.return_full_image or self.return_contrast_sensitivity
        if isinstance(batches := self.similarity, list):
            if has_maps and batches:  # Maps are gathered rank by rank, so their scores must be.
                batches = [torch.cat(batches)]
            count = torch.tensor(len(batches), device=self.device)
            most = int(max(dist_sync_fn(count, group=process_group or self.process_group)))
            like = batches[0] if batches else self.total
            self.similarity = batches + [like.new_empty(0)] * (most - len(batches))
        super()._sync_dist(dist_sync_fn, process_group)
        if has_maps and isinstance(self.image_return, Tensor):
            self.image_return = [self.image_return]
