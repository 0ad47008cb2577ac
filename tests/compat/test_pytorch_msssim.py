"""Against the real library, run in float64."""

import inspect

import pytest
import pytorch_msssim as theirs
import torch

from halofuse.compat import pytorch_msssim as ours
from support import reference
from support.compare import assert_gradient
from support.images import pair


def assert_same(backend, mine, original, x, y):
    images = [backend.put(image).requires_grad_() for image in (x, y)]
    exact = [image.double().requires_grad_() for image in (x, y)]
    actual, expected = mine(*images), original(*exact)
    # Its window is normalised in float32, and that rounding times the squared mean is a variance.
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=0, atol=2e-6)
    actual.sum().backward()
    expected.sum().backward()
    for image, wide in zip(images, exact, strict=True):
        assert_gradient(image.grad, wide.grad)


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("ssim", (2, 3, 33, 40), {}),
        ("ssim", (2, 3, 33, 40), {"size_average": False, "win_size": 7, "win_sigma": 1.0}),
        ("ssim", (2, 1, 1, 33, 40), {"data_range": 300, "K": (0.02, 0.4)}),
        ("ssim", (1, 2, 12, 13, 14), {}),
        ("ssim", (1, 2, 20, 21), {"win": reference.taps_of([1, 3, 2]).repeat(2, 1, 1, 1)}),
        ("ms_ssim", (1, 1, 161, 175), {}),
        ("ms_ssim", (2, 2, 34, 47), {"win_size": 3, "size_average": False}),
        ("ms_ssim", (1, 1, 9, 33, 35), {"win_size": 3, "weights": [0.3, 0.3, 0.4]}),
    ],
    ids=str,
)
def test_functions(backend, name, shape, options):
    mine, original = (lambda x, y, f=getattr(m, name): f(x, y, **options) for m in (ours, theirs))
    assert_same(backend, mine, original, *(255 * image for image in pair(shape)))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("SSIM", (1.0, False, 9, 1.2, 2, 2, (0.01, 0.03), True)),
        ("SSIM", (1.0, True, 11, 1.5, 2, 2, (0.01, 0.03), True)),
        ("MS_SSIM", (1.0, True, 3, 1.5, 2, 2, [0.5, 0.5])),
    ],
)
def test_modules_with_a_channel_that_scores_below_zero(backend, name, arguments):
    x, y = pair((2, 2, 35, 36))
    y[0, 1] = 1 - x[0, 1]
    assert_same(backend, getattr(ours, name)(*arguments), getattr(theirs, name)(*arguments), x, y)


@pytest.mark.parametrize("name", ours.__all__)
def test_signatures(name):
    def described(module):
        return [
            (p.name, p.default)
            for p in inspect.signature(getattr(module, name)).parameters.values()
        ]

    assert described(ours) == described(theirs)


def test_what_cannot_be_honoured_is_named():
    x, y = pair((1, 2, 20, 20))
    with pytest.raises(ValueError, match="ssim: win must sum to 1"):
        ours.ssim(x, y, win=torch.ones(2, 1, 1, 3))
    with pytest.raises(ValueError, match="must be at least the window's size"):
        ours.ssim(x[..., :8], y[..., :8])
    with pytest.raises(ValueError, match=r"X must be \(N, C, H, W\) or"):
        ours.ssim(x[0], y[0])
