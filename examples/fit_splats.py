"""Fit a photograph with 2-D Gaussian splats twice: with the usual L1 + SSIM loss, and with ours.

As in 3D Gaussian Splatting, a learned exposure and a clamp come between the render and the loss.
The usual way composes them, with fused-ssim if that is installed and otherwise in plain PyTorch;
ours is one call. Both fits start from the same splats, and should follow the same curve.
"""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import skimage.data
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

import halofuse

Backward = Callable[[Tensor, Tensor, Tensor, Tensor], None]
"""Takes a render, its colour matrix and offset, and its target, and runs the backward pass."""


class Splats(torch.nn.Module):
    """Upright Gaussians that add up. Each is a column times a row, so rendering is one product."""

    def __init__(self, count: int, target: Tensor) -> None:
        super().__init__()
        self.size = target.shape[2:]
        centres = torch.quasirandom.SobolEngine(2).draw(count)
        pixels = (centres * torch.tensor(self.size)).long()
        colours = target[0, :, pixels[:, 0], pixels[:, 1]].cpu()
        self.centres = torch.nn.Parameter(centres)  # (count, 2), as fractions of the sides
        self.log_widths = torch.nn.Parameter(torch.full((count, 2), 0.6 * count**-0.5).log())
        self.colours = torch.nn.Parameter(colours / (2 * torch.pi * 0.6**2))  # (3, count)
        self.matrix = torch.nn.Parameter(torch.eye(3))
        self.offset = torch.nn.Parameter(torch.zeros(3))

    def profiles(self, axis: int) -> Tensor:
        """(pixels along the axis, count)"""
        places = torch.linspace(0, 1, self.size[axis], device=self.centres.device)[:, None]
        distances = (places - self.centres[:, axis]) * (-self.log_widths[:, axis]).exp()
        return (-0.5 * distances.square().clamp(max=25)).exp()  # Tails stay clear of subnormals.

    def forward(self) -> Tensor:
        return ((self.colours[:, None] * self.profiles(0)) @ self.profiles(1).T)[None]


def exposed(render: Tensor, matrix: Tensor, offset: Tensor) -> Tensor:
    return (matrix @ render.flatten(2) + offset[:, None]).view_as(render).clamp(0, 1)


def plain_ssim(x: Tensor, y: Tensor) -> Tensor:
    taps = torch.exp(-torch.arange(-5.0, 6.0, device=x.device).square() / (2 * 1.5**2))
    row = (taps / taps.sum()).expand(3, 1, 1, 11)

    def blur(image: Tensor) -> Tensor:
        across = F.conv2d(image, row, padding=(0, 5), groups=3)
        return F.conv2d(across, row.mT, padding=(5, 0), groups=3)

    mean_x, mean_y = blur(x), blur(y)
    product, squares = mean_x * mean_y, mean_x.square() + mean_y.square()
    luminance = (2 * product + 0.01**2) / (squares + 0.01**2)
    contrast = (2 * (blur(x * y) - product) + 0.03**2) / (blur(x * x + y * y) - squares + 0.03**2)
    return (luminance * contrast).mean()


def usual_loss(device: str) -> tuple[str, Backward]:
    name, ssim = "plain PyTorch", plain_ssim
    if device == "cuda":
        try:
            from fused_ssim import fused_ssim

            name, ssim = "fused-ssim", fused_ssim
        except ImportError:
            pass

    def backward(render: Tensor, matrix: Tensor, offset: Tensor, target: Tensor) -> None:
        image = exposed(render, matrix, offset)
        (0.8 * F.l1_loss(image, target) + 0.2 * (1 - ssim(image, target))).backward()

    return name, backward


def fused_loss(render: Tensor, matrix: Tensor, offset: Tensor, target: Tensor) -> None:
    _, *gradients = halofuse.l1_ssim_loss_and_grad(
        render,
        target,
        color_matrix=matrix,
        color_offset=offset,
        clamp=True,
        padding="zeros",
        wrt=("x", "color_matrix", "color_offset"),
    )
    torch.autograd.backward([render, matrix, offset], gradients)


def milliseconds(work: Callable[[], object], device: str) -> float:
    """The wall time of a call, in short loops of them."""
    times = []
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(5):
            work()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(200 * (time.perf_counter() - start))
    return statistics.median(times)


