"""PSNR of a clamped image, against the definition. Some pixels lie exactly on each bound."""

import functools
import math

import pytest
import torch
from torch.testing import assert_close

import halofuse
from support import compare, filter_reference
from support.images import LAYOUTS, as_dtype, noise, pair

DECIBELS = compare.Tolerance(mean=1e-5, gradient=1e-6, element=1e-6)
SHAPE = (2, 3, 9, 40)


def overshooting():
    x, y = pair(SHAPE)
    x = 2 * x - 0.5
    x[..., 0, :6] = torch.tensor([0, 1, 0.25, 0.75, 0.5, -0.0])
    return x, y


def check(backend, x, y, **options):
    compare.assert_matches(
        backend, halofuse.psnr, filter_reference.psnr, x, y, tolerance=DECIBELS, **options
    )


@pytest.mark.parametrize(
    "clamp", [True, (0.25, 0.75), (0.5, 0.5), (-math.inf, 1), (0, math.inf)], ids=str
)
def test_bounds(backend, clamp):
    x, y = overshooting()
    check(backend, x, 1.5 * y - 0.25, clamp=clamp, reduction="channel")  # y is left as it is.


def test_beside_a_mask(backend):
    x, y = overshooting()
    weights = (noise(SHAPE[2:], 4) - 0.3).clamp(min=0)
    x = LAYOUTS["interleaved"](torch.where(weights > 0, x, torch.nan))
    check(backend, x, y, mask=weights, clamp=True)


def test_the_bounds_are_in_the_units_of_the_range(backend):
    x, y = overshooting()
    bytes_ = as_dtype(y, torch.uint8)
    check(backend, 255 * x, bytes_, data_range=255, clamp=True)
    check(backend, bytes_, x, clamp=(0.25, 0.75))
    check(backend, bytes_, bytes_.flip(0), clamp=(16, 235))
    check(backend, (1000 * x).short(), (1000 * y).short(), data_range=1000, clamp=True)


def test_infinity_is_clamped_and_a_nan_is_not(backend):
    x, y = overshooting()
    x[0, 0, 1, :2], x[1, 0, 1, 0] = torch.tensor([math.inf, -math.inf]), math.nan
    check(backend, x[:1], y[:1], clamp=True)
    image = backend.put(x).requires_grad_()
    ratios = halofuse.psnr(image, backend.put(y), clamp=True, reduction="image")
    ratios.sum().backward()
    assert ratios.isnan().tolist() == [False, True]
    assert torch.equal(image.grad[1].isnan().cpu(), (x[1] >= 0) & (x[1] <= 1))
    assert image.grad[1, 0, 1, 0] == 0


def by_definition(x, y, ranges, clamp):
    span = ranges.view(-1, 1, 1, 1)
    x = x if x.is_floating_point() else x / 255 * span
    low, high = (0, span) if clamp is True else clamp
    x = torch.where(x < low, low, torch.where(x > high, high, x))
    return 10 * torch.log10(ranges**2 / ((x - y) ** 2).mean((1, 2, 3)))


@pytest.mark.parametrize("clamp", [True, (0.25, 0.75)], ids=str)
@pytest.mark.parametrize("case", ["fixed", "learned", "learned, of bytes"])
def test_a_range_for_each_image(backend, case, clamp):
    x, y = overshooting()
    inputs = x, y, torch.tensor([1, 0.5])
    if "bytes" in case:  # Beside floats they can have no other range.
        inputs = as_dtype(y.flip(0), torch.uint8), y, torch.ones(2)
    wanted = "bytes" not in case, True, case != "fixed"
    ours = [backend.put(t).requires_grad_(w) for t, w in zip(inputs, wanted, strict=True)]
    exact = [t.double().requires_grad_() if w else t for t, w in zip(inputs, wanted, strict=True)]
    actual = halofuse.psnr(*ours[:2], data_range=ours[2], clamp=clamp, reduction="image")
    expected = by_definition(*exact, clamp)
    assert_close(actual.cpu().double(), expected, rtol=0, atol=1e-5)
    actual.sum().backward()
    expected.sum().backward()
    for tensor, wide in zip(ours, exact, strict=True):
        if tensor.requires_grad:
            compare.assert_gradient(tensor.grad, wide.grad)


@pytest.mark.parametrize("clamp", [True, (0.25, math.inf)], ids=str)
def test_second_derivatives(clamp):
    inputs = tuple(t.double() for t in overshooting())
    directions = tuple(t.double() for t in pair(SHAPE, 5))
    actual, expected = (
        torch.autograd.functional.vhp(functools.partial(psnr, clamp=clamp), inputs, directions)
        for psnr in (halofuse.psnr, filter_reference.psnr)
    )
    assert_close(actual, expected, rtol=1e-10, atol=1e-13)


def test_the_formula_takes_bounds_beyond_float32():
    x, y = overshooting()
    ours, exact = (
        torch.func.jvp(functools.partial(psnr, y=y, clamp=(0.25, 1e300)), (x,), (y,))
        for psnr in (halofuse.psnr, filter_reference.psnr)
    )
    assert_close(ours, exact, check_dtype=False, rtol=1e-5, atol=0)


@pytest.mark.parametrize("clamp", [True, (0.25, 0.75)], ids=str)
def test_jax_learns_the_range(clamp):
    jax = pytest.importorskip("jax")
    inputs = *overshooting(), torch.tensor([1, 0.5])
    gradients = jax.grad(
        lambda x, y, ranges: halofuse.psnr(x, y, data_range=ranges, clamp=clamp), (0, 1, 2)
    )(*(jax.numpy.asarray(t.numpy()) for t in inputs))
    exact = [t.double().requires_grad_() for t in inputs]
    by_definition(*exact, clamp).mean().backward()
    for gradient, wide in zip(gradients, exact, strict=True):
        compare.assert_gradient(torch.tensor(gradient.tolist()), wide.grad)
