"""SSIM off its default case: maps, fused-ssim's raw kernels, other windows, and Metal's kernel."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import halofuse
from bench import timing
from bench.report import Report, Row, peer, shape_name
from bench.suites.ssim import FULL_HD, Metric, images, ours, training, value_only
from halofuse.compat import fused_ssim

C1, C2 = 0.01**2, 0.03**2
DEPTH_BATCH = (12, 3, 192, 640)


def _row(call: str, mine: timing.Work, theirs: timing.Work, *, portable: bool = False) -> Row:
    """Each work returns tensors, and a time counts only if the two sides agree on them."""
    kernels: AbstractContextManager[object] = (
        halofuse.force_kernels(general_cuda=True) if portable else nullcontext()
    )
    with kernels:
        results: list[Any] = [mine(), theirs()]
        for actual, expected in zip(*results, strict=True):
            if not (actual - expected).norm() <= 1e-3 * expected.norm():
                raise AssertionError(f"halofuse and its peer disagree: {call}")
        gpu = timing.gpu_time(mine), timing.gpu_time(theirs)
        wall = timing.gpu_wall_times({"mine": mine, "theirs": theirs})
    return {
        "call": call,
        "GPU time": gpu[0],
        "the peer's": gpu[1],
        "ratio": gpu[1] / gpu[0],
        "wall time": wall["mine"],
        "the peer's wall time": wall["theirs"],
    }


def _backward_from(upstream: Tensor, metric: Metric, x: Tensor, y: Tensor) -> timing.Work:
    return lambda: torch.autograd.grad(metric(x, y), x, upstream)


def _map_of(library: Any, x: Tensor, y: Tensor) -> Tensor:
    result: Tensor = library.FusedSSIMMap.apply(C1, C2, x, y, "same", x.requires_grad)
    return result


def _raw_kernels(library: Any, x: Tensor, y: Tensor, upstream: Tensor) -> tuple[Tensor, ...]:
    result, *partials = library.fusedssim(C1, C2, x, y, True)
    return result, *partials, library.fusedssim_backward(C1, C2, x, y, upstream, *partials)


def _pooled_loss(x: Tensor, y: Tensor) -> Tensor:
    """The photometric loss of self-supervised depth estimation, as its trainers compose it."""
    a, b = (functional.pad(image, (1, 1, 1, 1), mode="reflect") for image in (x, y))
    ma, mb, aa, bb, ab = (functional.avg_pool2d(t, 3, 1) for t in (a, b, a * a, b * b, a * b))
    numerator = (2 * ma * mb + C1) * (2 * (ab - ma * mb) + C2)
    denominator = (ma * ma + mb * mb + C1) * (aa + bb - ma * ma - mb * mb + C2)
    return 0.15 * (x - y).abs() + 0.85 * (1 - numerator / denominator)


def fused_ssim_rows(original: Any) -> Iterator[Row]:
    for shape in ((1, 3, 800, 800), FULL_HD):
        x, y = images(shape, "cuda")
        means = training(ours, x, y), training(original.fused_ssim, x, y)
        yield _row(f"value and gradient, {shape_name(shape)}", *means)
    yield _row("the same, by the portable kernel", *means, portable=True)

    upstream, libraries = torch.rand_like(y), (fused_ssim, original)
    maps = [partial(_map_of, library) for library in libraries]
    yield _row("`FusedSSIMMap`", *(value_only(side, x, y) for side in maps))
    yield _row("the same, with backward", *(_backward_from(upstream, side, x, y) for side in maps))
    raw = (partial(_raw_kernels, library, x.detach(), y, upstream) for library in libraries)
    yield _row("`fusedssim` and `fusedssim_backward`", *raw)


def depth_rows() -> Iterator[Row]:
    x, y = images(DEPTH_BATCH, "cuda")
    options: dict[str, Any] = {"window": 3, "sigma": None, "padding": "reflect"}
    fused = partial(halofuse.l1_ssim_loss, ssim_weight=0.85, reduction="none", **options)
    upstream = torch.rand_like(y)
    works = (_backward_from(upstream, side, x, y) for side in (fused, torch.compile(_pooled_loss)))
    yield _row(f"the 3×3 loss map with backward, {shape_name(DEPTH_BATCH)}", *works)


def window_rows() -> Iterator[Row]:
    x, y = images(FULL_HD, "cuda")
    default = timing.gpu_time(training(ours, x, y))
    for size in range(3, 16, 2):
        time = timing.gpu_time(training(partial(ours, window=size), x, y))
        yield {"window": str(size), "GPU time": time, "over the default": time / default}


def on_cuda(report: Report) -> None:
    if original := peer("fused_ssim"):
        report.table("Beside fused-ssim, µs", fused_ssim_rows(original))
    report.table("Beside the pooled formula under torch.compile, µs", depth_rows())
    report.table("Value and gradient at 1×3×1080×1920, µs", window_rows())


def on_cpu(report: Report) -> None:
    """The CPU has one kernel for all of these; the `ssim` suite times its options."""
