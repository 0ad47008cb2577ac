"""The one part of the drop-ins that imports torchmetrics."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from halofuse.compat.torchmetrics import structural_similarity_index_measure

try:
    from torchmetrics import image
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
