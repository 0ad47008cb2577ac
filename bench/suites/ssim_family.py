"""MS-SSIM, value and gradient, through the public call."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import halofuse
from bench import timing
from bench.report import Report, Row, peer
from bench.suites.ssim import FULL_HD, Metric, check_agreement, images, scaled_training, training


def _rows(device: str, sides: dict[str, Metric]) -> Iterator[Row]:
    x, y = images(FULL_HD, device)
    # Libraries halve odd sides differently, so they are compared where no side is ever odd.
    crops = x[..., :1024, :], y[..., :1024, :]
    for name, metric in list(sides.items())[1:]:
        check_agreement(name, metric, sides["halofuse"], *(crop.contiguous() for crop in crops))
    works = {name: training(metric, x, y) for name, metric in sides.items()}
    if device == "cpu":
        times = timing.alternating_times(works, 7)
        yield from (
            {"library": n, "ms": t / 1000, "ratio": t / times["halofuse"]} for n, t in times.items()
        )
        return
    times = {name: timing.gpu_time(work) for name, work in works.items()}
    for name, metric in sides.items():
        yield {
            "library": name,
            "µs": times[name],
            "ratio": times[name] / times["halofuse"],
            "0.2·(1 − ssim), µs": timing.gpu_time(scaled_training(metric, x, y)),
            "MiB": timing.peak_mib(works[name]),
        }


def _run(report: Report, device: str) -> None:
    scales: dict[str, Metric] = {"halofuse": halofuse.ms_ssim}
    if device == "cuda" and (analytics := peer("frame_analytics")):
        scales["frame_analytics"] = partial(analytics.ms_ssim, data_range=1.0)
    if msssim := peer("pytorch_msssim"):
        scales["pytorch-msssim"] = partial(msssim.ms_ssim, data_range=1.0)
    report.table("MS-SSIM at 1×3×1080×1920, value and gradient", _rows(device, scales))


on_cuda = partial(_run, device="cuda")
on_cpu = partial(_run, device="cpu")
