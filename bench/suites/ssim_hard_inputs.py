"""SSIM's value and gradient where the values or the shape are awkward, through the public call."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import skimage.data
import torch
from torch import Tensor

from bench import timing
from bench.report import Report, Row, peer, shape_name
from bench.suites import ssim
from bench.suites.ssim import FULL_HD, Metric, check_agreement, images, training

ours = partial(ssim.ours, data_range=1.0)
SHAPES = [(1, 3, 800, 800), (50_000, 1, 12, 12), (15_000, 3, 16, 16), (16_384, 1, 28, 28)]


def _scenes(device: str) -> dict[str, tuple[Tensor, Tensor]]:
    """Renders and their targets, at 1080p."""
    x, y = (image.detach() for image in images(FULL_HD, device))
    portrait = torch.from_numpy(skimage.data.astronaut()).to(device).permute(2, 0, 1)[None] / 255
    photograph = torch.nn.functional.interpolate(
        portrait.contiguous(), FULL_HD[2:], mode="bilinear"
    )
    columns = torch.arange(FULL_HD[3], device=device) % 64
    lights = torch.where(columns < 16, 1000.0, 0.0).expand(FULL_HD).contiguous()
    lamp = torch.zeros_like(x)
    lamp[..., 500:530, 900:930] = 1000
    return {
        "noise": (x, y),
        "a photograph": (photograph + 0.05 * (x - 0.5), photograph),
        "one light of 1000": (x + 0.9 * lamp, y + lamp),
        "lights of 1000 beside black, everywhere": (0.9 * lights, lights),
    }


def _gpu_row(name: str, x: Tensor, y: Tensor, fused: Metric | None) -> Row:
    sides = {"halofuse": ours, **({"fused-ssim": fused} if fused else {})}
    works = {side: training(metric, x.requires_grad_(), y) for side, metric in sides.items()}
    gpu = {side: timing.gpu_time(work) for side, work in works.items()}
    wall = timing.gpu_wall_times(works, 11)
    return {
        "input": name,
        **{f"{side}, GPU µs": time for side, time in gpu.items()},
        "GPU ratio": gpu["fused-ssim"] / gpu["halofuse"] if fused else None,
        **{f"{side}, wall µs": time for side, time in wall.items()},
    }


def _gpu_rows() -> Iterator[Row]:
    fused = library.fused_ssim if (library := peer("fused_ssim")) else None
    # The peer is not compared on the scenes, some of which it gets wrong.
    for name, (x, y) in _scenes("cuda").items():
        yield _gpu_row(name, x, y, fused)
    for shape in SHAPES:
        x, y = images(shape, "cuda")
        if fused:
            check_agreement("fused-ssim", fused, ours, x, y)
        yield _gpu_row(shape_name(shape), x, y, fused)


def on_cuda(report: Report) -> None:
    report.table("SSIM of hard inputs, value and gradient", _gpu_rows())


def on_cpu(report: Report) -> None:
    works = {name: training(ours, x.requires_grad_(), y) for name, (x, y) in _scenes("cpu").items()}
    times = timing.alternating_times(works, 7)
    rows = ({"input": name, "ms": time / 1000} for name, time in times.items())
    report.table("SSIM of hard inputs, value and gradient", rows)
