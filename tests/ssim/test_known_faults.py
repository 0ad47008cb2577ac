"""Small inputs that other SSIM libraries get wrong, with values from a float64 reference."""

import gc
import weakref

import numpy as np
import pytest
import skimage.data
import torch

import halofuse
from halofuse.compat.fused_ssim import fused_ssim
from support import reference
from support.compare import assert_matches
from support.images import LAYOUTS, noise, pair

X, Y = pair((1, 3, 32, 32))
U = noise(X.shape, 1)
LEFT_HALF = torch.arange(32).expand(32, 32) < 16

VALUES = {
    "valid": (0.9521557, X, Y, {}),
    "zeros": (0.9581370, X, Y, {"padding": "zeros"}),
    "same": (0.9581370, X, Y, {"padding": "same"}),
    "reflect": (0.9515739, X, Y, {"padding": "reflect"}),
    "replicate": (0.9510581, X, Y, {"padding": "replicate"}),
    "uint8": (0.9521984, (255 * X).byte(), (255 * Y).byte(), {}),
    "uint8-target": (0.9521519, X, (255 * Y).byte(), {}),
    "bright-float16": (0.9825164, (0.9 + 0.01 * X).half(), (0.9 + 0.01 * U).half(), {}),
    "float16-to-255": (0.9521640, (255 * X).half(), (255 * Y).half(), {"data_range": 255}),
    "offset": (0.9526426, X + 1000, Y + 1000, {"data_range": 1}),
    "out-of-range": (0.8176595, 1.5 * X - 0.25, Y, {}),
    "negative": (-0.9594013, X, 1 - X, {}),
    "window-9": (0.9523102, X, Y, {"window": 9}),
    "mask": (0.0216404, X, U, {"mask": LEFT_HALF}),
    "smaller-than-the-window": (0.9686417, *pair((1, 1, 8, 8)), {"padding": "zeros"}),
}


def close_to(value):
    return pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize("case", VALUES)
def test_value(backend, case):
    expected, x, y, options = VALUES[case]
    assert reference.ssim(x, y, **options).item() == close_to(expected)
    options = {**options, "mask": backend.put(options.get("mask"))}
    assert halofuse.ssim(backend.put(x), backend.put(y), **options).item() == close_to(expected)


def test_the_loss(backend):
    x, y = backend.put(X), backend.put(Y)
    assert halofuse.l1_ssim_loss(x, y).item() == close_to(0.0630690)
    assert halofuse.l1_ssim_loss(x, y, padding="zeros").item() == close_to(0.0618728)


def test_zero_padding_gives_the_gaussian_splatting_objective(backend):
    x, y = backend.put(X), backend.put(Y)
    objective = 0.8 * (x - y).abs().mean() + 0.2 * (1 - fused_ssim(x, y))
    assert halofuse.l1_ssim_loss(x, y, padding="zeros").item() == close_to(objective.item())


@pytest.mark.parametrize("function", [halofuse.ssim, lambda x, y: fused_ssim(x, y, "valid")])
def test_both_images_get_gradients(backend, function):
    x, y = backend.put(X).requires_grad_(), backend.put(Y).requires_grad_()
    function(x, y).backward()
    assert x.grad.norm().item() == close_to(0.0257162)
    assert y.grad.norm().item() == close_to(0.0311512)


@pytest.mark.parametrize("x_layout", ["planar", "interleaved"])
@pytest.mark.parametrize("y_layout", ["planar", "interleaved"])
def test_permuted_images(backend, x_layout, y_layout):
    x, y = LAYOUTS[x_layout](X), LAYOUTS[y_layout](Y)
    assert_matches(backend, halofuse.ssim, reference.ssim, x, y)


def test_autocast_changes_nothing(backend):
    x, y = backend.put(0.9 + 0.01 * X), backend.put(0.9 + 0.01 * U)
    with torch.autocast(backend.device, torch.bfloat16):
        value = halofuse.ssim(x, y)
    assert value.dtype is torch.float32
    assert value.item() == close_to(0.9825794)


def test_a_negative_value_has_a_gradient(backend):
    assert_matches(backend, halofuse.ssim, reference.ssim, X, 1 - X)


def test_black_against_black(backend):
    black = backend.put(torch.zeros_like(X))
    assert halofuse.ssim(black, black) == 1


@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
@pytest.mark.parametrize("padding", ["valid", "zeros", "reflect", "replicate"])
@pytest.mark.parametrize("pixel", [(0, 0), (17, 9), (31, 31)])
def test_one_nan_pixel(backend, pixel, padding, poison):
    x = X.clone()
    x[(0, 1, *pixel)] = poison
    exact = x.double().requires_grad_()
    expected = reference.ssim(exact, Y, padding=padding, reduction="none")
    expected.sum().backward()
    x, y = backend.put(x).requires_grad_(), backend.put(Y)
    assert halofuse.l1_ssim_loss(x.detach(), y, padding=padding).isnan()
    by_channel = halofuse.ssim(x, y, padding=padding, reduction="channel")
    assert by_channel.isnan().tolist() == [[False, True, False]]
    by_channel.sum().backward()
    assert torch.equal(x.grad.isnan().cpu(), exact.grad.isnan())
    the_map = halofuse.ssim(x, y, padding=padding, reduction="none")
    assert torch.equal(the_map.isnan().cpu(), expected.isnan())


def test_a_small_image_suggests_another_padding(backend):
    x, y = (backend.put(image) for image in pair((1, 1, 8, 8)))
    with pytest.raises(
        ValueError, match=r'at least the window.*got \(8, 8\)\. Use padding="zeros"'
    ):
        halofuse.ssim(x, y)


@pytest.mark.large
def test_an_evaluation_loop_keeps_nothing(backend):
    def census():
        gc.collect()
        on_device = torch.cuda.memory_allocated() if backend.device == "cuda" else 0
        return on_device, [thing for thing in gc.get_objects() if type(thing) is torch.Tensor]

    x, y = (backend.put(image) for image in pair((1, 1, 12, 12)))
    x.requires_grad_()
    # The list also keeps alive what earlier tests left, which could otherwise go during the loop.
    bytes_before, tensors_before = census()
    for _ in range(50 if backend.is_emulated else 1000):
        result = weakref.ref(halofuse.ssim(x, y))
        assert result() is None
    bytes_after, tensors_after = census()
    assert (bytes_after, len(tensors_after)) == (bytes_before, len(tensors_before))


def test_the_published_value_for_the_camera_man(backend):
    camera = skimage.data.camera()
    noisy = np.clip(camera + 20 * np.random.RandomState(5).randn(512, 512), 0, 255).astype(np.uint8)
    value = halofuse.ssim(*(backend.put(torch.from_numpy(image)) for image in (camera, noisy)))
    assert value.item() == close_to(0.3579642)
