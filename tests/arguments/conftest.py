import functools

import pytest
import torch

from halofuse._base import core
from halofuse._torch import psnr, ssim


@pytest.fixture(autouse=True)
def forget_plans():
    """A GPU's images are looked at only until a plan has passed, so each test starts with none."""

    def forget():
        core.forget_plans()
        for operator in (ssim.SSIM, ssim.LOSS_AND_GRAD, ssim.SSIM.with_gradients, psnr.PSNR):
            operator._runners.clear()

    forget()
    return forget


@functools.cache
def _compiled(function, fullgraph=True):
    return torch.compile(function, backend="aot_eager", fullgraph=fullgraph, dynamic=False)


@pytest.fixture(params=["eager", "compiled"])
def staged(request):
    """Gives a function as it is, or compiled; back ends that share a device share its graph."""
    return _compiled if request.param == "compiled" else lambda function, fullgraph=True: function
