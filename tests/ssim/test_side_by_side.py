"""Planes that share a block of a GPU: small ones in the exact routine, others in a strip."""

import math

import pytest
import torch

import halofuse
from support import reference
from support.compare import BEYOND_RANGE, assert_matches
from support.images import as_dtype, pair


def batch_of(backend, rows, columns, channels=1):
    """Enough for the planes to be laid side by side."""
    on_gpu = backend.device != "cpu"
    return pair(((1400 if on_gpu else 41) // channels, channels, rows, columns))


def check(backend, x, y, **options):
    ours, theirs = halofuse.l1_ssim_loss, reference.l1_ssim_loss
    assert_matches(backend, ours, theirs, x, y, **{"reduction": "channel", **options})


@pytest.mark.parametrize("padding", ["valid", "zeros", "reflect", "replicate"])
@pytest.mark.parametrize(("side", "channels"), [(12, 1), (16, 3), (27, 1)])
def test_small_images(backend, side, channels, padding):
    x, y = batch_of(backend, side, side + 1, channels)
    check(backend, x, y, padding=padding)
    check(backend, x.half(), as_dtype(y, torch.uint8), padding=padding, reduction="mean")


@pytest.mark.parametrize(
    "options", [{"window": 7}, {"window": 3}, {"reduction": "none"}, {"mask": True}], ids=str
)
def test_small_images_with_options(backend, options):
    x, y = batch_of(backend, 9, 10)
    if "mask" in options:
        options = {"mask": y > 0.2}
    check(backend, x, y, padding="zeros", **options)


@pytest.mark.parametrize("padding", ["valid", "zeros"])
@pytest.mark.parametrize("width", [129, 150, 247, 257, 270, 530])
def test_awkward_widths(tuned, width, padding):
    x, y = pair((150 if tuned.device == "cuda" else 3, 2, 30, width))
    for wrt in ("", "x"):
        check(tuned, x, y, padding=padding, wrt=wrt)


@pytest.mark.parametrize("width", [12, 140, 270])
@pytest.mark.parametrize("intruder", [math.nan, math.inf, 5000.0])
def test_a_plane_owes_nothing_to_its_neighbours(backend, width, intruder):
    x, y = batch_of(backend, 14, width)

    def step(x):
        x = backend.put(x).requires_grad_()
        options = {"padding": "zeros", "reduction": "image", "data_range": 1}
        losses = halofuse.l1_ssim_loss(x, backend.put(y), **options)
        return losses.detach().cpu(), torch.autograd.grad(losses.sum(), x)[0].cpu()

    spoilt = x.clone()
    spoilt[1::3, :, :, 0] = spoilt[1::3, :, :, -1] = intruder
    is_spared = torch.arange(len(x)) % 3 != 1
    for before, after in zip(step(x), step(spoilt), strict=True):
        assert torch.equal(before[is_spared], after[is_spared])
        assert (before != after)[~is_spared].reshape(len(x[1::3]), -1).any(1).all()


def test_bright_planes_among_ordinary_ones(backend):
    x, y = batch_of(backend, 20, 140)
    for image in (x, y):
        image[::4, :, :, 70:] += 2000
    options = {"reduction": "image", "data_range": 1, "tolerance": BEYOND_RANGE, "wrt": "x"}
    assert_matches(backend, halofuse.ssim, reference.ssim, x, y, **options)
