"""The composed formulas, which serve higher derivatives, at the limits that the kernels meet."""

import pytest
import torch
from torch.testing import assert_close

import halofuse
from support import filter_reference, reference
from support.images import noise, pair, photograph
from support.scenes import SCENES

X, Y = pair((1, 2, 24, 32))
LEFT_HALF = (torch.arange(32) < 16).repeat(24, 1)


def slope(function, x, y, direction, **options):
    return torch.func.jvp(lambda x: function(x, y, **options), (x,), (direction,))[1]


def assert_slope(ours, theirs, x, y, tolerance=1e-4, **options):
    """Along the true gradient, where the slope is its norm."""
    exact = x.double().requires_grad_()
    (gradient,) = torch.autograd.grad(theirs(exact, y.double(), **options), exact)
    actual = slope(ours, x, y, (gradient / gradient.norm()).float(), **options)
    assert actual.item() == pytest.approx(gradient.norm().item(), rel=tolerance, abs=0)


@pytest.mark.parametrize("scene", ["converged", "offset", "photograph-against-black"])
def test_ms_ssim(scene):
    x, y = (255 * image for image in SCENES[scene][1](photograph(176)[:, :1]))
    assert_slope(halofuse.ms_ssim, reference.ms_ssim, x, y, data_range=255)


@pytest.mark.parametrize("scene", ["beside-a-light", "tissue-beside-air", "hdr"])
def test_bright_values(scene):
    assert_slope(halofuse.ssim, reference.ssim, *SCENES[scene][1](photograph(64)), data_range=1)


@pytest.mark.parametrize("scale", [1, 1e-22])
def test_psnr_at_a_tiny_range(scale):
    assert_slope(halofuse.psnr, filter_reference.psnr, scale * X, scale * Y, data_range=1e-22)


@pytest.mark.parametrize("function", [halofuse.ssim, halofuse.psnr])
def test_masks_are_read_as_the_kernels_read_them(function):
    direction = noise(X.shape, 5)
    expected = slope(function, X, Y, direction, mask=LEFT_HALF)
    for mask in (255 * LEFT_HALF.byte()).view(torch.bool), 1e-35 * LEFT_HALF:
        assert_close(slope(function, X, Y, direction, mask=mask), expected, rtol=1e-4, atol=0)


def test_a_compiled_loss_gives_hidden_pixels_zero_from_infinity():
    x = X.clone().requires_grad_()
    loss = torch.compile(halofuse.l1_ssim_loss, backend="aot_eager", fullgraph=True)
    loss(x, Y, mask=LEFT_HALF).backward(torch.tensor(torch.inf))
    assert not x.grad[..., 16:].any()
    assert x.grad[..., :16].isinf().all()
