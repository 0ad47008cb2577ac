"""Drop-ins for the SSIM code of Gaussian splatting trainers: (C, H, W), zero padding, 11 taps."""

# ruff: noqa: N802, N803 - the functions and arguments keep the originals' names

from __future__ import annotations

from torch import Tensor

import halofuse
from halofuse.compat import _splatting

__all__ = ["conv2DForward", "fusedssim", "fusedssim_backward", "ssim", "ssimrest", "ssimrest_back"]


def ssim(img1: Tensor, img2: Tensor, window_size: int = 11, size_average: bool = True) -> Tensor:
    """The mean SSIM, or each image's; as in the trainers' `utils/loss_utils.py`."""
    if not size_average and getattr(img1, "ndim", 4) < 4:
        raise ValueError(
            f"ssim: size_average=False needs (N, C, H, W), as in the original; got "
            f"{tuple(img1.shape)}. For the map that some forks return, call "
            f'halofuse.ssim(img1, img2, padding="zeros", reduction="none")'
        )
    reduction = "mean" if size_average else "image"
    options = {"padding": "zeros", "window": window_size, "reduction": reduction}
    return _splatting.similarity("ssim", img1, img2, **options)


def fusedssim(C1: float, C2: float, img1: Tensor, img2: Tensor) -> Tensor:
    """The SSIM map."""
    return _splatting.ssim_map("fusedssim", (C1, C2), (img1, img2), 2)


def fusedssim_backward(C1: float, C2: float, img1: Tensor, img2: Tensor, dL_dmap: Tensor) -> Tensor:
    """The gradient of `img1`, including what crosses the tile edges of the original's kernel."""
    return _splatting.map_backward("fusedssim_backward", (C1, C2), (img1, img2), dL_dmap, 2)


def conv2DForward(img: Tensor) -> Tensor:
    """The blur that SSIM's window applies."""
    return halofuse.gaussian_blur(_splatting.as_fractions(img), 1.5, 11, padding="zeros")


def ssimrest(
    C1: float,
    C2: float,
    mu1: Tensor,
    mu2: Tensor,
    mim: Tensor,
    mom: Tensor,
    mu2_sq: Tensor,
    sigma2_sq: Tensor,
) -> Tensor:
    """The map from its moments; `mim` is G*img1², and `mom` is G*(img1·img2)."""
    return halofuse.ssim_from_moments(mu1, mu2, mim, mom, mu2_sq, sigma2_sq, C1, C2)


def ssimrest_back(
    C1: float,
    C2: float,
    mu1: Tensor,
    mu2: Tensor,
    mim: Tensor,
    mom: Tensor,
    mu2_sq: Tensor,
    sigma2_sq: Tensor,
    dL: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `mu1`, `mim` and `mom`."""
    return _splatting.partials((C1, C2), (mu1, mu2, mim, mom, mu2_sq, sigma2_sq), dL)
