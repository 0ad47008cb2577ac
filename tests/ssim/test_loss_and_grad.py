"""The loss and its gradient from one call, against autograd through the float64 reference."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import halofuse
from support import reference
from support.images import LAYOUTS, noise, pair

X, Y = pair((2, 3, 20, 23))


def expected(scale=1.0, **options):
    x = X.double().requires_grad_()
    loss = reference.l1_ssim_loss(x, Y.double(), **options)
    return loss.detach(), torch.autograd.grad(scale * loss, x)[0]


def assert_right(actual, wanted, rounding=1e-4):
    assert abs(float(actual[0]) - float(wanted[0])) < 1e-6
    assert (torch.as_tensor(actual[1]).cpu() - wanted[1]).norm() < rounding * wanted[1].norm()


@pytest.mark.parametrize("scale", [1.0, -0.25, torch.tensor([3.0], dtype=torch.float16)], ids=str)
@pytest.mark.parametrize(
    "options",
    [{}, {"padding": "zeros", "ssim_weight": 0.7}, {"mask": noise((20, 23), 4), "window": 5}],
    ids="-".join,
)
def test_the_gradient_is_scaled_and_the_loss_is_not(backend, options, scale):
    placed = {k: backend.put(v) if torch.is_tensor(v) else v for k, v in options.items()}
    x, y = backend.put(LAYOUTS["interleaved"](X)).requires_grad_(), backend.put(Y)
    factor = backend.put(scale) if torch.is_tensor(scale) else scale
    loss, gradient = halofuse.l1_ssim_loss_and_grad(x, y, scale=factor, **placed)
    assert_right((loss, gradient), expected(float(scale), **options))
    assert not loss.requires_grad
    assert not gradient.requires_grad
    assert gradient.stride() == x.stride()


def test_a_tensor_scales_planes_that_are_redone_for_their_brightness(backend):
    x, y = (backend.put(torch.where(noise((20, 23), 3) > 0.9, 1000, image)) for image in (X, Y))
    by_tensor, by_number = (
        halofuse.l1_ssim_loss_and_grad(x, y, data_range=1, scale=scale)[1]
        for scale in (backend.put(torch.tensor(2.0)), 2.0)
    )
    assert torch.equal(by_tensor, by_number)


def test_it_has_the_bits_of_the_loss_and_its_backward_pass(backend):
    x, y = backend.put(X).requires_grad_(), backend.put(Y)
    loss, l1, ssim = halofuse.l1_ssim_loss(x, y, return_terms=True)
    wanted = (loss.detach(), *torch.autograd.grad(loss, x), l1, ssim)
    assert_close(halofuse.l1_ssim_loss_and_grad(x, y, return_terms=True), wanted, rtol=0, atol=0)


def test_a_scale_reaches_a_half_precision_gradient_before_it_is_rounded(backend):
    x, y = backend.put(X.half()), backend.put(Y.half())
    wanted = (
        1e-6 * halofuse.l1_ssim_loss_and_grad(x.float(), y.float(), data_range=1e6, scale=1e12)[1]
    )
    actual = halofuse.l1_ssim_loss_and_grad(x, y, data_range=1e6, scale=1e6)[1]
    assert (actual - wanted).norm() < 1e-3 * wanted.norm()


def test_numpy_arrays():
    loss, gradient = halofuse.l1_ssim_loss_and_grad(X.numpy(), Y.numpy(), scale=2)
    assert isinstance(loss, np.float32)
    assert isinstance(gradient, np.ndarray)
    assert_right((loss, gradient), expected(2))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"reduction": "image"}, ValueError, "reduction must be 'mean'; got 'image'"),
        (
            {"x": X.byte()},
            TypeError,
            "x must be floating point to have a gradient; got uint8",
        ),
        ({"scale": float("inf")}, ValueError, "scale must be finite; got inf"),
        ({"scale": None}, TypeError, "scale must be a number; got None"),
        ({"scale": torch.ones(2)}, ValueError, "scale must be a scalar"),
        ({"y": Y[0]}, ValueError, "y must have the shape of x"),
    ],
)
def test_bad_arguments(arguments, error, words):
    with pytest.raises(error, match=f"^l1_ssim_loss_and_grad: {words}"):
        halofuse.l1_ssim_loss_and_grad(**{"x": X, "y": Y, **arguments})
