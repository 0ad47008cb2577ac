"""The composed formula, which serves higher derivatives, against the float64 reference."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close

import halofuse
from halofuse._api.lncc import correlation
from support import reference
from support.images import noise, pair
from support.operators import weights_of

X, Y = (image.double() for image in pair((2, 2, 9, 12)))


def with_derivatives(function, x, y):
    """The result and its slope in forward mode, and a product with the Hessian in reverse mode."""
    directions = noise(x.shape, 5).double(), noise(x.shape, 6).double()
    result, slope = torch.func.jvp(function, (x, y), directions)
    images = x.clone().requires_grad_(), y.clone().requires_grad_()
    gradients = torch.autograd.grad(function(*images).sum(), images, create_graph=True)
    return result, slope, *torch.autograd.grad(gradients, images, directions)


def assert_formula(ours, theirs, x, y, tolerance):
    pairs = zip(with_derivatives(ours, x, y), with_derivatives(theirs, x, y), strict=True)
    for actual, expected in pairs:
        assert_close(actual, expected, rtol=0, atol=tolerance * expected.abs().max().item())


@pytest.mark.parametrize(
    "options",
    [
        {"squared": False, "padding": "valid", "window": (3, 5), "sigma": (1.0, 2.0)},
        {"padding": "reflect", "window": ([1.0, 3.0, 2.0], [1.0]), "reduction": "none"},
        {"mask": weights_of((9, 12)), "pixel_weight": noise((9, 12), 3), "reduction": "channel"},
        {"mask": weights_of((9, 12)), "mask_mode": "render"},
        {"eps": 0.0, "least_variance": 0.05, "numerator_eps": 1e-3, "denominator_eps": 2e-3},
    ],
    ids="-".join,
)
def test_options(options):
    ours, theirs = partial(correlation, "lncc", **options), partial(reference.lncc, **options)
    assert_formula(ours, theirs, X, Y, 1e-10)


def test_the_loss():
    assert_formula(halofuse.nn.LNCCLoss(), lambda x, y: 1 - reference.lncc(x, y), X, Y, 1e-10)


@pytest.mark.parametrize("squared", [True, False])
def test_faint_texture_on_bright_plateaus(squared):
    """Variances near eps, beside squares of 1e8: the textbook formula is 1e-3 off in float64."""
    levels = torch.where(torch.arange(16) < 8, -1e4, 1e4).double()
    x, y = (levels + 0.01 * image.double() for image in pair((1, 1, 5, 6, 16)))
    options = {"window": 3, "padding": "replicate", "squared": squared, "reduction": "none"}
    ours, theirs = partial(halofuse.lncc3d, **options), partial(reference.lncc, **options)
    assert_formula(ours, theirs, x, y, 1e-6)
