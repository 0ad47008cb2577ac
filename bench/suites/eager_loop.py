"""Wall time of an eager loop, where the host's work counts, with GPU time beside it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

import halofuse
from bench import timing
from bench.report import Report, Row, peer, shape_name
from bench.suites import active_row, conv
from bench.suites.ssim import (
    FULL_HD,
    Metric,
    check_agreement,
    images,
    ours,
    scaled_training,
    training,
)
from halofuse.compat.fused_ssim import fused_ssim as drop_in

Contest = tuple[str, timing.Work, str, timing.Work]
"""What halofuse does, and its work; then the peer's name and work."""

TITLE = "An eager loop, value and gradient"
TINY, SCENE = (1, 3, 32, 32), (1, 3, 800, 800)
CONVNEXT_LAYERS = [(64, 96, 56, 56), (64, 192, 28, 28), (64, 384, 14, 14)]

loss = partial(halofuse.l1_ssim_loss, padding="zeros")


def _against_mse(device: str) -> Contest:
    x, y = images(TINY, device)
    name = f"l1_ssim_loss, {shape_name(TINY)}"
    return name, training(loss, x, y), "F.mse_loss", training(F.mse_loss, x, y)


def _through_many_sizes(device: str) -> Contest:
    """A data set whose images all differ in size, beside as many images of their mean size."""

    def in_turn(sizes: list[tuple[int, int]]) -> timing.Work:
        steps = [training(loss, *images((1, 3, *size), device)) for size in sizes]
        for step in steps:
            step()
        turns = itertools.cycle(steps)

        def take_a_turn() -> None:
            next(turns)()

        return take_a_turn

    sizes = list(itertools.product(range(33, 63), range(23, 73)))
    name = f"l1_ssim_loss, cycling through {len(sizes)} sizes"
    return name, in_turn(sizes), "one size", in_turn([(48, 48)] * len(sizes))


def _against_fused_ssim(fused: Metric) -> Iterator[Contest]:
    def composed(x: Tensor, y: Tensor) -> Tensor:
        return 0.8 * F.l1_loss(x, y) + 0.2 * (1 - fused(x, y))

    both = "L1 and fused-ssim"
    for shape in (SCENE, FULL_HD):
        x, y = images(shape, "cuda")
        check_agreement(both, composed, loss, x, y)
        name = f"l1_ssim_loss, {shape_name(shape)}"
        yield name, training(loss, x, y), both, training(composed, x, y)

    def handed_over() -> None:
        x.grad = None
        x.backward(halofuse.l1_ssim_loss_and_grad(x, y, padding="zeros")[1])

    def as_usual() -> None:
        x.grad = None
        composed(x, y).backward()

    size = shape_name(FULL_HD)
    yield f"l1_ssim_loss_and_grad, then backward, {size}", handed_over, both, as_usual
    check_agreement("fused-ssim", fused, drop_in, x, y)
    yield f"ssim, {size}", training(ours, x, y), "fused-ssim", training(fused, x, y)
    mine, theirs = (scaled_training(metric, x, y) for metric in (drop_in, fused))
    yield f"0.2·(1 − fused_ssim), the drop-in, {size}", mine, "fused-ssim", theirs
    floor = scaled_training(lambda x, _: x.sum(), x, y)
    yield f"0.2·(1 − x.sum()), PyTorch's own floor for that, {size}", floor, "fused-ssim", theirs


def _against_pytorch() -> Iterator[Contest]:
    for shape in CONVNEXT_LAYERS:
        steps = conv.layer_steps(layer := conv.Layer(shape, 7), torch.bfloat16, "cuda")
        name = f"conv2d, bfloat16, channels last, {layer}"
        yield name, steps["auto NHWC"], "F.conv2d", steps["PyTorch NHWC"]
    passes = active_row.backward_passes(active_row.SMALL, torch.bfloat16, 0.1, "cuda")
    name = f"ActiveRows, backward only, bfloat16, 10% of {shape_name(active_row.SMALL)}"
    yield name, passes["ActiveRows"], "the dense pass", passes["dense"]


def _row(name: str, mine: timing.Work, rival: str, theirs: timing.Work) -> Row:
    wall = timing.gpu_wall_times({"mine": mine, "theirs": theirs})
    with torch.autograd.set_multithreading_enabled(False):
        alone = timing.gpu_wall_times({"mine": mine, "theirs": theirs}, 11)
    on_gpu = timing.gpu_time(mine), timing.gpu_time(theirs)
    return {
        "call": name,
        "peer": rival,
        "wall µs": wall["mine"],
        "peer's wall µs": wall["theirs"],
        "wall ratio": wall["theirs"] / wall["mine"],
        "one thread, wall µs": alone["mine"],
        "one thread, peer's": alone["theirs"],
        "one thread, ratio": alone["theirs"] / alone["mine"],
        "GPU µs": on_gpu[0],
        "peer's GPU µs": on_gpu[1],
        "GPU ratio": on_gpu[1] / on_gpu[0],
    }


def on_cuda(report: Report) -> None:
    torch.backends.cudnn.benchmark = True
    contests = [_against_mse("cuda"), _through_many_sizes("cuda")]
    if fused := peer("fused_ssim"):
        contests += _against_fused_ssim(fused.fused_ssim)
    report.table(TITLE, [_row(*contest) for contest in (*contests, *_against_pytorch())])


def on_cpu(report: Report) -> None:
    rows = []
    for name, mine, rival, theirs in (_against_mse("cpu"), _through_many_sizes("cpu")):
        times = timing.alternating_times({name: mine, rival: theirs}, 3001)
        rows.append(
            {"call": name, "peer": rival, "wall µs": times[name], "peer's wall µs": times[rival]}
        )
    report.table(TITLE, rows)
