"""conv2d and integrated_conv, forward and backward, through the public call."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

import halofuse
from bench import timing
from bench.report import Report, Row, shape_name

Operator = Callable[..., Tensor]
LAYOUTS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}


class Layer(NamedTuple):
    """A depthwise layer. Its kernel is square unless it has a `width`."""

    shape: tuple[int, int, int, int]
    side: int
    width: int | None = None

    @property
    def kernel(self) -> tuple[int, int]:
        return self.side, self.width or self.side

    def __str__(self) -> str:
        return f"{shape_name(self.shape)}, {shape_name(self.kernel)}"


GPU_LAYERS = [
    Layer((64, 96, 56, 56), 3),
    Layer((64, 96, 56, 56), 5),
    Layer((64, 96, 56, 56), 7),
    Layer((64, 192, 28, 28), 7),
    Layer((64, 384, 14, 14), 7),
    Layer((64, 768, 7, 7), 7),
    Layer((64, 128, 56, 56), 13),
    Layer((64, 384, 32, 32), 31),
    Layer((64, 512, 14, 14), 27),
    Layer((64, 124, 56, 56), 51, 5),
]
# The last stages of mobile networks, where an image is smaller than any tile.
SMALL_IMAGES = [
    Layer((images, 1152, side, side), kernel)
    for kernel in (5, 7)
    for images, side in ((256, 7), (256, 4), (128, 9))
]
CPU_LAYERS = [Layer((4, 64, 56, 56), side) for side in (3, 5, 7, 13, 31)]

# Where "auto" has the closest calls: little work, or few taps.
SMALL_LAYERS = [
    Layer((1, 96, 14, 14), 7),
    Layer((1, 96, 14, 14), 13),
    Layer((4, 96, 56, 56), 7),
    Layer((64, 768, 7, 7), 7),
    Layer((64, 384, 14, 14), 5),
    Layer((64, 384, 14, 14), 3),
    Layer((4, 96, 56, 56), 3),
    Layer((64, 96, 56, 56), 3),
]

# The output's shape, and the kernel's.
GPU_INTEGRATED = [
    ((16, 64, 64, 64), (5, 5)),
    ((8, 128, 80, 400), (5, 5)),
    ((32, 256, 1, 1000), (1, 31)),
]
CPU_INTEGRATED = [*GPU_INTEGRATED, ((4, 32, 64, 64), (5, 5)), ((8, 64, 1, 1000), (1, 31))]


def training(
    operator: Operator, tensors: Sequence[Tensor], upstream: Tensor
) -> Callable[[], Sequence[Tensor]]:
    def step() -> Sequence[Tensor]:
        output = operator(*tensors)
        return output.detach(), *torch.autograd.grad(output, tensors, upstream)

    return step


def check_agreement(name: str, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    """A time counts only for the right answer. cuDNN may round float32 operands to 10 bits."""
    for mine, theirs in zip(actual, expected, strict=True):
        limit = 2e-3 if mine.dtype is torch.float32 else 2e-2
        if not (mine.float() - theirs.float()).norm() < limit * theirs.float().norm():
            raise AssertionError(f"PyTorch and halofuse disagree at {name}")


def times_of(works: dict[str, timing.Work], device: str) -> dict[str, float]:
    """Slow work varies little, and is repeated only three times."""
    if device == "cpu":
        first = timing.alternating_times(works, 3)
        quick = {name: work for name, work in works.items() if first[name] < 500_000}
        return first | timing.alternating_times(quick)
    first = {name: timing.gpu_time(work, 3) for name, work in works.items()}
    return first | {
        name: timing.gpu_time(work, 15) for name, work in works.items() if first[name] < 5000
    }


def layer_steps(
    layer: Layer, dtype: torch.dtype, device: str, has_bias: bool = True
) -> dict[str, timing.Work]:
    """PyTorch, "native" and "auto", in each layout."""
    channels = layer.shape[1]
    options = {"padding": tuple(side // 2 for side in layer.kernel), "groups": channels}
    shapes = [layer.shape, (channels, 1, *layer.kernel), layer.shape]
    bias = torch.randn(channels, dtype=dtype, device=device, requires_grad=True)
    steps: dict[str, timing.Work] = {}
    for name, layout in LAYOUTS.items():
        input, weight, upstream = (
            torch.randn(shape, dtype=dtype, device=device).to(memory_format=layout)
            for shape in shapes
        )
        tensors = [input.requires_grad_(), weight.requires_grad_(), *[bias] * has_bias]
        theirs = steps[f"PyTorch {name}"] = training(
            partial(F.conv2d, **options), tensors, upstream
        )
        expected = theirs()
        for backend in ("native", "auto"):
            ours = training(partial(halofuse.conv2d, **options, backend=backend), tensors, upstream)
            check_agreement(str(layer), ours(), expected)
            steps[f"{backend} {name}"] = ours
    return steps


def layer_rows(
    layers: Sequence[Layer], dtype: torch.dtype, device: str, has_bias: bool = True
) -> Iterator[Row]:
    for layer in layers:
        steps = layer_steps(layer, dtype, device, has_bias)
        # A step is slower after one that has flushed the caches. In this order, PyTorch and "auto"
        # follow the same work wherever they run the same kernels.
        times: dict[str, float] = {}
        for sides in (("PyTorch", "auto"), ("native",)):
            names = [f"{side} {name}" for side in sides for name in LAYOUTS]
            times |= times_of({name: steps[name] for name in names}, device)
        theirs, auto = (
            [times[f"{side} {name}"] for name in LAYOUTS] for side in ("PyTorch", "auto")
        )
        names = [name for name in sorted(steps) if not name.startswith("auto")]
        last = {name: steps[name] for name in names if name.endswith("NHWC")}
        wall = timing.gpu_wall_times(last, 3) if device == "cuda" else {}
        yield {
            "Input, kernel": str(layer),
            **{name: times[name] for name in names},
            **{f"{name}, wall": time for name, time in wall.items()},
            "auto, best over best": min(theirs) / min(auto),
            "auto, least in one layout": min(a / b for a, b in zip(theirs, auto, strict=True)),
        }


def small_rows() -> Iterator[Row]:
    """PyTorch's time over that of "native", where the host may set the pace."""
    for layer in SMALL_LAYERS:
        row: dict[str, object] = {"Input, kernel": str(layer)}
        for dtype in ("float32", "float16", "bfloat16"):
            steps = layer_steps(layer, getattr(torch, dtype), "cuda", has_bias=False)
            for layout in LAYOUTS:
                sides = {side: steps[f"{side} {layout}"] for side in ("PyTorch", "native")}
                wall = timing.gpu_wall_times(sides, 3)
                theirs, ours = (timing.gpu_time(work, 5) for work in sides.values())
                ratios = wall["PyTorch"] / wall["native"], theirs / ours
                row[f"{dtype} {layout}"] = "{:.2f} / {:.2f}".format(*ratios)
        yield row


