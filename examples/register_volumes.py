"""Register a volume to a warped copy that has another contrast, by local correlation.

The volumes are scans of a synthetic head, one like a T1-weighted MRI and one like a T2-weighted.
Their intensities cannot be subtracted, but within a small window each follows the other.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from recover_photograph import side_by_side
from torch import Tensor
from torch.nn import functional as F
from tqdm import trange

import halofuse

BRAIN_SIZE = (160, 192, 224)
# The intensities of scalp, skull, fluid, grey matter and white matter. Air is 0.
T1 = (0.9, 0.1, 0.2, 0.5, 0.75)
T2 = (0.45, 0.05, 0.95, 0.6, 0.3)


class Warp(torch.nn.Module):
    """A cubic B-spline that takes each voxel to a place in [-1, 1]³. It starts as the identity."""

    def __init__(self, size: Sequence[int], cells: int) -> None:
        super().__init__()
        knots = torch.arange(-1.0, cells + 2) * (2 / cells) - 1
        places = torch.stack(torch.meshgrid(knots, knots, knots, indexing="ij")[::-1], -1)
        self.places = torch.nn.Parameter(places, requires_grad=False)  # in grid_sample's order
        self.shifts = torch.nn.Parameter(torch.zeros_like(places))
        self.bases = torch.nn.ParameterList()  # (voxels along an axis, knots)
        for side in size:
            distance = (torch.linspace(-1, 1, side)[:, None] - knots).abs() * (cells / 2)
            self.bases.append(((2 - distance).relu() ** 3 - 4 * (1 - distance).relu() ** 3) / 6)
        self.bases.requires_grad_(False)

    def forward(self) -> Tensor:
        """(D, H, W, 3)"""
        slices, rows, columns = self.bases
        planes = rows @ (columns @ (self.places + self.shifts)).flatten(2)
        return (slices @ planes.flatten(1)).view(len(slices), len(rows), len(columns), 3)

    def roughness(self) -> Tensor:
        return sum(self.shifts.diff(dim=axis).square().mean() for axis in range(3))


def scan(places: Tensor, intensities: Sequence[float]) -> Tensor:
    """The head at these places, as (1, 1, D, H, W). The air around it is exactly 0."""
    x, y, z = places.unbind(-1)
    radius = ((x / 0.86) ** 2 + (y / 0.82) ** 2 + (z / 0.84) ** 2).sqrt()
    folds = (
        torch.sin(17 * x + 2 * torch.sin(7 * y + 5 * z))
        + torch.sin(16 * y + 2 * torch.sin(6 * z + 7 * x))
        + torch.sin(15 * z + 2 * torch.sin(8 * x - 5 * y))
    )
    ventricles = ((x / 0.3) ** 2 + ((y.abs() - 0.1 - x * x) / 0.07) ** 2 + (z / 0.2) ** 2).sqrt()
    cortex = torch.maximum(radius, 0.67 + 0.07 * folds - 0.4 * (0.4 - radius).relu())
    scalp, skull, fluid, grey, white = intensities
    # Each layer covers those before it where its depth is positive.
    layers = [
        (scalp, 1 - radius),
        (skull, 0.94 - radius),
        (fluid, 0.88 - radius),
        (grey, 0.83 - cortex),
        (white, 0.68 - cortex),
        (fluid, 0.1 * (1 - ventricles)),
    ]
    volume = torch.zeros_like(radius)
    for intensity, depth in layers:
        volume += (intensity - volume) * torch.sin((30 * depth).clamp(0, 1) * (torch.pi / 2)) ** 2
    return volume[None, None]


@torch.no_grad()
def scans(size: Sequence[int], device: str) -> tuple[Tensor, Tensor, Tensor]:
    """The moving volume, the fixed one, and the places that the fixed one's voxels came from."""
    warp = Warp(size, cells=4).to(device)
    start = warp()
    warp.shifts.copy_(0.13 * torch.randn(7, 7, 7, 3, generator=torch.Generator().manual_seed(0)))
    truth = warp()
    # A scanner's gain varies slowly across its field, and differs from one scan to the next.
    gains = 0.9 + 0.1 * torch.sin(2 * start.sum(-1)), 0.9 + 0.1 * torch.cos(3 * start[..., 0])
    return gains[0] * scan(start, T1), gains[1] * scan(truth, T2), truth


