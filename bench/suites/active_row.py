"""The backward pass of a linear layer: the gradients of x, the weight and the bias."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import halofuse
from bench import timing
from bench.report import Report, Row, shape_name

Shape = tuple[int, int, int]  # samples, inputs, outputs
Case = tuple[Shape, torch.dtype, float]
SHARES = (0.01, 0.1, 0.5)
LARGE, SMALL = (8192, 4096, 4096), (2048, 768, 3072)


class Recipe(torch.autograd.Function):
    """What one writes in plain PyTorch, with the indices found beforehand."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight, rows)
        return F.linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, weight, rows = ctx.saved_tensors
        columns = grad_y.index_select(1, rows)
        return (
            columns @ weight.index_select(0, rows),
            torch.zeros_like(weight).index_copy_(0, rows, columns.t() @ x),
            weight.new_zeros(len(weight)).index_copy_(0, rows, columns.sum(0)),
            None,
        )


def backward_passes(
    shape: Shape, dtype: torch.dtype, share: float, device: str
) -> dict[str, timing.Work]:
    samples, inputs, outputs = shape
    *leaves, grad_y = (
        torch.randn(size, dtype=dtype, device=device)
        for size in ((samples, inputs), (outputs, inputs), (outputs,), (samples, outputs))
    )
    leaves = [leaf.requires_grad_() for leaf in leaves]
    mask = torch.randperm(outputs, device=device) < round(share * outputs)
    linear = partial(halofuse.active_row_linear, *leaves, exact_input_grad=False)  # as the recipe
    results = {
        "dense": F.linear(*leaves),
        "recipe": Recipe.apply(*leaves, mask.nonzero().view(-1)),
        "ActiveRows": linear(halofuse.ActiveRows(mask)),
        "bare mask": linear(mask),
    }
    works = {
        name: partial(torch.autograd.grad, y, leaves, grad_y, retain_graph=True)
        for name, y in results.items()
    }
    # A time counts only for the right answer.
    limit, expected = max(torch.finfo(dtype).eps, 1e-5), works["recipe"]()
    for name in ("ActiveRows", "bare mask"):
        for ours, theirs in zip(works[name](), expected, strict=True):
            if not (ours - theirs).float().norm() <= limit * theirs.float().norm():
                raise AssertionError(f"{name} and the recipe disagree at {shape}, {dtype}, {share}")
    return works


def cases(*shapes: Shape) -> list[Case]:
    return list(itertools.product(shapes, (torch.float32, torch.bfloat16), SHARES))


def rows_of(
    device: str, chosen: list[Case], measure: Callable[[dict[str, timing.Work]], dict[str, float]]
) -> Iterator[Row]:
    for shape, dtype, share in chosen:
        times = measure(backward_passes(shape, dtype, share, device))
        yield {
            "N×In×Out": shape_name(shape),
            "dtype": str(dtype).removeprefix("torch."),
            "active": f"{share:.0%} ({round(share * shape[2])})",
            **times,
            "better peer / ActiveRows": min(times["dense"], times["recipe"]) / times["ActiveRows"],
            "dense / bare mask": times["dense"] / times["bare mask"],
        }


def on_cuda(report: Report) -> None:
    def gpu_times(works: dict[str, timing.Work]) -> dict[str, float]:
        return {name: timing.gpu_time(work) for name, work in works.items()}

    # The recipe's products are far quicker where the count happens to be a multiple of 8.
    aligned = [(LARGE, torch.bfloat16, count / LARGE[2]) for count in (408, 416)]
    chosen = cases(LARGE) + aligned + cases(SMALL)
    report.table("Linear backward, GPU time in µs", rows_of("cuda", chosen, gpu_times))
    chosen = [(shape, torch.bfloat16, 0.1) for shape in (LARGE, SMALL)]
    report.table("Linear backward, wall time in µs", rows_of("cuda", chosen, timing.gpu_wall_times))


def on_cpu(report: Report) -> None:
    def milliseconds(works: dict[str, timing.Work]) -> dict[str, float]:
        return {name: time / 1000 for name, time in timing.alternating_times(works, 15).items()}

    report.table(
        "Linear backward, ms", rows_of("cpu", cases(SMALL, (256, 1024, 1024)), milliseconds)
    )