def integrated_formula(input: Tensor, pos_add: Tensor, pos_mul: Tensor) -> Tensor:
    """A tap at a time, which is quicker than unfolding all of them."""
    _, rows, columns = pos_add.shape
    src, dest = input.chunk(2, 1)
    padded = F.pad(src, (columns // 2, columns // 2, rows // 2, rows // 2))
    output = torch.zeros_like(dest)
    for i in range(rows):
        for j in range(columns):
            window = padded[..., i : i + dest.shape[2], j : j + dest.shape[3]]
            inner = window + dest + pos_add[:, i, j, None, None]
            output = output.addcmul(pos_mul[:, i, j, None, None], inner.relu_())
    return output


def integrated_rows(
    cases: Sequence[tuple[tuple[int, ...], tuple[int, ...]]], device: str
) -> Iterator[Row]:
    for shape, kernel in cases:
        name = f"{shape_name(shape)}, {shape_name(kernel)}"
        sizes = [(shape[0], 2 * shape[1], *shape[2:]), *[(shape[1], *kernel)] * 2]
        tensors = [torch.randn(size, device=device, requires_grad=True) for size in sizes]
        upstream = torch.randn(shape, device=device)
        theirs, ours = (
            training(f, tensors, upstream) for f in (integrated_formula, halofuse.integrated_conv)
        )
        check_agreement(name, ours(), theirs())
        steps: dict[str, timing.Work] = {"PyTorch operators": theirs, "halofuse": ours}
        times = times_of(steps, device)
        # Four instructions a term forward and six backward; eight planes of four bytes.
        outputs = math.prod(shape)
        yield {
            "Output, kernel": name,
            **times,
            "Speed-up": times["PyTorch operators"] / times["halofuse"],
            "Floor": timing.floor(device, 10 * math.prod(kernel) * outputs, 32 * outputs),
        }


def on_cuda(report: Report) -> None:
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        # PyTorch gives a bias passes of its own, which would flatter the tensor cores.
        rows = layer_rows(GPU_LAYERS, torch.bfloat16, "cuda", has_bias=False)
        report.table("Depthwise conv2d, bfloat16, no bias, forward and backward, GPU µs", rows)
        rows = layer_rows(SMALL_IMAGES, torch.bfloat16, "cuda", has_bias=False)
        report.table("Small images, bfloat16, no bias, forward and backward, GPU µs", rows)
        rows = layer_rows(GPU_LAYERS, torch.float32, "cuda")
        report.table("Depthwise conv2d, float32, forward and backward, GPU µs", rows)
        report.table("Close calls, no bias, speed-up in wall time / GPU time", small_rows())
    rows = integrated_rows(GPU_INTEGRATED, "cuda")
    report.table("integrated_conv, float32, forward and backward, GPU µs", rows)


def on_cpu(report: Report) -> None:
    rows = layer_rows(CPU_LAYERS, torch.float32, "cpu")
    report.table("conv2d, float32, forward and backward, µs", rows)
    rows = integrated_rows(CPU_INTEGRATED, "cpu")
    report.table("integrated_conv, float32, forward and backward, µs", rows)
