"""conv2d's general kernels: dense, grouped, strided and dilated layers, forward and backward."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch.nn import functional as F

import halofuse
from bench import timing
from bench.report import Report, Row, shape_name
from bench.suites.conv import LAYOUTS, Operator, check_agreement, times_of, training


class Layer(NamedTuple):
    channels: int
    size: int
    outputs: int
    side: int
    stride: int = 1
    groups: int = 1
    dilation: int = 1

    def __str__(self) -> str:
        notes = [
            f"{self.side}×{self.side}",
            "depthwise" if self.groups == self.channels else f"to {self.outputs}",
            f"{self.groups} groups" * (1 < self.groups < self.channels),
            f"stride {self.stride}" * (self.stride > 1),
            f"dilation {self.dilation}" * (self.dilation > 1),
        ]
        return ", ".join([shape_name((self.channels, self.size, self.size)), *filter(None, notes)])


def layers(depthwise: int) -> list[Layer]:
    return [
        Layer(64, 56, 64, 3),
        Layer(256, 14, 256, 3),
        Layer(256, 56, 64, 1),
        Layer(128, 56, 128, 3, stride=2),
        Layer(3, 224, 64, 7, stride=2),
        Layer(256, 28, 256, 3, groups=32),
        Layer(depthwise, 56, depthwise, 3, stride=2, groups=depthwise),
        Layer(depthwise, 56, depthwise, 7, stride=2, groups=depthwise),
        Layer(depthwise, 56, depthwise, 3, groups=depthwise, dilation=2),
    ]


def steps_of(layer: Layer, images: int, dtype: torch.dtype, device: str) -> dict[str, timing.Work]:
    options = {name: getattr(layer, name) for name in ("stride", "groups", "dilation")}
    options["padding"] = layer.side // 2 * layer.dilation
    shapes = [
        (images, layer.channels, layer.size, layer.size),
        (layer.outputs, layer.channels // layer.groups, layer.side, layer.side),
        (images, layer.outputs, *[layer.size // layer.stride] * 2),
    ]
    random = partial(torch.randn, dtype=dtype, device=device)
    sides: dict[str, Operator] = {
        "PyTorch": F.conv2d,
        "native": partial(halofuse.conv2d, backend="native"),
    }
    steps: dict[str, timing.Work] = {}
    for name, layout in LAYOUTS.items():
        *operands, upstream = (random(shape).to(memory_format=layout) for shape in shapes)
        tensors = [tensor.requires_grad_() for tensor in (*operands, random(layer.outputs))]
        theirs, ours = (training(partial(f, **options), tensors, upstream) for f in sides.values())
        check_agreement(str(layer), ours(), theirs())
        steps |= {f"PyTorch {name}": theirs, f"native {name}": ours}
    return dict(sorted(steps.items()))


def rows(cases: Sequence[Layer], images: int, dtype: torch.dtype, device: str) -> Iterator[Row]:
    for layer in cases:
        steps = steps_of(layer, images, dtype, device)
        times = times_of(steps, device)
        if device == "cuda":
            times |= {f"{name}, wall": t for name, t in timing.gpu_wall_times(steps, 3).items()}
        yield {"Image, kernel": str(layer), **times}


def on_cuda(report: Report) -> None:
    cases = layers(depthwise=96)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        for name, chosen in (("float32", cases), ("bfloat16", [cases[0], *cases[-3:]])):
            title = f"General conv2d, 64 images, {name}, forward and backward, GPU µs and wall µs"
            report.table(title, rows(chosen, 64, getattr(torch, name), "cuda"))


def on_cpu(report: Report) -> None:
    title = "General conv2d, 4 images, float32, forward and backward, µs"
    report.table(title, rows(layers(depthwise=64), 4, torch.float32, "cpu"))
