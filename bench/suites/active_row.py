"""A linear layer's backward pass, for x, the weight and the bias; and its optimiser's step."""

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
from halofuse.nn import ActiveRowLinear
from halofuse.optim import ActiveRowAdamW

Shape = tuple[int, int, int]  # samples, inputs, outputs
Case = tuple[Shape, torch.dtype, float]
Measure = Callable[[dict[str, timing.Work]], dict[str, float]]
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
    shape: Shape,
    dtype: torch.dtype,
    share: float,
    device: str,
    layout: Callable[[Tensor], Tensor] = Tensor.contiguous,
) -> dict[str, timing.Work]:
    samples, inputs, outputs = shape
    *leaves, grad_y = (
        torch.randn(size, dtype=dtype, device=device)
        for size in ((samples, inputs), (outputs, inputs), (outputs,), (samples, outputs))
    )
    leaves = [leaf.requires_grad_() for leaf in (layout(leaves[0]), *leaves[1:])]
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


def rows_of(device: str, chosen: list[Case], measure: Measure) -> Iterator[Row]:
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


def gpu_times(works: dict[str, timing.Work]) -> dict[str, float]:
    return {name: timing.gpu_time(work) for name, work in works.items()}


def gpu_and_wall(works: dict[str, timing.Work]) -> dict[str, str]:
    gpu, wall = gpu_times(works), timing.gpu_wall_times(works, 5)
    return {name: f"{gpu[name]:.0f} / {wall[name]:.0f}" for name in works}


def layout_rows() -> Iterator[Row]:
    """A bare mask of a tenth of the rows, in bfloat16, where x is not made of aligned rows."""
    samples, inputs, outputs = LARGE
    for name, shape, layout in (
        ("contiguous", LARGE, Tensor.contiguous),
        ("transposed", LARGE, lambda x: x.t().contiguous().t()),
        ("transposed", (samples - 1, inputs, outputs), lambda x: x.t().contiguous().t()),
        ("contiguous", (samples, inputs - 1, outputs), Tensor.contiguous),
    ):
        passes = backward_passes(shape, torch.bfloat16, 0.1, "cuda", layout)
        x, grad_y = (
            torch.randn(shape[0], size, dtype=torch.bfloat16, device="cuda") for size in shape[1:]
        )
        x, mask = layout(x), torch.randperm(outputs, device="cuda") < round(0.1 * outputs)
        works: dict[str, timing.Work] = {
            "dense": passes["dense"],
            "bare mask": passes["bare mask"],
            "weight alone, dense": partial(torch.mm, grad_y.t(), x),
            "weight alone, bare mask": partial(halofuse.active_row_grad_weight, x, grad_y, mask),
        }
        yield {"N×In×Out": shape_name(shape), "x": name, **gpu_and_wall(works)}


def training_step(layer: ActiveRowLinear, optimiser: torch.optim.Optimizer, x: Tensor) -> None:
    optimiser.zero_grad()
    y = layer(x)
    y.backward(y.detach())
    optimiser.step()


def optimiser_rows(device: str, measure: Callable[[dict[str, timing.Work]], Row]) -> Iterator[Row]:
    """The optimiser alone, and a whole training step of the same layer under each optimiser."""
    side, samples = 4096, 256
    for dtype, share in ((torch.float32, 0.1), (torch.float32, 1), (torch.bfloat16, 0.1)):
        active = halofuse.ActiveRows(torch.randperm(side, device=device) < round(share * side))
        layer = ActiveRowLinear(side, side, dtype=dtype, device=device, active=active)
        fused = torch.optim.AdamW(layer.parameters(), 1e-5, fused=True)
        ours = ActiveRowAdamW(layer.parameters(), 1e-5)
        x = torch.randn(samples, side, dtype=dtype, device=device)
        training_step(layer, ours, x)
        works: dict[str, timing.Work] = {
            "fused AdamW": fused.step,
            "ActiveRowAdamW": partial(ours.step, active=dict.fromkeys(layer.parameters(), active)),
            "training, fused AdamW": partial(training_step, layer, fused, x),
            "training, ActiveRowAdamW": partial(training_step, layer, ours, x),
        }
        yield {
            "dtype": str(dtype).removeprefix("torch."),
            "active": f"{share:.0%}",
            **measure(works),
        }


def on_cuda(report: Report) -> None:
    # The recipe's products are far quicker where the count happens to be a multiple of 8.
    aligned = [(LARGE, torch.bfloat16, count / LARGE[2]) for count in (408, 416)]
    chosen = cases(LARGE) + aligned + cases(SMALL)
    report.table("Linear backward, GPU time in µs", rows_of("cuda", chosen, gpu_times))
    chosen = [(shape, torch.bfloat16, 0.1) for shape in (LARGE, SMALL)]
    report.table("Linear backward, wall time in µs", rows_of("cuda", chosen, timing.gpu_wall_times))
    report.table("Layouts of x, bfloat16, 10% active, GPU / wall time in µs", layout_rows())
    report.table("A step of 4096×4096, GPU / wall time in µs", optimiser_rows("cuda", gpu_and_wall))


def on_cpu(report: Report) -> None:
    def milliseconds(works: dict[str, timing.Work]) -> dict[str, float]:
        return {name: time / 1000 for name, time in timing.alternating_times(works, 15).items()}

    report.table(
        "Linear backward, ms", rows_of("cpu", cases(SMALL, (256, 1024, 1024)), milliseconds)
    )
    report.table("A step of 4096×4096, ms", optimiser_rows("cpu", milliseconds))
