"""Volumes against the definition, with other taps along each axis so that no swap can hide."""

import itertools
import pickle

import numpy as np
import pytest
import scipy.ndimage
import torch
from torch.testing import assert_close

import halofuse
import halofuse.nn
from support import filter_reference, reference
from support.images import LAYOUTS, as_dtype, fortran, noise

PADDINGS = ["valid", "zeros", "reflect", "replicate"]
ORDERS = {**LAYOUTS, "fortran": fortran}


def taps_of(*sizes):
    """A size of 1 leaves its axis as it is."""
    return [
        ((noise((size,), seed).double() - 0.3) / size**0.5).tolist() if size > 1 else [1.0]
        for seed, size in enumerate(sizes, 3)
    ]


def filtered(x, z, y, along, **options):
    return halofuse.separable_filter(x, y, along, taps_z=z, spatial_dims=3, **options)


def assert_rounded_once(actual, expected):
    """Half precision may be off by half a step of its own, beside the error of float32's sums."""
    stored = torch.finfo(actual.dtype)
    summed = (1e-13 if stored.bits == 64 else 2e-6) * expected.abs().max().item()
    rounding = stored.eps / 2 if stored.bits == 16 else 0
    assert_close(actual.cpu().double(), expected, rtol=rounding, atol=summed)


def check(backend, x, sizes, padding="reflect"):
    taps = taps_of(*sizes)
    volume = backend.put(x).requires_grad_(x.is_floating_point())
    exact = x.double().detach().requires_grad_()
    actual = filtered(volume, *taps, padding=padding)
    expected = filter_reference.separable_filter3d(exact, *taps, padding)
    assert actual.dtype is (x.dtype if x.is_floating_point() else torch.float32)
    assert_rounded_once(actual, expected)
    if x.is_floating_point():
        upstream = noise(expected.shape, 5).to(x.dtype)
        (gradient,) = torch.autograd.grad(actual, volume, backend.put(upstream))
        assert_rounded_once(gradient, torch.autograd.grad(expected, exact, upstream.double())[0])


@pytest.mark.parametrize("padding", PADDINGS)
def test_paddings(backend, padding):
    """The depth takes two bands of a GPU's tiles."""
    check(backend, noise((2, 1, 35, 6, 9), 0), (5, 3, 3), padding)


@pytest.mark.parametrize("layout", ["interleaved", "sliced", "fortran"])
def test_layouts(backend, layout):
    check(backend, ORDERS[layout](noise((2, 3, 5, 6, 7), 0)), (3, 3, 3), "valid")


def test_every_order_in_memory(hardware):
    x = noise((2, 2, 5, 6, 8), 0)
    for order in itertools.islice(itertools.permutations(range(5)), 0, None, 7):
        check(hardware, x.permute(order).contiguous().permute(*np.argsort(order)), (3, 3, 3))


@pytest.mark.parametrize("sizes", [(1, 3, 3), (3, 1, 3), (3, 3, 1), (3, 1, 1)], ids=str)
def test_an_axis_that_is_left_alone(hardware, sizes):
    check(hardware, noise((1, 2, 5, 6, 7), 0), sizes)


@pytest.mark.parametrize("padding", PADDINGS)
def test_the_shortest_sides(hardware, padding):
    least = 3 if padding == "valid" else 1
    for sides in itertools.product((least, 4), repeat=3):
        check(hardware, noise((2, 2, *sides), 0), (3, 3, 3), padding)


@pytest.mark.parametrize(
    ("sides", "sizes"), [((67, 2, 3), (131, 3, 3)), ((2, 67, 3), (3, 131, 3))], ids=str
)
def test_wide_windows(backend, sides, sizes):
    check(backend, noise((2, 1, *sides), 0), sizes)


@pytest.mark.parametrize("dtype", ["float16", "float64", "uint8"])
def test_dtypes(backend, dtype):
    check(backend, as_dtype(noise((1, 1, 5, 6, 7), 0), getattr(torch, dtype)), (3, 3, 3), "valid")


@pytest.mark.parametrize("channel_axis", [None, -1])
def test_tensors_of_taps_get_gradients(hardware, channel_axis):
    inputs = [noise((1, 2, 4, 6, 7), 0), noise((3,), 1), noise((5,), 2), noise((3,), 3)]
    ours = [hardware.put(t).requires_grad_() for t in inputs]
    exact = [t.double().requires_grad_() for t in inputs]
    axis = channel_axis or 1
    actual = filtered(ours[0].movedim(1, axis), *ours[1:], channel_axis=channel_axis)
    expected = filter_reference.separable_filter3d(*exact)
    upstream = noise(expected.shape, 5)
    actual.movedim(axis, 1).backward(hardware.put(upstream))
    expected.backward(upstream.double())
    assert_rounded_once(actual.movedim(axis, 1), expected)
    for tensor, wide in zip(ours, exact, strict=True):
        assert_rounded_once(tensor.grad, wide.grad)


def test_the_module_keeps_a_gaussian_for_each_axis():
    x, sigmas = noise((1, 2, 8, 9, 10), 0), (0.5, 1.0, 2.0)
    blur = pickle.loads(
        pickle.dumps(halofuse.nn.GaussianBlur(sigmas, (3, None, 5), spatial_dims=3))
    )
    taps = map(reference.taps_of, (3, 9, 5), sigmas)
    assert_rounded_once(blur(x), filter_reference.separable_filter3d(x.double(), *taps))


def test_a_scan_in_fortran_order_agrees_with_scipy():
    x = np.asfortranarray((4000 * noise((20, 17, 9), 0).numpy() - 1000).astype(np.int16))
    actual = halofuse.gaussian_blur(x, (2.0, 1.0, 0.6), spatial_dims=3)
    expected = scipy.ndimage.gaussian_filter(x / 1, (2, 1, 0.6), mode="mirror", truncate=3.5)
    assert actual.flags.f_contiguous
    assert_rounded_once(torch.from_numpy(actual), torch.from_numpy(expected))


@pytest.mark.large
def test_a_scan_of_real_size(hardware):
    check(hardware, fortran(noise((1, 1, 150, 140, 70), 0)), (11, 11, 11))
