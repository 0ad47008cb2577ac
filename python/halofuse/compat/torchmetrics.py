"""Drop-ins for torchmetrics' SSIM, MS-SSIM and PSNR.

Only the classes, which join torchmetrics' own machinery, need torchmetrics to be installed.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from halofuse.compat._measures import (
    multiscale_structural_similarity_index_measure,
    peak_signal_noise_ratio,
    structural_similarity_index_measure,
)

if TYPE_CHECKING:
    from halofuse.compat._metric import (
        MultiScaleStructuralSimilarityIndexMeasure,
        PeakSignalNoiseRatio,
        StructuralSimilarityIndexMeasure,
    )

__all__ = [
    "MultiScaleStructuralSimilarityIndexMeasure",
    "PeakSignalNoiseRatio",
    "StructuralSimilarityIndexMeasure",
    "multiscale_structural_similarity_index_measure",
    "peak_signal_noise_ratio",
    "structural_similarity_index_measure",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("halofuse.compat._metric"), name)
