"""The losses that trainers write, with all their gradients, beside the same losses composed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

import halofuse
from bench import timing
from bench.report import Report, Row, peer, shape_name
from bench.suites.ssim import FULL_HD, Metric, images

C1, C2 = 0.01**2, 0.03**2
TITLE = f"The losses of trainers at {shape_name(FULL_HD)}, with all gradients"
DEFAULT, LUMINANCE = "none", "`adjusted`, `adjust_luminance`"


class Loss(NamedTuple):
    x: Tensor
    y: Tensor
    options: dict[str, Any]

    def sources(self) -> list[Tensor]:
        tensors = self.x, *self.options.values()
        return [t for t in tensors if isinstance(t, Tensor) and t.requires_grad]

    def training(self, function: Callable[..., Any]) -> Callable[[], tuple[Tensor, ...]]:
        """It gives the loss, any map, and the gradients."""
        sources = self.sources()

        def work() -> tuple[Tensor, ...]:
            outputs = function(self.x, self.y, **self.options)
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
            return *outputs, *torch.autograd.grad(outputs[0], sources)

        return work


def losses(device: str) -> dict[str, Loss]:
    x, y = images(FULL_HD, device)
    adjusted = (0.9 * x.detach() + 0.03).requires_grad_()
    plane = torch.rand_like(y[:, :1])
    options: dict[str, dict[str, Any]] = {
        DEFAULT: {},
        "`pixel_weight`, one channel, fixed": {"pixel_weight": plane},
        "`pixel_weight`, one channel, learned": {"pixel_weight": plane.clone().requires_grad_()},
        "`pixel_weight`, three channels, learned": {
            "pixel_weight": torch.rand_like(y).requires_grad_()
        },
        "`adjusted`": {"adjusted": adjusted},
        LUMINANCE: {"adjusted": adjusted, "adjust_luminance": True},
        "`return_map`": {"return_map": True},
        '`mask_mode="multiply"`': {"mask": (plane > 0.1).float(), "mask_mode": "multiply"},
        "`data_range` for each image": {"data_range": torch.full((len(x),), 1.5, device=device)},
    }
    return {name: Loss(x, y, given) for name, given in options.items()}


fused = partial(halofuse.l1_ssim_loss, padding="zeros")


def composed(ssim_map: Metric, x: Tensor, y: Tensor, **options: Any) -> Any:
    """With as few passes over the images as each option allows."""
    if "mask" in options:
        x, y = options["mask"] * x, options["mask"] * y
    if "data_range" in options:
        x, y = (image / options["data_range"].view(-1, 1, 1, 1) for image in (x, y))
    similarity = ssim_map(x, y)
    if "pixel_weight" in options:
        terms = torch.lerp((x - y).abs(), 1 - similarity, 0.2)
        return (options["pixel_weight"] * terms).mean()
    loss = 0.8 * F.l1_loss(options.get("adjusted", x), y) + 0.2 * (1 - similarity.mean())
    return (loss, 1 - similarity.detach()) if "return_map" in options else loss


def with_adjusted_luminance(x: Tensor, y: Tensor, adjusted: Tensor, **_: Any) -> Tensor:
    taps = (-((torch.arange(11, device=x.device) - 5) ** 2) / 4.5).softmax(0)
    fields = torch.cat([x, y, adjusted, x * x + y * y, x * y], 1)
    along = taps.expand(fields.shape[1], 1, 1, 11)
    fields = F.conv2d(fields, along, padding=(0, 5), groups=len(along))
    mx, my, ma, squares, xy = F.conv2d(fields, along.mT, padding=(5, 0), groups=len(along)).chunk(
        5, 1
    )
    luminance = (2 * ma * my + C1) / (ma * ma + my * my + C1)
    contrast = (2 * (xy - mx * my) + C2) / (squares - mx * mx - my * my + C2)
    return 0.8 * F.l1_loss(adjusted, y) + 0.2 * (1 - (luminance * contrast).mean())


def _gpu_rows(ssim_map: Metric) -> Iterator[Row]:
    for name, loss in losses("cuda").items():
        rival: Callable[..., Any] = partial(composed, ssim_map)
        if name == LUMINANCE:
            rival = torch.compile(with_adjusted_luminance)
        mine, theirs = loss.training(fused), loss.training(rival)
        for actual, expected in zip(mine(), theirs(), strict=True):
            if not (actual - expected).norm() <= 1e-3 * expected.norm():
                raise AssertionError(f"halofuse and its peer disagree: {name}")
        gpu = timing.gpu_time(mine), timing.gpu_time(theirs)
        wall = timing.gpu_wall_times({"mine": mine, "theirs": theirs}, 11)
        outputs = sum(output.nbytes for output in mine()) / 2**20
        yield {
            "option": name,
            "GPU µs": gpu[0],
            "peer's GPU µs": gpu[1],
            "GPU ratio": gpu[1] / gpu[0],
            "wall µs": wall["mine"],
            "peer's wall µs": wall["theirs"],
            "wall ratio": wall["theirs"] / wall["mine"],
            "MiB beyond the outputs": timing.peak_mib(mine) - outputs,
        }


def on_cuda(report: Report) -> None:
    if original := peer("fused_ssim"):
        ssim_map = original.FusedSSIMMap.apply
        report.table(TITLE, _gpu_rows(lambda x, y: ssim_map(C1, C2, x, y, "same", True)))


def on_cpu(report: Report) -> None:
    times = timing.alternating_times(
        {name: loss.training(fused) for name, loss in losses("cpu").items()}
    )
    rows = (
        {"option": name, "ms": time / 1000, "over the default": time / times[DEFAULT]}
        for name, time in times.items()
    )
    report.table(TITLE, rows)