def resampled(volume: Tensor, places: Tensor) -> Tensor:
    return F.grid_sample(volume, places[None], align_corners=True)


def correlation_loss(moved: Tensor, fixed: Tensor) -> Tensor:
    """On a coarse grid, a box of 9 would hold too many kinds of tissue."""
    return 1 - halofuse.lncc3d(moved, fixed, window=9 if min(fixed.shape[2:]) >= 128 else 5)


class Registration:
    def __init__(
        self,
        moving: Tensor,
        fixed: Tensor,
        loss: Callable[[Tensor, Tensor], Tensor] = correlation_loss,
    ) -> None:
        self.moving, self.fixed, self.loss = moving, fixed, loss
        self.warp = Warp(fixed.shape[2:], cells=6).to(fixed.device)
        self.optimiser = torch.optim.Adam([self.warp.shifts], lr=0.02, eps=1e-4, fused=True)

    def step(self) -> Tensor:
        loss = self.loss(resampled(self.moving, self.warp()), self.fixed)
        self.optimiser.zero_grad()
        (loss + 0.02 * self.warp.roughness()).backward()
        self.optimiser.step()
        return loss.detach()


def register(moving: Tensor, fixed: Tensor, steps: int) -> Tensor:
    """The place in the moving volume of each of the fixed one's voxels."""
    registration = Registration(moving, fixed)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(registration.optimiser, steps)
    progress = trange(steps, unit="step")
    for step in progress:
        loss = registration.step()
        schedule.step()
        if step % 10 == 0:
            progress.set_postfix_str(f"loss {loss.item():.4f}", refresh=False)
    return registration.warp().detach()


def middle_slice(red: Tensor, cyan: Tensor) -> Tensor:
    """Of two volumes as one picture, (H, W, 3), which is grey where they are equal."""
    planes = torch.cat([red, cyan, cyan], 1)[:, :, red.shape[2] // 2]
    return F.interpolate(planes, scale_factor=320 / red.shape[3], mode="bicubic")[0].movedim(0, -1)


def edges(volume: Tensor) -> Tensor:
    slopes = torch.stack(torch.gradient(volume, dim=(3, 4))).square().sum(0).sqrt()
    return (4 * slopes / slopes.max()).clamp(max=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument(
        "--size", type=int, nargs=3, help="by default 160 192 224 on a GPU, and 64 80 96 on a CPU"
    )
    parser.add_argument("--output", type=Path, default=Path("registration.png"))
    arguments = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    size = arguments.size or (BRAIN_SIZE if device == "cuda" else (64, 80, 96))
    moving, fixed, truth = scans(size, device)

    began = time.perf_counter()
    found = register(moving, fixed, arguments.steps)
    seconds = time.perf_counter() - began

    voxels = (torch.tensor(size[::-1], device=device) - 1) / 2
    before, after = (
        ((places - truth) * voxels).norm(dim=-1)[fixed[0, 0] > 0].mean().item()
        for places in (Warp(size, cells=1).to(device)().detach(), found)
    )
    moved = resampled(moving, found)
    panels = {
        "Moving": middle_slice(moving, moving),
        "Fixed": middle_slice(fixed, fixed),
        f"Their edges before: {before:.2f} voxels off": middle_slice(edges(moving), edges(fixed)),
        f"After {arguments.steps} steps: {after:.2f}": middle_slice(edges(moved), edges(fixed)),
    }
    side_by_side(panels).save(arguments.output)
    print(
        f"Mean error in the head, voxels: {before:.2f} -> {after:.2f} in {seconds:.1f} s on "
        f"{device}; see {arguments.output}"
    )


if __name__ == "__main__":
    main()
