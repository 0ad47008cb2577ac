"""Recover a photograph from noise by gradient descent on the L1 + SSIM loss."""

from __future__ import annotations

import argparse
import time
from pathlib import Path

import skimage.data
import torch
from PIL import Image, ImageDraw
from tqdm import trange

import halofuse


def best_device() -> torch.device:
    status = halofuse.backends()
    if torch.cuda.is_available():
        gpu = status.hip if torch.version.hip else status.cuda
        if gpu.available:
            return torch.device("cuda")
        print(f"Using the CPU, because {gpu.detail}")
    return torch.device("mps" if status.metal.available else "cpu")


def recover(start: torch.Tensor, target: torch.Tensor, steps: int) -> torch.Tensor:
    """Both are (H, W, C). The target stays in uint8: the kernels read it as it is."""
    image = start.clone().requires_grad_()
    optimiser = torch.optim.Adam([image], lr=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    progress = trange(steps, unit="step")
    for step in progress:
        loss, _, ssim = halofuse.l1_ssim_loss(
            image, target, padding="zeros", channel_axis=-1, return_terms=True
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 10 == 0:
            progress.set_postfix_str(f"SSIM {ssim.item():.4f}", refresh=False)
    return image.detach()


def side_by_side(panels: dict[str, torch.Tensor]) -> Image.Image:
    """Images in [0, 1], each under its caption."""
    height, width, _ = next(iter(panels.values())).shape
    gap, band = 8, 36
    sheet = Image.new("RGB", (len(panels) * (width + gap) + gap, height + band + gap), "white")
    for index, (caption, image) in enumerate(panels.items()):
        left = gap + index * (width + gap)
        pixels = (image.clamp(0, 1) * 255).round().byte().cpu().numpy()
        sheet.paste(Image.fromarray(pixels), (left, band))
        ImageDraw.Draw(sheet).text((left, gap), caption, fill="black", font_size=18)
    return sheet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--output", type=Path, default=Path("demo.png"))
    arguments = parser.parse_args()

    device = best_device()
    torch.manual_seed(0)
    # NASA's portrait of Eileen Collins, in the public domain, as bundled with scikit-image.
    target = torch.from_numpy(skimage.data.astronaut()).to(device)
    start = torch.rand(target.shape, device=device)

    began = time.perf_counter()
    result = recover(start, target, arguments.steps)
    before, after = (halofuse.ssim(x, target, channel_axis=-1).item() for x in (start, result))
    seconds = time.perf_counter() - began

    panels = {
        f"Start: SSIM {before:.4f}": start,
        f"After {arguments.steps} steps: SSIM {after:.4f}": result,
        "Target": target / 255,
    }
    side_by_side(panels).save(arguments.output)
    print(
        f"SSIM {before:.4f} -> {after:.4f} in {seconds:.1f} s on {device}; see {arguments.output}"
    )


if __name__ == "__main__":
    main()
