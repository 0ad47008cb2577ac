"""A drop-in for rahul-goel/fused-ssim: zero padding, and a data range of 1."""

from __future__ import annotations

from typing import Literal

import torch

import halofuse
from halofuse import _arguments

__all__ = ["fused_ssim"]


def fused_ssim(
    img1: torch.Tensor,
    img2: torch.Tensor,
    padding: Literal["same", "valid"] = "same",
    train: bool = True,
) -> torch.Tensor:
    """The mean SSIM. Unlike the original, it gives `img2` a gradient too if that requires one.

    `train=False` skips the gradients, so the result cannot be differentiated.
    """
    _arguments.choice("fused_ssim", "padding", padding, {"same": 1, "valid": 0})
    if train:
        return halofuse.ssim(img1, img2, data_range=1.0, padding=padding)
    with torch.no_grad():
        return halofuse.ssim(img1, img2, data_range=1.0, padding=padding)