def peak_mib(work: Callable[[], object], device: str) -> float:
    """The most that the work holds at once. On the CPU only the profiler knows."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 2**20
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        work()
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
    changes = [event for event in events if event.get("name") == "[memory]"]
    changes.sort(key=lambda event: event["ts"])
    return np.cumsum([event["args"]["Bytes"] for event in changes]).max() / 2**20


class Fit(NamedTuple):
    curve: dict[int, float]  # PSNR by step
    image: Tensor
    costs: dict[str, float]


def fit(backward: Backward, target: Tensor, count: int, steps: int) -> Fit:
    device = target.device.type
    splats = Splats(count, target).to(device)
    rates = {splats.centres: 0.1 * count**-0.5, splats.log_widths: 0.1, splats.colours: 0.02}
    exposure = splats.matrix, splats.offset
    rates |= dict.fromkeys(exposure, 1e-3)
    optimiser = torch.optim.Adam([{"params": [p], "lr": rate} for p, rate in rates.items()])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)

    def step() -> None:
        backward(splats(), *exposure, target)
        optimiser.step()
        optimiser.zero_grad()

    curve = {}
    for done in range(steps + 1):
        if done % max(steps // 20, 1) == 0 or done == steps:
            render = splats().detach()
            image = exposed(render, *exposure).detach()
            curve[done] = halofuse.psnr(image, target).item()
        if done < steps:
            step()
            schedule.step()

    def loss_alone() -> None:
        backward(render.detach().requires_grad_(), *exposure, target)

    costs = {
        f"{name}, {unit}": measure(work, device)
        for name, work in (("loss", loss_alone), ("step", step))
        for unit, measure in (("ms", milliseconds), ("MiB", peak_mib))
    }
    return Fit(curve, image, costs)


def draw(fits: dict[str, Fit], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.4), layout="constrained")
    curves, *panels = figure.subplots(1, 3)
    for (name, result), panel, style in zip(fits.items(), panels, ("o", "-"), strict=True):
        curves.plot(list(result.curve), list(result.curve.values()), style, label=name)
        panel.imshow(result.image[0].permute(1, 2, 0).cpu())
        panel.set(title=name, xticks=[], yticks=[])
    curves.set(xlabel="step", ylabel="PSNR, dB")
    curves.legend()
    figure.savefig(path)


def main() -> None:
    device = "cuda" if torch.cuda.is_available() and halofuse.backends().cuda.available else "cpu"
    is_gpu = device == "cuda"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", type=Path, help="by default, NASA's portrait of Eileen Collins")
    parser.add_argument("--width", type=int, default=3840 if is_gpu else 256)
    parser.add_argument("--splats", type=int, default=2000 if is_gpu else 500)
    parser.add_argument("--steps", type=int, default=600 if is_gpu else 200)
    parser.add_argument("--plot", type=Path, help="draw the curves and the fits, with matplotlib")
    arguments = parser.parse_args()

    photograph = (
        Image.open(arguments.image).convert("RGB")
        if arguments.image
        else Image.fromarray(skimage.data.astronaut())
    )
    size = arguments.width, round(arguments.width * photograph.height / photograph.width)
    pixels = torch.from_numpy(np.array(photograph.resize(size, Image.Resampling.LANCZOS)))
    target = (pixels.permute(2, 0, 1)[None] / 255).contiguous().to(device)

    torch.backends.cuda.matmul.allow_tf32 = True  # for the renderer
    torch.backends.cudnn.allow_tf32 = False  # Variances need all of float32.
    losses = dict([usual_loss(device)], halofuse=fused_loss)
    fits = {
        name: fit(loss, target, arguments.splats, arguments.steps) for name, loss in losses.items()
    }

    usual, ours = fits.values()
    hardware = torch.cuda.get_device_name() if is_gpu else "the CPU"
    print(f"{arguments.splats} splats on {size[0]}×{size[1]} pixels, on {hardware}")
    print(f"{'':<24}" + "".join(f"{name:>16}" for name in fits))
    for done in usual.curve:
        print(f"{f'PSNR at step {done}':<24}{usual.curve[done]:>16.2f}{ours.curve[done]:>16.2f}")
    for name in usual.costs:
        print(f"{name:<24}{usual.costs[name]:>16.2f}{ours.costs[name]:>16.2f}")
    if arguments.plot:
        draw(fits, arguments.plot)


if __name__ == "__main__":
    main()
