"""How SSIM's value and gradient scale: with the image on a GPU, and with threads on the CPU."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import torch

from bench import timing
from bench.report import Report, Row, shape_name
from bench.suites.ssim import FULL_HD, SHAPES, images, ours, scaled_training, training

# Common sizes, and odd ones just past a power of two or a whole number of the kernel's strips.
NAMED_SIZES = [
    *((512, 512), (513, 513), (540, 960), (545, 980), (720, 1280), (749, 749), (800, 800)),
    *((840, 1297), (995, 995), (1024, 1024), (1025, 1025), (1080, 1920), (1081, 1921)),
    *((1920, 1080), (1063, 1600), (1440, 2560), (2048, 2048), (2049, 2049), (2160, 3840)),
    (2161, 3841),
]
ODD_SQUARES = [(side | 1, side | 1) for side in (int(512 * 1.1**step) for step in range(1, 19))]


def size_rows() -> Iterator[Row]:
    previous = None
    for size in sorted({*NAMED_SIZES, *ODD_SQUARES}, key=math.prod):
        shape = (1, 3, *size)
        time = timing.gpu_time(training(ours, *images(shape, "cuda")))
        each = 1e6 * time / math.prod(size)
        step = max(each / previous, previous / each) if previous else 1.0
        yield {"shape": shape_name(shape), "µs": time, "ps a pixel": each, "from the last": step}
        previous = each


def scaled_loss_rows() -> Iterator[Row]:
    """PyTorch's scalar kernels are timed around a loss that has nothing to compute."""
    scalar = torch.zeros((), device="cuda", requires_grad=True)
    bare, with_scalars = (
        timing.gpu_time(make(lambda x, _: x.view(()), scalar, scalar))
        for make in (training, scaled_training)
    )
    idle = timing.gpu_time(lambda: None)
    for shape in SHAPES:
        x, y = images(shape, "cuda")
        parts = {
            "plain": timing.gpu_time(training(ours, x, y)),
            "mul_": timing.gpu_time(partial(torch.rand_like(y).mul_, 0.9)) - idle,
            "scalar kernels": with_scalars - bare,
        }
        yield {
            "shape": shape_name(shape),
            **parts,
            "their sum": sum(parts.values()),
            "0.2·(1 − ssim)": timing.gpu_time(scaled_training(ours, x, y)),
        }


def thread_rows() -> Iterator[Row]:
    most = torch.get_num_threads()
    shapes = (FULL_HD, SHAPES[1])
    works = {shape_name(shape): training(ours, *images(shape, "cpu")) for shape in shapes}
    alone: dict[str, float] = {}
    try:
        for threads in sorted({most, *(2**power for power in range(most.bit_length()))}):
            torch.set_num_threads(threads)
            row: Row = {"threads": str(threads)}
            for name, work in works.items():
                time = timing.alternating_times({name: work})[name] / 1000
                row |= {
                    f"{name}, ms": time,
                    f"{name}, speed-up": alone.setdefault(name, time) / time,
                }
            yield row
    finally:
        torch.set_num_threads(most)


def on_cuda(report: Report) -> None:
    report.table("SSIM by size, value and gradient", size_rows())
    report.table("A scaled loss and its parts, µs", scaled_loss_rows())


def on_cpu(report: Report) -> None:
    report.table("SSIM by threads, value and gradient", thread_rows())
