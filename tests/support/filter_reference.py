"""Filters, PSNR and SSIM's formula from their definitions, in float64 and under autograd."""

import numpy as np
import torch

from support import reference


def _matrix(taps, side, padding):
    """The filter along one axis, as (outputs, side). NumPy says where the padding comes from."""
    radius = 0 if padding == "valid" else len(taps) // 2
    mode = {"reflect": "reflect", "replicate": "edge"}.get(padding, "constant")
    sources = torch.from_numpy(np.pad(np.arange(1, side + 1), radius, mode)).unfold(0, len(taps), 1)
    taps = torch.as_tensor(taps, dtype=torch.float64).expand(sources.shape)
    return taps.new_zeros(len(sources), 1 + side).scatter_add(1, sources, taps)[:, 1:]


def separable_filter(x, taps_y, taps_x, padding="reflect"):
    """For (N, C, H, W). The taps may be tensors that require gradients."""
    return _matrix(taps_y, x.shape[2], padding) @ x @ _matrix(taps_x, x.shape[3], padding).T


def separable_filter3d(x, taps_z, taps_y, taps_x, padding="reflect"):
    """For (N, C, D, H, W)."""
    sides = zip((taps_z, taps_y, taps_x), x.shape[2:], strict=True)
    matrices = [_matrix(taps, side, padding) for taps, side in sides]
    return torch.einsum("ncdhw,zd,yh,xw->nczyx", x, *matrices)


def psnr(x, y, *, data_range=None, mask=None, reduction="mean", clamp=False):
    x, y, data_range = reference.in_range(x, y, data_range)
    if clamp:
        low, high = (0, data_range) if clamp is True else clamp
        x = torch.where((x >= low) & (x <= high), x, x.detach().clamp(low, high))
    x, y, mask = reference.visible(x, y, mask)
    errors = reference.reduced((x - y) ** 2, mask, "image" if reduction == "mean" else reduction)
    ratios = 10 * torch.log10(data_range**2 / errors)
    return ratios.mean() if reduction == "mean" else ratios


def moments(x, y):
    taps = reference.taps_of()
    mu1, mu2, xx, xy, yy = (
        separable_filter(t.double(), taps, taps, "zeros") for t in (x, y, x * x, x * y, y * y)
    )
    return mu1, mu2, xx, xy, mu2**2, yy - mu2**2


def ssim_from_moments(mu1, mu2, xx, xy, mu2_sq, sigma2_sq, c1, c2):
    numerator = (2 * mu1 * mu2 + c1) * (2 * (xy - mu1 * mu2) + c2)
    return numerator / ((mu1**2 + mu2_sq + c1) * (xx - mu1**2 + sigma2_sq + c2))
