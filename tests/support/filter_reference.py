"""Filters, PSNR and SSIM's formula from their definitions, in float64 and under autograd."""

import torch

from support import reference


def separable_filter(x, taps_y, taps_x, padding="reflect"):
    """For (N, C, H, W). The taps may be tensors that require gradients."""
    x = reference.padded(x, [len(taps_y) // 2, len(taps_x) // 2], padding)
    for axis, taps in ((2, taps_y), (3, taps_x)):
        x = x.unfold(axis, len(taps), 1) @ torch.as_tensor(taps, dtype=torch.float64)
    return x


def psnr(x, y, *, data_range=None, mask=None, reduction="mean"):
    x, y, data_range = reference.in_range(x, y, data_range)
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
