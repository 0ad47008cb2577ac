"""The accuracy that docs/ssim.md states, on scenes that are hard on float32."""

import pytest
import torch

import halofuse
from support import reference
from support.compare import BEYOND_RANGE, assert_gradient, assert_matches
from support.images import as_dtype, noise, pair, photograph
from support.scenes import SCENES, noisy


@pytest.mark.parametrize("padding", ["valid", "zeros", "reflect"])
@pytest.mark.parametrize("case", SCENES)
def test_accuracy(backend, case, padding):
    tolerance, make = SCENES[case]
    image = photograph(96 if backend.is_emulated else 384)
    x, y = make(image[:, :1] if backend.name.startswith("cpu") else image)
    options = {"wrt": "x", "tolerance": tolerance, "padding": padding, "data_range": 1}
    assert_matches(backend, halofuse.ssim, reference.ssim, x, y, **options)
    if padding == "valid":
        assert_matches(
            backend, halofuse.ssim, reference.ssim, x, y, wrt="", reduction="none", data_range=1
        )


@pytest.mark.parametrize("case", SCENES)
def test_accuracy_of_ms_ssim(backend, case):
    tolerance, make = SCENES[case]
    x, y = make(photograph(176)[:, :1] if backend.is_emulated else photograph(256))
    assert_matches(
        backend, halofuse.ms_ssim, reference.ms_ssim, x, y, tolerance=tolerance, data_range=1
    )


@pytest.mark.parametrize("sigma", [None, 1.0, 3.0])
@pytest.mark.parametrize("window", [3, 5, 7, 9, 11, 15, 21, 45])
def test_the_rounding_of_the_taps_biases_no_variance(backend, window, sigma):
    x = photograph(96 if backend.is_emulated else 384)[:, :1]
    for amount in (0.02, 0.1):
        options = {"wrt": "", "window": window, "sigma": sigma}
        assert_matches(backend, halofuse.ssim, reference.ssim, x, noisy(x, amount), **options)


@pytest.mark.parametrize("window", [11, 21, 53])
@pytest.mark.parametrize("shape", [(1, 1), (2, 30)])
def test_an_image_that_is_lost_in_its_zero_padding(backend, shape, window):
    x, y = torch.full((1, 1, *shape), 0.9), torch.full((1, 1, *shape), 0.2)
    assert_matches(
        backend, halofuse.ssim, reference.ssim, x, y, window=window, sigma=None, padding="zeros"
    )


@pytest.mark.parametrize("window", [11, 41])
def test_the_shift_comes_from_no_hidden_pixel(backend, window):
    x, y = (image + 1000 for image in pair((1, 2, 90, 300)))
    mask = torch.zeros(90, 300, dtype=torch.bool)
    mask[60:64, 270:274] = True
    x = torch.where(mask, x, 0)
    options = {"mask": mask, "window": window, "sigma": window / 7, "tolerance": BEYOND_RANGE}
    assert_matches(backend, halofuse.ssim, reference.ssim, x, y, data_range=1, **options)


def test_each_interleaved_channel_has_its_own_shift(backend):
    offsets = torch.tensor([0.0, 1000.0, -1000.0]).view(1, 3, 1, 1)
    x, y = (
        (t + offsets).contiguous(memory_format=torch.channels_last) for t in pair((1, 3, 40, 90))
    )
    options = {"tolerance": BEYOND_RANGE, "reduction": "channel", "data_range": 1}
    assert_matches(backend, halofuse.ssim, reference.ssim, x, y, **options)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("padding", ["valid", "zeros", "reflect", "replicate"])
def test_identical_images_are_exact(backend, padding, masked):
    y = backend.put(photograph(64))
    x = y.clone().requires_grad_()
    options = {"padding": padding, "mask": backend.put(noise((64, 64), 2)) if masked else None}
    assert halofuse.ssim(x, y, **options) == 1
    assert (halofuse.ssim(x, y, reduction="none", **options) == 1).all()
    loss = halofuse.l1_ssim_loss(x, y, **options)
    loss.backward()
    assert loss == 0
    assert not x.grad.any()


def test_no_result_exceeds_one(backend):
    """For x = -y both factors are near -1, and their product rounds either way."""
    x = backend.put(1000 * noise((1, 3, 40, 40), 0) + 1e5)
    assert halofuse.ssim(x, -x, reduction="none", data_range=1).max() <= 1
    assert halofuse.ssim(x, -x, reduction="channel", data_range=1).max() <= 1


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16])
@pytest.mark.parametrize(("is_normalised", "clamp"), [(True, False), (False, False), (False, True)])
def test_every_integer_equals_its_true_quotient(backend, dtype, is_normalised, clamp):
    most = torch.iinfo(dtype).max
    data_range = 1.0 if is_normalised else float(most)
    counts = torch.arange(most + 1, dtype=torch.int32).view(1, 1, -1, 16 if most == 255 else 256)
    x = backend.put(counts.float() / most * data_range).requires_grad_()
    y = backend.put(counts.to(dtype))
    loss = halofuse.l1_ssim_loss(x, y, data_range=data_range, clamp=clamp)
    loss.backward()
    assert loss == 0
    assert halofuse.psnr(x, y, data_range=data_range, clamp=clamp).isposinf()
    assert not x.grad.any()


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.large
def test_float16_gradients_survive_until_a_grad_scaler_reaches_them(hardware, masked):
    x, y = (as_dtype(image, torch.float16) for image in pair((1, 1, 1080, 1920)))
    mask = noise((1080, 1920), 4) > 0.2 if masked else None
    ours = hardware.put(x).requires_grad_()
    exact = x.double().requires_grad_()
    (65536 * halofuse.l1_ssim_loss(ours, hardware.put(y), mask=hardware.put(mask))).backward()
    (65536 * reference.l1_ssim_loss(exact, y.double(), mask=mask)).backward()
    assert_gradient(ours.grad, exact.grad)


@pytest.mark.parametrize("data_range", [1e-3, 1.0, 6e4])
def test_float16_gradients_neither_overflow_nor_underflow_at_any_range(backend, data_range):
    """Dark, flat and nearly equal images have the steepest slopes."""
    x, y = ((0.02 * data_range * noise((1, 1, 24, 24), seed)).half() for seed in (0, 1))
    ours, exact = backend.put(x).requires_grad_(), x.double().requires_grad_()
    (data_range * halofuse.ssim(ours, backend.put(y), data_range=data_range)).backward()
    (data_range * reference.ssim(exact, y.double(), data_range=data_range)).backward()
    assert_gradient(ours.grad, exact.grad)


@pytest.mark.parametrize(
    ("data_range", "sigma"), [(1e8, 0.7), (1e-8, 0.7), (1e12, 1.0), (1e12, 1.5), (1e-12, 1.5)]
)
def test_an_extreme_range_may_be_a_tensor(backend, data_range, sigma):
    """The tuned kernel divides its taps by the outer one, which the host must foresee."""
    x, y = (data_range * image for image in pair((1, 1, 24, 40)))
    options = {"data_range": torch.tensor(data_range), "sigma": sigma}
    assert_matches(backend, halofuse.ssim, reference.ssim, x, y, **options)
