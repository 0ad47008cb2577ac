"""A drop-in for rahul-goel/fused-ssim: zero padding, and a data range of 1."""

# ruff: noqa: N803 - the arguments keep the original's names

from __future__ import annotations

import contextlib
from typing import Literal

import torch
from torch import Tensor

from halofuse._api.ssim import family
from halofuse._base import arguments as _arguments
from halofuse.compat import _splatting

__all__ = [
    "FusedSSIMMap",
    "allowed_padding",
    "fused_ssim",
    "fused_ssim3d",
    "fusedssim",
    "fusedssim3d",
    "fusedssim_backward",
    "fusedssim_backward3d",
]

allowed_padding = ["same", "valid"]
_PADDINGS = dict.fromkeys(allowed_padding, 0)


def _mean(op: str, img1: Tensor, img2: Tensor, padding: str, train: bool, rank: int) -> Tensor:
    _arguments.choice(op, "padding", padding, _PADDINGS)
    if not train and torch.is_grad_enabled():
        with torch.no_grad():
            return _mean(op, img1, img2, padding, train, rank)
    result: Tensor = family(img1).call(
        op, x=img1, y=img2, padding=padding, spatial_dims=rank, unit_floats=True
    )[0]
    return result


def fused_ssim(
    img1: Tensor, img2: Tensor, padding: Literal["same", "valid"] = "same", train: bool = True
) -> Tensor:
    """The mean SSIM. Unlike the original, it gives `img2` a gradient too if that requires one.

    `train=False` skips the gradients, so the result cannot be differentiated.
    """
    return _mean("fused_ssim", img1, img2, padding, train, 2)


def fused_ssim3d(
    img1: Tensor, img2: Tensor, padding: Literal["same", "valid"] = "same", train: bool = True
) -> Tensor:
    """`fused_ssim` for (N, C, D, H, W)."""
    return _mean("fused_ssim3d", img1, img2, padding, train, 3)


class FusedSSIMMap:
    """The differentiable map, called as the original's autograd function is."""

    @staticmethod
    def apply(
        C1: float,
        C2: float,
        img1: Tensor,
        img2: Tensor,
        padding: Literal["same", "valid"] = "same",
        train: bool = True,
        spatial_dims: int = 2,
    ) -> Tensor:
        op = "FusedSSIMMap"
        _arguments.choice(op, "padding", padding, _PADDINGS)
        if spatial_dims not in (2, 3):
            raise ValueError(f"{op}: spatial_dims must be 2 or 3; got {spatial_dims!r}")
        with contextlib.nullcontext() if train else torch.no_grad():
            return _splatting.ssim_map(op, (C1, C2), (img1, img2), spatial_dims, padding)


def _map_and_partials(
    op: str, constants: tuple[float, float], images: tuple[Tensor, Tensor], train: bool, rank: int
) -> tuple[Tensor, ...]:
    with torch.no_grad():
        if train:
            return _splatting.map_and_partials(op, constants, images, rank)
        result = _splatting.ssim_map(op, constants, images, rank)
        return result, *(result.new_empty(0) for _ in range(3))


def fusedssim(
    C1: float, C2: float, img1: Tensor, img2: Tensor, train: bool = True
) -> tuple[Tensor, ...]:
    """The map; then its derivatives by G*img1, G*img1² and G*(img1·img2), empty unless `train`."""
    return _map_and_partials("fusedssim", (C1, C2), (img1, img2), train, 2)


def fusedssim3d(
    C1: float, C2: float, img1: Tensor, img2: Tensor, train: bool = True
) -> tuple[Tensor, ...]:
    """`fusedssim` for (N, C, D, H, W)."""
    return _map_and_partials("fusedssim3d", (C1, C2), (img1, img2), train, 3)


def fusedssim_backward(
    C1: float,
    C2: float,
    img1: Tensor,
    img2: Tensor,
    dL_dmap: Tensor,
    dm_dmu1: Tensor,
    dm_dsigma1_sq: Tensor,
    dm_dsigma12: Tensor,
) -> Tensor:
    """The gradient of `img1`. The three partials are not read: the images determine them."""
    return _splatting.map_backward("fusedssim_backward", (C1, C2), (img1, img2), dL_dmap, 2)


def fusedssim_backward3d(
    C1: float,
    C2: float,
    img1: Tensor,
    img2: Tensor,
    dL_dmap: Tensor,
    dm_dmu1: Tensor,
    dm_dsigma1_sq: Tensor,
    dm_dsigma12: Tensor,
) -> Tensor:
    """`fusedssim_backward` for (N, C, D, H, W)."""
    return _splatting.map_backward("fusedssim_backward3d", (C1, C2), (img1, img2), dL_dmap, 3)
