"""A small call of each operator, for the check on first use: see `_torch/first_use.py`.

Each has several tiles with ragged edges. `noise(*shape)` is in [0, 1), and gets a gradient.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from halofuse._api.active_row import active_row_linear
from halofuse._api.conv import conv2d, integrated_conv
from halofuse._api.filter import gaussian_blur, separable_filter
from halofuse._api.lncc import lncc, lncc3d
from halofuse._api.loss import l1_ssim_loss
from halofuse._api.moments import ssim_from_moments
from halofuse._api.psnr import psnr
from halofuse._api.ssim import ms_ssim, ssim, ssim3d
from halofuse._base.backends import small_cases

Noise = Callable[..., Any]
_IMAGE = (1, 2, 45, 70)
_VOLUME = (1, 1, 12, 13, 37)


def _similar(noise: Noise, shape: tuple[int, ...] = _IMAGE) -> tuple[Any, Any]:
    x = noise(*shape)
    return x, (0.75 * x + 0.25 * noise(*shape)).detach()


def _after_steps(noise: Noise) -> Any:
    """Charbonnier, since a difference within a rounding of 0 could give L1 either slope."""
    plane = _IMAGE[2:]
    return l1_ssim_loss(
        *_similar(noise),
        alpha=noise(*plane),
        target_alpha=noise(*plane).detach(),
        background=noise(2),
        color_matrix=noise(2, 2),
        color_offset=0.1 * noise(2),
        clamp=True,
        mask=noise(*plane).detach(),
        mask_mode="select",
        pixel_loss="charbonnier",
        pixel_eps=0.1,
        data_range=1,
    )


def _moments(noise: Noise) -> Any:
    x, y = noise(*_IMAGE), noise(*_IMAGE)
    return ssim_from_moments(x, y, x * x + 0.1, x * y + 0.05, y * y, y * y + 0.1, 1e-4, 9e-4)


def _convolutions(noise: Noise) -> Any:
    depthwise = conv2d(noise(*_IMAGE), noise(2, 1, 3, 3), noise(2), groups=2, backend="native")
    return conv2d(depthwise, noise(3, 2, 3, 2), stride=2, backend="native")


def _rows(noise: Noise) -> Any:
    layer = noise(37, 45), noise(70, 45), noise(70)
    return active_row_linear(*layer, noise(70) < 0.3, exact_input_grad=False)


# An operator gets the case with the longest name that is a part of its own.
small_cases.update(
    ssim=lambda noise: ssim(*_similar(noise), data_range=1),
    l1_ssim_loss=lambda noise: l1_ssim_loss(*_similar(noise), data_range=1),
    ms_ssim=lambda noise: ms_ssim(*_similar(noise), data_range=1, weights=(0.4, 0.6)),
    ssim3d=lambda noise: ssim3d(*_similar(noise, _VOLUME), data_range=1),
    ssim_after_steps=_after_steps,
    ssim_from_moments=_moments,
    lncc=lambda noise: lncc(*_similar(noise)),
    lncc3d=lambda noise: lncc3d(*_similar(noise, _VOLUME)),
    psnr=lambda noise: psnr(*_similar(noise), data_range=1),
    gaussian_blur=lambda noise: gaussian_blur(noise(*_IMAGE)),
    filter=lambda noise: separable_filter(noise(*_IMAGE), noise(3), noise(5)),
    conv2d=_convolutions,
    integrated_conv=lambda noise: integrated_conv(noise(*_IMAGE), -noise(1, 3, 3), noise(1, 3, 3)),
    active_row=_rows,
)
