"""More planes than a grid's second axis holds, and more elements than 32 bits count."""

import pytest
import torch

import halofuse
from support import reference
from support.backends import BACKENDS
from support.compare import assert_gradient, assert_matches
from support.images import pair

pytestmark = pytest.mark.large


def test_more_than_65535_planes(hardware):
    x, y = pair((22000, 3, 3, 4))
    options = {"padding": "zeros", "window": 7, "reduction": "channel"}
    assert_matches(hardware, halofuse.ssim, reference.ssim, x, y, wrt="x", **options)


@pytest.mark.parametrize(
    "strides", [(2**31 + 7, 0, 30, 1), (30, 0, 2**27, 1), (20, 0, 1, 2**26 + 2**24)], ids=str
)
def test_offsets_past_2_to_the_31(backend, strides):
    """Two small images, spread over memory that is otherwise never touched."""
    x, y = pair((2, 1, 20, 30))
    y = (255 * y).byte()
    spread = torch.empty_strided(y.shape, strides, dtype=torch.uint8, device=backend.device)
    actual = halofuse.ssim(backend.put(x), spread.copy_(y), reduction="image")
    expected = reference.ssim(x, y, reduction="image")
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=0, atol=1e-6)


def test_a_plane_of_more_than_2_to_the_31_elements(hardware):
    """All the rows are the same, so a few of them give the mean and the gradient's last rows."""
    if hardware.name.startswith("cpu") and hardware != BACKENDS[0]:
        pytest.skip("the instruction sets share their indexing")
    if hardware.device == "cuda" and torch.cuda.mem_get_info()[0] < 5 * 2**30:
        pytest.skip("needs 5 GiB on the GPU")
    side, few = 46400, 21
    rows = [row.bfloat16() for row in pair((1, 1, 1, side))]
    x, y = (hardware.put(row).expand(1, 1, side, side) for row in rows)
    value = halofuse.ssim(x.requires_grad_(), y)
    (gradient,) = torch.autograd.grad(value, x)

    exact, target = (row.double().repeat(1, 1, few, 1) for row in rows)
    expected = reference.ssim(exact.requires_grad_(), target)
    (expected * (few - 10) / (side - 10)).backward()
    assert value.item() == pytest.approx(expected.item(), abs=1e-6)
    assert_gradient(gradient[..., -11:, :], exact.grad[..., -11:, :])
