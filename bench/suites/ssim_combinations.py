"""Options in combination, none of which should fall off the fast kernels."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

import halofuse
from bench import timing
from bench.report import Report, Row, peer, shape_name
from bench.suites.ssim import FULL_HD, images, training

Options = dict[str, Any]
DRAWS = 100
fused = partial(halofuse.l1_ssim_loss, padding="zeros")


def with_gradients(function: Callable[..., Any], options: Options) -> Callable[[], list[Tensor]]:
    """It gives the loss and every gradient. A map's come from a full upstream map."""
    # Leaves of its own: torch can deadlock when threads first use the same one together.
    leaves = {
        name: value.detach().requires_grad_()
        for name, value in options.items()
        if isinstance(value, Tensor) and value.requires_grad
    }
    options, sources = options | leaves, list(leaves.values())
    is_map = options.get("reduction") == "none"
    upstream = options["y"].detach().float().contiguous() if is_map else None

    def work() -> list[Tensor]:
        outputs = function(**options)
        loss = outputs[0] if isinstance(outputs, tuple) else outputs
        return [loss, *torch.autograd.grad(loss, sources, upstream)]

    return work


def compile_all(works: Iterable[timing.Work]) -> None:
    """On every core, since each kernel takes seconds."""

    def run(work: timing.Work) -> None:
        with torch.autograd.set_multithreading_enabled(False):
            work()

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(run, works))


