"""One NCCL rank: every buffer of a call is on a device that NCCL accepts."""

import pytest
import torch
from torch.nn.parallel import DistributedDataParallel

import halofuse
from support.sharded import check, images, sharded


@pytest.mark.parametrize("padding", ["valid", "zeros"])
def test_values(line, padding):
    x, y = (t.to(line.device_type) for t in images((2, 3, 64, 48), torch.float32))
    check("l1_ssim_loss", x, y, line, [2], padding=padding, return_terms=True)
    check("l1_ssim_loss", x, y, line, [0], padding=padding, mask=y > 0.2, reduction="image")
    check("ssim", x, y, line, [2], padding=padding, reduction="none")


def test_correlation(line):
    x, y = (t.to(line.device_type) for t in images((2, 1, 20, 24, 40), torch.float32))
    check("lncc3d", x, y, line, [2])
    check("lncc3d", x, y, line, [3], mask=y > 0.2, pixel_weight=y, reduction="none")
    dim = sharded(1e-3 * x[:1], line, [2])
    with pytest.raises(ValueError, match="eps must be given"):
        halofuse.distributed.lncc3d(dim, dim)


def test_an_error_is_reported(line):
    x = sharded(torch.zeros(20, 20, device=line.device_type), line, [0])
    with pytest.raises(ValueError, match="window"):
        halofuse.distributed.ssim(x, x, window=4)


def test_units_are_checked(line):
    x = sharded(torch.full((21, 22), 200.0, device=line.device_type), line, [0])
    with pytest.raises(ValueError, match="without a data_range"):
        halofuse.distributed.ssim(x, x)


def test_rows_are_compared(line):
    layer = halofuse.nn.ActiveRowLinear(4, 8, device=line.device_type)
    layer.policy = halofuse.nn.TopRows(0.5)
    model = DistributedDataParallel(layer)
    halofuse.distributed.keep_rows_equal(model)
    model(torch.ones(3, 4, device=line.device_type)).sum().backward()
    assert torch.equal(layer.bias.grad, 3.0 * layer.active.mask)
