"""What every front end must do as PyTorch's does."""

import pytest

import halofuse
from support.operators import OPERATORS

IMAGE_CASES = {
    name: case for name, case in OPERATORS.items() if "conv" not in name and "row" not in name
}

# Each takes two images of (N, 3, H, W), with sides from 13 to 160.
BAD_CALLS = {
    "shapes": lambda x, y: halofuse.ssim(x, y[..., 1:]),
    "dtype": lambda x, y: halofuse.psnr(x, y > 0.5),
    "mask": lambda x, y: halofuse.l1_ssim_loss(x, y, mask=y[0, 0, 1:]),
    "the mask of psnr": lambda x, y: halofuse.psnr(x, y, mask=y[0, 0, 1:]),
    "pixel_weight": lambda x, y: halofuse.l1_ssim_loss(x, y, pixel_weight=y[:, :2]),
    "adjusted": lambda x, y: halofuse.l1_ssim_loss_and_grad(x, y, adjusted=x[1:]),
    "ranges": lambda x, y: halofuse.ssim(x, y, data_range=y[0, 0, 0]),
    "scale": lambda x, y: halofuse.l1_ssim_loss_and_grad(x, y, scale=y[0, 0, 0]),
    "window": lambda x, y: halofuse.ssim(x, y, window=8),
    "padding": lambda x, _: halofuse.gaussian_blur(x, padding="wrap"),
    "k1": lambda x, y: halofuse.ssim3d(x, y, k1="small"),
    "channels": lambda x, _: halofuse.gaussian_blur(x[0, :, :, :3].swapaxes(0, 1)),
    "eps": lambda x, y: halofuse.lncc(x, y, eps=0),
    "the weights of lncc": lambda x, y: halofuse.lncc(x, y, pixel_weight=y[:, :2]),
    "scales": halofuse.ms_ssim,
}


def message_for_tensors(call, *tensors):
    with pytest.raises((TypeError, ValueError)) as refusal:
        call(*tensors)
    return refusal.type, str(refusal.value)
