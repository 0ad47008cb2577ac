"""What a metric's look at its images' values costs: calls without `data_range`, and with it."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch

import halofuse
from bench import timing
from bench.report import Report, Row, shape_name

SHAPES = (1, 3, 1080, 1920), (1, 3, 32, 32)
METRICS = halofuse.ssim, halofuse.l1_ssim_loss_and_grad, halofuse.psnr

# From a call that looks and one that does not: the latter's time, and what the look adds.
Measure = Callable[[timing.Work, timing.Work], tuple[float, float]]


def _thread_time(work: timing.Work) -> float:
    start = time.thread_time()
    work()
    return 1e6 * (time.thread_time() - start)


def _on_one_thread(looking: timing.Work, plain: timing.Work) -> tuple[float, float]:
    """Wall times vary by more than the look takes, so these are CPU times of neighbouring calls."""
    rounds = [[_thread_time(work) for work in (looking, plain, plain, looking)] for _ in range(201)]
    return (
        statistics.median((b + c) / 2 for _, b, c, _ in rounds),
        statistics.median((a - b - c + d) / 2 for a, b, c, d in rounds),
    )


def _on_gpu(looking: timing.Work, plain: timing.Work) -> tuple[float, float]:
    times = timing.gpu_wall_times({"looking": looking, "plain": plain})
    return times["plain"], times["looking"] - times["plain"]


def _rows(device: str, measure: Measure) -> Iterator[Row]:
    for shape in SHAPES:
        noise = torch.rand((2, *shape), device=device)
        # Black pixels tell nothing, so the CPU's grid goes on to its last point.
        for content, (x, y) in (("noise", noise), ("black", 0 * noise)):
            for metric in METRICS:
                plain, added = measure(partial(metric, x, y), partial(metric, x, y, data_range=1.0))
                yield {
                    "images": f"{shape_name(shape)}, {content}",
                    "call": metric.__name__,
                    "with a range, µs": plain,
                    "added without, µs": added,
                    "%": 100 * added / plain,
                }


def on_cuda(report: Report) -> None:
    report.table("The look at the values, in repeated calls' wall time", _rows("cuda", _on_gpu))


def on_cpu(report: Report) -> None:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        report.table("The look at the values, on one thread", _rows("cpu", _on_one_thread))
    finally:
        torch.set_num_threads(threads)
