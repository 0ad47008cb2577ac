"""The drop-ins beside the libraries that they stand in for, with the same arguments."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from bench import timing
from bench.report import Report, Row, peer
from bench.suites.ssim import FULL_HD, check_agreement, images, training, value_only
from halofuse.compat import skimage, torchmetrics


def _skimage_rows(metrics: Any) -> Iterator[Row]:
    x, y = (t[0].detach().permute(1, 2, 0).contiguous().numpy() for t in images(FULL_HD, "cpu"))
    cases = [
        ("uint8", 255, False),
        ("uint8", 255, True),
        ("float32", 1, False),
        ("float64", 1, False),
    ]
    for dtype, peak, gaussian in cases:
        pair = [(peak * image).astype(dtype) for image in (x, y)]
        options = {"data_range": peak, "channel_axis": -1, "gaussian_weights": gaussian}
        works = {
            "halofuse, ms": partial(skimage.structural_similarity, *pair, **options),
            "scikit-image, ms": partial(metrics.structural_similarity, *pair, **options),
        }
        np.testing.assert_allclose(*(work() for work in works.values()), atol=1e-5)
        times = {name: time / 1000 for name, time in timing.alternating_times(works, 7).items()}
        yield {
            "dtype": dtype,
            "window": "Gaussian, 11" if gaussian else "uniform, 7",
            **times,
            "ratio": times["scikit-image, ms"] / times["halofuse, ms"],
        }


def _torchmetrics_rows(functional: Any) -> Iterator[Row]:
    x, y = images(FULL_HD, "cuda")
    for data_range in (1.0, None):
        sides = [
            partial(library.structural_similarity_index_measure, data_range=data_range)
            for library in (torchmetrics, functional)
        ]
        check_agreement("torchmetrics", *reversed(sides), x, y)
        for name, make in (("value", value_only), ("value and gradient", training)):
            ours, theirs = (timing.gpu_time(make(side, x, y)) for side in sides)
            yield {
                "data_range": str(data_range),
                "call": name,
                "halofuse, µs": ours,
                "torchmetrics, µs": theirs,
                "ratio": theirs / ours,
            }


def on_cuda(report: Report) -> None:
    torch.backends.cudnn.benchmark = True
    if functional := peer("torchmetrics.functional.image"):
        report.table("The torchmetrics drop-in at 1×3×1080×1920", _torchmetrics_rows(functional))


def on_cpu(report: Report) -> None:
    if metrics := peer("skimage.metrics"):
        report.table("The scikit-image drop-in at 1080×1920×3", _skimage_rows(metrics))
