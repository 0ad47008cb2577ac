"""The fused-ssim and Gaussian splatting drop-ins, against what the original kernels computed."""

import types
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
from torch.testing import assert_close

from halofuse.compat import fused_ssim, gaussian_splatting
from support import reference
from support.compare import Tolerance, assert_gradient, assert_matches
from support.images import LAYOUTS, pair

C = 1e-4, 9e-4
# The originals' own float32 error.
RECORDED = Tolerance(gradient=2e-4, element=1e-3)


@pytest.fixture
def original(backend):
    with np.load(Path(__file__).parents[1] / "data" / "original_kernels.npz") as arrays:
        keys = [key for key in arrays if key.startswith("ssim.")]
        found = {key[5:]: backend.put(torch.from_numpy(arrays[key])) for key in keys}
    return types.SimpleNamespace(**found)


def assert_recorded(actual, recorded):
    assert_gradient(actual, recorded.cpu().double(), RECORDED)


def test_fused_ssim_kernels(original):
    images = original.img1[None], original.img2[None]
    whole, *partials = fused_ssim.fusedssim(*C, *images, True)
    assert (whole[0] - original.ssim_map).abs().max() <= 4e-4
    for actual, name in zip(partials, ("dm_dmu1", "dm_dsigma1_sq", "dm_dsigma12"), strict=True):
        assert_recorded(actual[0], getattr(original, name))
    gradient = fused_ssim.fusedssim_backward(*C, *images, original.dL[None], *partials)
    assert_recorded(gradient[0], original.dL_dimg1)

    again, *empty = fused_ssim.fusedssim(*C, *images, False)
    assert torch.equal(again, whole)
    assert [partial.numel() for partial in empty] == [0, 0, 0]


@pytest.mark.parametrize("layout", ["planar", "interleaved"])
def test_the_partials_give_the_gradient_by_the_chain_rule(backend, layout):
    x, y = pair((2, 2, 13, 260))
    exact = x.double().requires_grad_()
    reference.ssim(exact, y.double(), padding="zeros", reduction="none").sum().backward()
    _, *partials = fused_ssim.fusedssim(*C, *(backend.put(LAYOUTS[layout](t)) for t in (x, y)))
    by_mu, by_xx, by_xy = (
        reference.correlate(
            reference.padded(p.cpu().double(), [5] * 2, "zeros"), [reference.taps_of()] * 2
        )
        for p in partials
    )
    assert_gradient(by_mu + 2 * x * by_xx + y * by_xy, exact.grad)


def test_fused_ssim_map(original):
    x, y = original.img1[None].requires_grad_(), original.img2[None]
    whole = fused_ssim.FusedSSIMMap.apply(*C, x, y)
    assert_recorded(torch.autograd.grad(whole, x, original.dL[None])[0][0], original.dL_dimg1)
    valid = fused_ssim.FusedSSIMMap.apply(*C, x, y, "valid", False)
    assert not valid.requires_grad
    assert (valid[0] - original.ssim_map[:, 5:-5, 5:-5]).abs().max() <= 4e-4


def test_gaussian_splatting_kernels(original):
    o = original
    assert (gaussian_splatting.fusedssim(*C, o.img1, o.img2) - o.ssim_map).abs().max() <= 4e-4
    assert_recorded(gaussian_splatting.fusedssim_backward(*C, o.img1, o.img2, o.dL), o.dL_dimg1)
    assert (gaussian_splatting.conv2DForward(o.img1) - o.blur_img1).abs().max() <= 1e-6
    moments = o.mu1, o.mu2, o.mim, o.mom, o.mu2_sq, o.sigma2_sq
    assert (gaussian_splatting.ssimrest(*C, *moments) - o.rest_map).abs().max() <= 4e-4
    gradients = gaussian_splatting.ssimrest_back(*C, *moments, o.dL)
    for actual, recorded in zip(gradients, (o.dL_dmu1, o.dL_dmim, o.dL_dmom), strict=True):
        assert_recorded(actual, recorded)


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize("shape", [(2, 3, 21, 33), (1, 2, 12, 13, 15)], ids=["image", "volume"])
def test_the_means(backend, shape, padding):
    ours = fused_ssim.fused_ssim if len(shape) == 4 else fused_ssim.fused_ssim3d
    assert_matches(backend, ours, reference.ssim, *pair(shape), padding=padding)


