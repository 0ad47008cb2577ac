"""The registered operators take numbers for their enumerations, and refuse those that name none."""

import pytest
import torch

import halofuse

X = torch.zeros(1, 1, 16, 16)
OPS = torch.ops.halofuse


def ssim(padding=0, reduction=0):
    window = 11, [], 1.5, 0.01, 0.03
    rest = False, 2, None, None, False, False
    return OPS.ssim(X, X, None, None, None, padding, *window, reduction, *rest)


CALLS = {
    "ssim: reduction": lambda number: ssim(reduction=number),
    "ssim: padding": lambda number: ssim(padding=number),
    "psnr: reduction": lambda number: OPS.psnr(X, X, None, None, None, number, False),
    "separable_filter: padding": lambda number: OPS.separable_filter(
        X, None, None, 1.0, 1.0, None, None, [], [], number, False
    ),
}


@pytest.fixture(autouse=True)
def _registered_by_a_first_call():
    halofuse.psnr(halofuse.gaussian_blur(X), X)
    halofuse.ssim(X, X)


@pytest.mark.parametrize("number", [-1, 9])
@pytest.mark.parametrize("argument", CALLS)
def test_a_number_out_of_range(argument, number):
    CALLS[argument](1)
    with pytest.raises(ValueError, match=f"{argument} must be .*; got {number}"):
        CALLS[argument](number)
