"""Fit an HDR image, whose lights are a thousand times its white, by SSIM on linear radiance."""

from __future__ import annotations

import argparse
from pathlib import Path

import skimage.data
import torch
from recover_photograph import best_device, side_by_side
from tqdm import trange

import halofuse


def radiance_of(photograph: torch.Tensor) -> torch.Tensor:
    """Undoes the display's gamma, and turns the highlights into lights."""
    linear = (photograph / 255) ** 2.2
    return linear * 1000 ** ((linear - 0.8) / 0.2).clamp(0, 1)


def for_display(radiance: torch.Tensor) -> torch.Tensor:
    return (radiance / (1 + radiance)) ** (1 / 2.2)


def loss_of(image: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """The range is that of the shadows' detail, which the lights far exceed."""
    return halofuse.l1_ssim_loss(image, target, data_range=1, padding="zeros", channel_axis=-1)


def fit(start: torch.Tensor, target: torch.Tensor, steps: int) -> torch.Tensor:
    logarithm = start.log().requires_grad_()
    optimiser = torch.optim.Adam([logarithm], lr=0.3, betas=(0.9, 0.9), eps=1e-15)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in trange(steps, unit="step"):
        optimiser.zero_grad()
        loss_of(logarithm.exp(), target).backward()
        optimiser.step()
        schedule.step()
    return logarithm.detach().exp()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--output", type=Path, default=Path("hdr.png"))
    arguments = parser.parse_args()

    torch.manual_seed(0)
    target = radiance_of(torch.from_numpy(skimage.data.astronaut()).to(best_device()))
    start = 0.1 + torch.rand_like(target)
    result = fit(start, target, arguments.steps)

    panels = {"Start": start, f"After {arguments.steps} steps": result, "Target": target}
    side_by_side({name: for_display(image) for name, image in panels.items()}).save(
        arguments.output
    )
    print(halofuse.explain(loss_of, result.clone().requires_grad_(), target))
    before, after = (
        halofuse.ssim(x, target, data_range=1, channel_axis=-1).item() for x in (start, result)
    )
    print(f"SSIM {before:.4f} -> {after:.4f} on {target.device}; see {arguments.output}")


if __name__ == "__main__":
    main()
