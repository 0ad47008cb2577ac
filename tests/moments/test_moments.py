"""SSIM's formula alone, against its definition and against the fused operator."""

import re

import numpy as np
import pytest
import torch

import halofuse
from support import compare, filter_reference
from support.images import LAYOUTS, noise, pair

C1, C2 = 1e-4, 9e-4


def moments(shape, dtype=torch.float32):
    return [moment.to(dtype) for moment in filter_reference.moments(*pair(shape))]


def check(backend, inputs, wanted=range(6), tolerance=compare.IN_RANGE):
    ours = [backend.put(t).requires_grad_(i in wanted) for i, t in enumerate(inputs)]
    exact = [t.double().detach().requires_grad_() for t in inputs]
    actual = halofuse.ssim_from_moments(*ours, C1, C2)
    expected = filter_reference.ssim_from_moments(*exact, C1, C2)
    assert actual.dtype is torch.promote_types(inputs[0].dtype, torch.float32)
    assert actual.shape == expected.shape
    assert (actual.cpu() - expected).abs().max() <= 10 * tolerance.mean
    upstream = 0.5 + noise((expected.numel(),), 5).view(expected.shape)
    actual.backward(upstream.to(actual))
    expected.backward(upstream.double())
    for i in wanted:
        compare.assert_gradient(ours[i].grad, exact[i].grad, tolerance)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(backend, layout):
    inputs = moments((2, 3, 13, 45))
    check(backend, [LAYOUTS[layout](t) for t in inputs])
    check(backend, [LAYOUTS[layout](inputs[0]), *inputs[1:]], wanted=(0, 2, 3))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_dtypes(backend, dtype):
    tolerance = compare.FLOAT64 if dtype is torch.float64 else compare.IN_RANGE
    check(backend, moments((1, 2, 13, 45), dtype), tolerance=tolerance)


@pytest.mark.parametrize("shape", [(), (1,), (129,), (33_000,), (2, 3, 4, 5, 6)], ids=str)
def test_any_rank(backend, shape):
    count = int(np.prod(shape))
    inputs = [t.flatten()[-count:].view(shape) for t in moments((1, 1, 184, 184))]
    check(backend, [t.permute(*reversed(range(t.ndim))).clone() if t.ndim else t for t in inputs])


def test_one_target_broadcasts_over_a_batch(backend):
    x, y = pair((3, 2, 13, 45))
    inputs = [t.float() for t in filter_reference.moments(x, y[:1])]
    assert inputs[1].shape == (1, 2, 13, 45)
    check(backend, inputs)


def test_with_the_blur_it_is_ssim(backend):
    x, y = (backend.put(t) for t in pair((1, 2, 20, 50)))
    x.requires_grad_()
    mu1, mu2, xx, xy, yy = map(halofuse.gaussian_blur, (x, y, x * x, x * y, y * y))
    composed = halofuse.ssim_from_moments(mu1, mu2, xx, xy, mu2**2, yy - mu2**2, C1, C2).mean()
    fused = halofuse.ssim(x, y, padding="reflect")
    assert abs(composed - fused) <= 1e-6
    actual, expected = (torch.autograd.grad(value, x)[0] for value in (composed, fused))
    compare.assert_gradient(actual, expected.cpu().double())


def test_numpy_and_nan():
    inputs = [t.numpy() for t in moments((1, 1, 12, 12), torch.float64)]
    inputs[2][0, 0, 3, 3] = np.nan
    inputs[1] = inputs[1][0]
    actual = halofuse.ssim_from_moments(*inputs, C1, C2)
    assert np.isnan(actual).sum() == 1
    np.testing.assert_allclose(actual, filter_reference.ssim_from_moments(*inputs, C1, C2), 1e-12)


@pytest.mark.parametrize(
    ("index", "value", "error", "message"),
    [
        (3, torch.ones(4, 3), ValueError, "xy must broadcast with the shape (4, 4); got (4, 3)"),
        (1, torch.ones(4, 4).byte(), TypeError, "mu2 must be floating point; got uint8"),
        (0, torch.ones([1] * 6), ValueError, "mu1 must have at most 5 axes"),
        (7, -1, ValueError, "c2 must be finite and not negative; got -1"),
    ],
)
def test_errors(index, value, error, message):
    arguments = [*[torch.ones(4, 4)] * 6, C1, C2]
    arguments[index] = value
    with pytest.raises(error, match=re.escape(f"ssim_from_moments: {message}")):
        halofuse.ssim_from_moments(*arguments)
