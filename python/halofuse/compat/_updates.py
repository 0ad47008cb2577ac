"""How a batch enters the state of torchmetrics' SSIM metrics. It does not import torchmetrics."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from halofuse._base.arguments import errors_named
from halofuse.compat import _measures

_OPTIONS = ("gaussian_kernel", "sigma", "kernel_size", "data_range", "k1", "k2")


def _options_of(metric: object, *own: str) -> dict[str, Any]:
    return {"reduction": "none", **{name: getattr(metric, name) for name in (*_OPTIONS, *own)}}


def _add(metric: Any, scores: Tensor) -> None:
    if isinstance(metric.similarity, list):
        metric.similarity.append(scores)
    else:
        metric.similarity += scores.sum()
        metric.total += len(scores)


def ssim(self: Any, preds: Tensor, target: Tensor) -> None:
    options = _options_of(self, "return_full_image", "return_contrast_sensitivity")
    with errors_named(type(self).__name__):
        scores = _measures.structural_similarity_index_measure(preds, target, **options)
    if isinstance(scores, tuple):
        scores, extra = scores
        self.image_return.append(extra)
    _add(self, scores)


def ms_ssim(self: Any, preds: Tensor, target: Tensor) -> None:
    options = _options_of(self, "betas", "normalize")
    measure = _measures.multiscale_structural_similarity_index_measure
    with errors_named(type(self).__name__):
        _add(self, measure(preds, target, **options))
