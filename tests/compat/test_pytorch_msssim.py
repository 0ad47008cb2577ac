"""Against the real library, run in float64."""

import importlib
import inspect
import pickle
from functools import partial

import pytest
import pytorch_msssim as theirs
import torch

from halofuse.compat import pytorch_msssim as ours
from support import reference
from support.compare import assert_gradient
from support.images import noise, pair

pytestmark = pytest.mark.filterwarnings("ignore:Skipping Gaussian", "ignore:.*left unfiltered")
their_module = importlib.import_module("pytorch_msssim.ssim")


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
        ("ssim", (2, 3, 7, 7), {}),
        ("ssim", (1, 2, 20, 7), {"size_average": False}),
        ("ssim", (1, 1, 8, 32, 32), {"nonnegative_ssim": True}),
        ("ssim", (1, 2, 9, 9), {"win_size": 1}),
        ("ssim", (1, 1, 66, 67), {"win_size": 65, "win_sigma": 9.0}),
        ("ssim", (1, 2, 20, 21), {"K": (0, 0.03)}),
        ("ssim", (1, 2, 20, 21), {"data_range": -255}),
        ("ssim", (2, 1, 20, 21), {"data_range": torch.tensor([0.0, -255]).view(2, 1, 1, 1)}),
        ("ssim", (1, 2, 20, 21), {"win": torch.tensor([0.2, 0.4, 0.2]).repeat(2, 1, 1, 1)}),
        (
            "ssim",
            (1, 2, 20, 21),
            {"win": torch.tensor([[1, 2, 1], [0, 1, 3]]).view(2, 1, 1, 3) / 4},
        ),
        ("ms_ssim", (1, 1, 9, 35, 34), {"win_size": 3}),
        ("ms_ssim", (1, 2, 35, 34), {"win_size": 3, "weights": [0.2] * 6, "size_average": False}),
        ("ms_ssim", (1, 2, 35, 34), {"win_size": 3, "weights": [0.7, -0.2]}),
        ("ms_ssim", (1, 1, 161, 175), {}),
        ("ms_ssim", (2, 2, 34, 47), {"win_size": 3, "size_average": False}),
        ("ms_ssim", (1, 1, 9, 33, 35), {"win_size": 3, "weights": [0.3, 0.3, 0.4]}),
    ],
    ids=str,
)
def test_functions(backend, name, shape, options):
    mine, original = (partial(getattr(module, name), **options) for module in (ours, theirs))
    assert_same(backend, mine, original, *(255 * image for image in pair(shape)))


def test_a_volume_too_thin_for_its_coarse_scales(hardware):
    x, y = (hardware.put(image) for image in pair((1, 1, 32, 176, 176)))
    with pytest.warns(UserWarning, match="those shorter than the window's 11 are left unfiltered"):
        actual = ours.ms_ssim(x, y, 1)
    assert actual.item() == pytest.approx(0.9719492, abs=2e-6)  # the original's, in float64


@pytest.mark.parametrize(
    "range_of",
    [
        lambda x: x.max() - x.min(),
        lambda x: x.detach().max(),
        lambda x: x.amax((1, 2, 3), keepdim=True),
        lambda x: x.detach().amax((0, 2, 3))[:, None, None],
    ],
    ids=["scalar", "constant", "by image", "by channel"],
)
@pytest.mark.parametrize("name", ["ssim", "ms_ssim"])
def test_a_range_that_is_a_tensor(hardware, name, range_of):
    def function(module):
        return lambda x, y: getattr(module, name)(x, y, range_of(x), False, 3, K=(0.1, 0.3))

    scales = torch.tensor([1.0, 7.0]).view(2, 1, 1, 1)
    x, y = (scales * image for image in pair((2, 2, 34, 35)))
    assert_same(hardware, function(ours), function(theirs), x, y)


def test_a_range_for_each_window_and_learned_constants(hardware):
    def gradients(module, put):
        win = torch.tensor([0.25, 0.5, 0.25]).repeat(2, 1, 1, 1)
        learned = [
            put(t).requires_grad_() for t in (win, 1 + noise((18, 19), 3), torch.tensor(0.1))
        ]
        x, y = map(put, pair((1, 2, 20, 21)))
        value = module.ssim(x, y, learned[1], win=learned[0], K=(0.01, learned[2]))
        return torch.autograd.grad(value, learned)

    for both in zip(
        gradients(ours, hardware.put), gradients(theirs, torch.Tensor.double), strict=True
    ):
        assert_gradient(*both)


@pytest.mark.parametrize("shape", [(1, 2, 20, 21), (1, 2, 20, 7)], ids=["fused", "composed"])
@pytest.mark.parametrize("data_range", [1.0, torch.tensor(1.0)], ids=["number", "tensor"])
def test_integer_images_are_read_as_the_operators_read_them(backend, shape, data_range):
    x, y = ((255 * image).byte() for image in pair(shape))
    expected = theirs.ssim(x.double(), y.double()).item()
    x, y = backend.put(x), backend.put(y)
    for actual in (
        ours.ssim(x, y, 255 * data_range),
        ours.ssim(x, y, None),
        ours.ssim(x.int(), y.int(), 255 * data_range),
        ours.ssim(x / 255, y, data_range),
    ):
        assert actual.item() == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize("size", [4, 11])
@pytest.mark.parametrize("shape", [(2, 2, 20, 21), (1, 2, 3, 12, 13)], ids=str)
def test_the_helpers_that_trainers_import(hardware, size, shape):
    win = their_module._fspecial_gauss_1d(size, 1.5)
    torch.testing.assert_close(ours._fspecial_gauss_1d(size, 1.5), win)
    win = win.repeat(2, *[1] * (len(shape) - 1))
    for call in (
        lambda module, x, y: torch.stack(module._ssim(x, y, 1.0, win)),
        lambda module, x, y: module.gaussian_filter(x * y, win.to(x)),
    ):
        assert_same(hardware, partial(call, ours), partial(call, their_module), *pair(shape))


@pytest.mark.parametrize("name", ["SSIM", "MS_SSIM"])
def test_a_modules_window_can_be_read_and_replaced(name):
    x, y = pair((1, 2, 35, 36))
    mine, original = (getattr(module, name)(1.0, True, 3, 0.8, 2) for module in (ours, theirs))
    torch.testing.assert_close(mine.win, original.win)
    for module in (mine, original):
        module.win = torch.tensor([0.5, 0.25, 0.25]).repeat(2, 1, 1, 1)
    torch.testing.assert_close(pickle.loads(pickle.dumps(mine))(x, y), original(x, y))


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


def test_what_the_original_refuses_is_named():
    x, y = pair((1, 2, 20, 20))
    with pytest.raises(ValueError, match="ssim: the window's size must be odd"):
        ours.ssim(x, y, win_size=4)
    with pytest.raises(ValueError, match=r"ms_ssim: .* the width must exceed 160"):
        ours.ms_ssim(x, y)
    with pytest.raises(ValueError, match=r"X must be \(N, C, H, W\) or"):
        ours.ssim(x[0], y[0])