def test_volume_kernels(backend):
    x, y = pair((1, 1, 7, 9, 12))
    exact = x.double().requires_grad_()
    expected = reference.ssim(exact, y.double(), padding="zeros", reduction="none")
    expected.backward(y.double())
    images = backend.put(x), backend.put(y)
    whole, *partials = fused_ssim.fusedssim3d(*C, *images, True)
    assert (whole.cpu() - expected).abs().max() <= 4e-4
    assert_gradient(fused_ssim.fusedssim_backward3d(*C, *images, images[1], *partials), exact.grad)

    # The partials give the same gradient by the chain rule.
    by_mu, by_xx, by_xy = (
        reference.correlate(
            reference.padded(y * p.cpu().double(), [5] * 3, "zeros"), [reference.taps_of()] * 3
        )
        for p in partials
    )
    assert_gradient(by_mu + 2 * x * by_xx + y * by_xy, exact.grad)


def test_the_trainers_own_ssim(backend):
    def ours(x, y, window, reduction):
        return gaussian_splatting.ssim(x, y, window, reduction == "mean")

    def theirs(x, y, **options):
        return reference.ssim(x, y, padding="zeros", **options)

    assert_matches(backend, ours, theirs, *pair((2, 3, 21, 33)), window=11, reduction="mean")
    assert_matches(backend, ours, theirs, *pair((2, 3, 21, 33)), window=7, reduction="image")


def test_errors_name_the_originals_arguments():
    x, y = pair((1, 1, 12, 12))
    with pytest.raises(ValueError, match="fusedssim: C2 must be positive; got 0"):
        gaussian_splatting.fusedssim(1e-4, 0, x, y)
    with pytest.raises(ValueError, match="fusedssim_backward: dL_dmap must have the shape of img1"):
        gaussian_splatting.fusedssim_backward(*C, x, y, x[0])
    with pytest.raises(ValueError, match="FusedSSIMMap: spatial_dims must be 2 or 3; got 1"):
        fused_ssim.FusedSSIMMap.apply(*C, x, y, "same", True, 1)
    with pytest.raises(ValueError, match="fused_ssim3d: padding must be one of 'same', 'valid'"):
        fused_ssim.fused_ssim3d(x, y, "reflect")


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16], ids=str)
def test_integer_images_are_fractions_of_their_maximum(backend, dtype):
    camera = torch.from_numpy(skimage.data.camera())[None, None]
    if backend.is_emulated:
        camera = camera[..., 100:130, 200:240]
    levels = [
        image.int() * (1 if dtype is torch.uint8 else 257) for image in (camera, camera // 8 * 8)
    ]
    x, y = (backend.put(image.to(dtype)) for image in levels)
    fractions = [backend.put(image / torch.iinfo(dtype).max) for image in levels]
    expected = fused_ssim.fused_ssim(*fractions).item() if backend.is_emulated else 0.9480985
    for result in (
        fused_ssim.fused_ssim(x, y),
        fused_ssim.FusedSSIMMap.apply(1e-4, 9e-4, x, y),
        fused_ssim.fusedssim(1e-4, 9e-4, x, y)[0],
        gaussian_splatting.ssim(x, y),
        gaussian_splatting.fusedssim(1e-4, 9e-4, x[0], y[0]),
    ):
        assert result.cpu().double().mean().item() == pytest.approx(expected, abs=1e-6)
    assert_close(*map(gaussian_splatting.conv2DForward, (x[0], fractions[0][0])))
    partials = (fused_ssim.fusedssim(1e-4, 9e-4, *images)[1] for images in ((x, y), fractions))
    actual, wanted = partials
    assert (actual - wanted).norm() < 1e-3 * wanted.norm()