def _named_calls(device: str) -> dict[str, timing.Work]:
    x, y = images(FULL_HD, device)
    weight = torch.rand_like(y[:, :1])
    halves = {"x": x.detach().half().requires_grad_(), "y": y.half()}
    options: dict[str, Options] = {
        "none": {},
        "`pixel_weight`, window 7": {"pixel_weight": weight, "window": 7},
        "a multiplying mask, window 5": {"mask": weight, "mask_mode": "multiply", "window": 5},
        "`adjusted`, window 9": {"adjusted": (0.9 * x.detach()).requires_grad_(), "window": 9},
        "float16, with a `pixel_weight`": {**halves, "pixel_weight": weight.half()},
        "a weighted map, with its backward pass": {"pixel_weight": weight, "reduction": "none"},
        "window 17": {"window": 17},
        "window 21": {"window": 21},
        "a float64 target": {"y": y.double()},
    }
    calls = {name: {"x": x, "y": y, **given} for name, given in options.items()}
    for channels in (16, 31, 64):  # about as many elements in each
        x, y = images((1, channels, 1080, 5760 // channels), device, interleaved=True)
        calls[f"channels last, {shape_name(x.shape)}"] = {"x": x, "y": y, "channel_axis": 1}
    return {name: with_gradients(fused, call) for name, call in calls.items()}


def _named_rows() -> Iterator[Row]:
    works = _named_calls("cuda")
    compile_all(works.values())
    gpu = {name: timing.gpu_time(work) for name, work in works.items()}
    wall = timing.gpu_wall_times(works, 5)
    for name, time in gpu.items():
        yield {
            "options": name,
            "GPU µs": time,
            "over the plain loss": time / gpu["none"],
            "wall µs": wall[name],
        }


def _peer_rows(fused_ssim: Callable[[Tensor, Tensor], Tensor]) -> Iterator[Row]:
    def theirs(x: Tensor, y: Tensor) -> Tensor:
        y = y / 255
        similarity = fused_ssim(x.permute(2, 0, 1)[None], y.permute(2, 0, 1)[None])
        return 0.8 * F.l1_loss(x, y) + 0.2 * (1 - similarity)

    x, y = images((1080, 1920, 3), "cuda")
    y = (255 * y).byte()
    works = {
        "ours": training(partial(fused, channel_axis=-1), x, y),
        "theirs": training(theirs, x, y),
    }
    _check_agreement("(H, W, C)", *(work() for work in works.values()), 1e-3)
    gpu = {name: timing.gpu_time(work) for name, work in works.items()}
    wall = timing.gpu_wall_times(works, 11)
    for name, times in {"GPU": gpu, "wall": wall}.items():
        yield {
            "time": name,
            "halofuse, µs": times["ours"],
            "L1 and fused-ssim, µs": times["theirs"],
            "ratio": times["theirs"] / times["ours"],
        }


def _draw(choose: random.Random, x: Tensor, y: Tensor) -> tuple[str, Options]:
    """A name, and the arguments of a loss with at least one of a trainer's additions."""
    dtype = choose.choice([torch.float32, torch.float32, torch.float16, torch.bfloat16])
    layout = choose.choice([torch.contiguous_format, torch.channels_last])
    target = choose.choice(["fixed", "fixed", "uint8", "learned"])
    x, y = (image.detach().to(dtype, memory_format=layout, copy=True) for image in (x, y))
    plane = torch.rand_like(y[:, :1], memory_format=torch.contiguous_format)
    additions: dict[str, Options] = {
        "weight": {"pixel_weight": plane.clone().requires_grad_(choose.random() < 0.5)},
        "multiply": {"mask": plane > 0.1, "mask_mode": "multiply"},
        "adjusted": {"adjusted": (0.9 * x).requires_grad_()},
        "return_map": {"return_map": True},
    }
    chosen = choose.sample(sorted(additions), choose.choice([1, 1, 2, 3]))
    plain = {
        "window": choose.choice([3, 5, 7, 9, 11]),
        "padding": choose.choice(["zeros", "reflect", "replicate"]),
        "reduction": choose.choice(["mean", "mean", "mean", "none"]),
    }
    if "multiply" not in chosen and choose.random() < 0.25:
        additions["hide"] = {"mask": plane > 0.1}
        chosen.append("hide")
    y = (255 * y.float()).byte() if target == "uint8" else y.requires_grad_(target == "learned")
    options = {"x": x.requires_grad_(), "y": y, **plain}
    for name in chosen:
        options |= additions[name]
    words = [dtype, layout, f"{target} target", *plain.values(), *chosen]
    return ", ".join(str(word).removeprefix("torch.") for word in words), options


def composed(
    x: Tensor,
    y: Tensor,
    *,
    reduction: str,
    mask: Tensor | None = None,
    mask_mode: str = "hide",
    pixel_weight: Tensor | None = None,
    adjusted: Tensor | None = None,
    return_map: bool = False,
    **window: Any,
) -> Tensor | tuple[Tensor, Tensor]:
    """The same loss from calls with no additions and from torch, in as few passes as will do."""

    def in_range(image: Tensor) -> Tensor:
        return image if image.is_floating_point() else image / 255

    if mask is not None and mask_mode == "multiply":
        x, y, adjusted = x * mask, y * mask, None if adjusted is None else adjusted * mask
        mask = None
    if pixel_weight is None and adjusted is None and not return_map:
        return halofuse.l1_ssim_loss(x, y, reduction=reduction, mask=mask, **window)

    def mean(terms: Tensor) -> Tensor:
        if pixel_weight is not None:
            terms = terms * pixel_weight
        if mask is not None:
            terms = terms * mask
        if reduction == "none":
            return terms
        return terms.mean() if mask is None else terms.sum() / (len(x[0]) * mask.sum())

    if adjusted is None and not return_map:
        return mean(halofuse.l1_ssim_loss(x, y, reduction="none", mask=mask, **window))
    distances = ((x if adjusted is None else adjusted).float() - in_range(y)).abs()
    if pixel_weight is None and not return_map and reduction == "mean":
        return 0.8 * mean(distances) + 0.2 * (1 - halofuse.ssim(x, y, mask=mask, **window))
    errors = 1 - halofuse.ssim(x, y, reduction="none", mask=mask, **window)
    loss = mean(torch.lerp(distances, errors, 0.2))
    return (loss, errors.detach()) if return_map else loss


def _check_agreement(
    name: str, actual: Iterable[Tensor], expected: Iterable[Tensor], tolerance: float
) -> None:
    for ours, theirs in zip(actual, expected, strict=True):
        if not (ours.float() - theirs.float()).norm() <= tolerance * theirs.float().norm():
            raise AssertionError(f"the two sides disagree: {name}")


def _sweep_rows(device: str, shape: tuple[int, ...]) -> Iterator[Row]:
    choose, pair = random.Random(0), images(shape, device)
    draws = [_draw(choose, *pair) for _ in range(DRAWS)]
    sides = [
        (with_gradients(halofuse.l1_ssim_loss, options), with_gradients(composed, options))
        for _, options in draws
    ]
    compile_all(work for both in sides for work in both)
    for (name, options), (ours, theirs) in zip(draws, sides, strict=True):
        # A mean's gradients are below float16's normal range, so they are compared in maps only.
        dtype = options["x"].dtype
        count = 1 if dtype is torch.float16 and options["reduction"] == "mean" else None
        _check_agreement(name, ours()[:count], theirs()[:count], 1e-3 + 4 * torch.finfo(dtype).eps)
        times = timing.gpu_time(ours, 5), timing.gpu_time(theirs, 5)
        yield {
            "options": name,
            "GPU µs": times[0],
            "composed, GPU µs": times[1],
            "ratio": times[1] / times[0],
        }


def on_cuda(report: Report) -> None:
    report.table(f"Options in combination at {shape_name(FULL_HD)}", _named_rows())
    if original := peer("fused_ssim"):
        report.table("(H, W, C) float32 beside uint8, at 1080p", _peer_rows(original.fused_ssim))
    rows = sorted(_sweep_rows("cuda", FULL_HD), key=itemgetter("ratio"))
    report.table(f"{DRAWS} random combinations, the least gain first", rows)


def on_cpu(report: Report) -> None:
    times = timing.alternating_times(_named_calls("cpu"), 7)
    rows = (
        {"options": name, "ms": time / 1000, "over the plain loss": time / times["none"]}
        for name, time in times.items()
    )
    report.table(f"Options in combination at {shape_name(FULL_HD)}", rows)
