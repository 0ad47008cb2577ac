"""Images whose units would be misread are refused, and sound ones are not."""

import math

import numpy as np
import pytest
import torch
from skimage import metrics

import halofuse
from halofuse import nn
from halofuse.compat import fused_ssim, gaussian_splatting, pytorch_msssim, skimage
from support import reference
from support.compare import assert_gradient
from support.images import LAYOUTS, as_dtype, noise, pair

X, Y = pair((1, 3, 32, 32))
BYTES = (255 * X).byte(), (255 * Y).byte()
SHORTS = (4000 * X - 1000).short(), (4000 * Y - 1000).short()
THOUSAND = torch.full_like(X, 1000)
NOT_UNIT = r"without a data_range, .* in \[0, 1\]; got .* Pass the data_range"
UNKNOWN = "data_range must be 1 or {} for .* units are unknown"


def ssim(x, y):
    return halofuse.ssim(x, y)


def ssim_in(x, y, data_range):
    return halofuse.ssim(x, y, data_range=data_range)


def psnr_in(x, y, data_range):
    return halofuse.psnr(x, y, data_range=data_range)


def placed(backend, arguments):
    return [backend.put(value) if torch.is_tensor(value) else value for value in arguments]


REFUSED = {
    "to 255": (ssim, (255 * X, 255 * Y), NOT_UNIT),
    "one to 255": (ssim, (X, 255 * Y), NOT_UNIT),
    "bytes beside 255": (ssim, (BYTES[0], 255 * Y), NOT_UNIT),
    "signed": (ssim, (2 * X - 1, 2 * Y - 1), NOT_UNIT),
    "to 3": (ssim, (3 * X, 3 * Y), NOT_UNIT),
    "tiny": (ssim, (3e-4 * X, 3e-4 * Y), NOT_UNIT),
    "shorts": (ssim, SHORTS, "data_range must be given for int16 and int32"),
    "bytes in 1": (ssim_in, (*BYTES, 1), "must not exceed a data_range of 1; got uint8 from 0 to"),
    "bytes in a tensor of 1": (ssim_in, (*BYTES, torch.ones(1)), "exceed a data_range of 1"),
    "twelve bits": (psnr_in, (THOUSAND, THOUSAND.to(torch.uint16), 4095), UNKNOWN.format(65535)),
    "bytes in a tensor of 2": (psnr_in, (X, BYTES[1], torch.tensor(2.0)), UNKNOWN.format(255)),
}


@pytest.mark.parametrize(("function", "arguments", "words"), REFUSED.values(), ids=REFUSED)
def test_what_would_be_misread_is_refused_every_time(backend, staged, function, arguments, words):
    for _ in range(2):
        with pytest.raises(ValueError, match=words):
            staged(function)(*placed(backend, arguments))


def given_range(x, y, data_range):
    return halofuse.ssim(x, y, data_range=data_range)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((255 * X, 255 * Y, 255), 0.9521557),
        ((2 * X - 1, 2 * Y - 1, 2), 0.8394420),
        ((3e-4 * X, 3e-4 * Y, 3e-4), 0.9521557),
        ((*SHORTS, 4000), 0.9503574),
    ],
    ids=["to 255", "signed", "tiny", "shorts"],
)
def test_with_its_range_it_is_right(backend, staged, arguments, expected):
    value = staged(given_range)(*placed(backend, arguments))
    assert value.item() == pytest.approx(expected, abs=1e-6)


FAMILY = {
    "psnr": halofuse.psnr,
    "l1_ssim_loss": halofuse.l1_ssim_loss,
    "l1_ssim_loss_and_grad": halofuse.l1_ssim_loss_and_grad,
    "ms_ssim": lambda x, y: halofuse.ms_ssim(x, y, weights=[0.5, 0.5]),
    "ssim3d": lambda x, y: halofuse.ssim3d(x, y, window=3),
    "SSIMLoss": nn.SSIMLoss(),
    "ssim": lambda x, y: halofuse.ssim(x.requires_grad_(), y, reduction="none"),
}


@pytest.mark.parametrize("name", FAMILY)
def test_every_metric_looks(backend, name):
    with pytest.raises(ValueError, match=f"^{name}: {NOT_UNIT}"):
        FAMILY[name](backend.put(255 * X), backend.put(255 * Y))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("layout", ["interleaved", "sliced"])
def test_the_error_gives_the_extremes_of_all_pixels(backend, layout, dtype):
    x, y = (LAYOUTS[layout]((100 * image + 9).to(dtype)) for image in pair((2, 3, 13, 77)))
    x[-1, -1, -1, -1], x[0, 1, 5, 0], y[1, 0, 0, 64], y[0, 0, 0, 0] = 200, 3, 224, -7
    with pytest.raises(ValueError, match=r"from 3 to 200 beside \w+ from -7 to 224\."):
        halofuse.psnr(backend.put(x), backend.put(y))


def test_on_the_cpu_every_call_is_looked_at():
    for x, y in ((X, Y), (X.numpy(), Y.numpy())):
        assert halofuse.ssim(x, y) == pytest.approx(0.9521557, abs=1e-6)
        with pytest.raises(ValueError, match=NOT_UNIT):
            halofuse.ssim(255 * x, 255 * y)


def test_a_small_object_on_black_is_seen(hardware):
    x = torch.zeros(1, 1, 400, 400)
    x[..., 100:116, 200:216] = 255
    with pytest.raises(ValueError, match=NOT_UNIT):
        halofuse.ssim(hardware.put(x), hardware.put(0.9 * x))


def with_pixel(image, value):
    image = image.clone()
    image[..., -1, -1] = value
    return image


SOUND = {
    "an untrained network": (8 * X - 4, Y),
    "an untrained network beside bytes": (8 * X - 4, BYTES[1]),
    "a render that overshoots": (3.5 * X, Y),
    "a silent network": (1e-6 * X, Y),
    "black frames": (0 * X, 0 * Y),
    "a black render of a dim target": (0 * X, 1e-4 * Y),
    "the darkest bytes, in float16": ((X.round() / 255).half(), (Y.round() / 255).half()),
    "less their mean": (X - 0.5, Y - Y.mean()),
    "many channels": pair((1, 70, 12, 20)),
    "highlights to 2": (2 * X, 2 * Y),
    "a night sky with one star": tuple(with_pixel(1e-4 * t, 1) for t in pair((1, 1, 90, 90))),
}


def by_default(x, y):
    return halofuse.ssim(x, y)


@pytest.mark.parametrize(("x", "y"), SOUND.values(), ids=SOUND)
def test_sound_images_are_not_refused(backend, staged, x, y):
    value = staged(by_default)(backend.put(x), backend.put(y))
    assert value.item() == pytest.approx(reference.ssim(x, y).item(), abs=1e-5)


@pytest.mark.parametrize("mask_mode", ["hide", "multiply"])
def test_what_a_mask_leaves_out_is_not_looked_at(backend, mask_mode):
    mask = backend.put(noise((32, 32), 3) > 0.5)
    x, y = backend.put(X), backend.put(Y)
    options = {"mask": mask, "mask_mode": mask_mode}
    with pytest.raises(ValueError, match=NOT_UNIT):
        halofuse.ssim(x.where(~mask, 255), y, **options)
    filled = halofuse.ssim(x.where(mask, 9999), y.where(mask, -9999), **options)
    assert filled == halofuse.ssim(x, y, **options)


@pytest.mark.parametrize("value", [math.inf, math.nan])
def test_an_overflow_still_gives_nan_and_hides_no_mistake(backend, value):
    x, y = (backend.put(t.index_fill(-1, torch.arange(9), value)) for t in (X, Y))
    with pytest.raises(ValueError, match=NOT_UNIT):
        halofuse.ssim(255 * x, 255 * y)
    assert halofuse.ssim(x, y).isnan()


def test_any_given_range_is_taken_at_its_word(backend):
    expected = reference.ssim(255 * X, 255 * Y, data_range=1).item()
    for data_range in (1, backend.put(torch.tensor(1.0))):
        value = halofuse.ssim(backend.put(255 * X), backend.put(255 * Y), data_range=data_range)
        assert value.item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("given_as", [float, torch.tensor])
def test_integers_whose_units_are_known(backend, given_as):
    def value(x, y, data_range):
        return psnr_in(*placed(backend, (x, y, given_as(data_range)))).item()

    bits = X.round(), Y.round()
    assert value(*(t.byte() for t in bits), 1.0) == pytest.approx(value(*bits, 1.0))
    expected = pytest.approx(value(X, BYTES[1] / 255, 1.0), abs=1e-4)
    assert value(X, BYTES[1], 1.0) == expected
    assert value(255 * X, BYTES[1], 255.0) == expected
    assert value(65535 * X, as_dtype(BYTES[1] / 255, torch.uint16), 65535.0) == expected


SIGNED = [(torch.int16, 30_000), (torch.int32, 2_000_000)]


@pytest.mark.parametrize(("dtype", "span"), SIGNED, ids=str)
@pytest.mark.parametrize("layout", ["planar", "interleaved"])
@pytest.mark.parametrize(
    "options", [{}, {"window": 5, "reduction": "image"}, {"window": 21}], ids=str
)
def test_ssim_reads_signed_integers_as_stored(backend, options, layout, dtype, span):
    x, y = (LAYOUTS[layout](span * (image - 0.25)) for image in (X, Y))
    y, options = y.to(dtype), {**options, "data_range": span}
    ours, wide = backend.put(x).requires_grad_(), x.double().requires_grad_()
    actual = halofuse.l1_ssim_loss(ours, backend.put(y), **options).sum()
    expected = reference.l1_ssim_loss(wide, y.double(), **options).sum()
    assert actual.item() == pytest.approx(expected.item(), abs=1e-6)
    assert_gradient(*torch.autograd.grad(actual, ours), *torch.autograd.grad(expected, wide))
    both = halofuse.ssim(backend.put(x.to(dtype)), backend.put(y), **options)
    expected = reference.ssim(x.to(dtype).double(), y.double(), **options)
    assert both.item() == pytest.approx(expected.item(), abs=1e-6)


@pytest.mark.parametrize(("dtype", "span"), SIGNED, ids=str)
def test_psnr_and_filters_read_signed_integers_as_stored(backend, dtype, span):
    x, y = ((span * (image - 0.25)).to(dtype) for image in pair((1, 2, 9, 50)))
    expected = 10 * np.log10(span**2 / (x.double() - y).square().mean().item())
    for first, second in (placed(backend, (x, y)), placed(backend, (x.float(), y))):
        assert psnr_in(first, second, span).item() == pytest.approx(expected, abs=1e-4)
    blurred = halofuse.gaussian_blur(backend.put(x))
    torch.testing.assert_close(
        blurred, halofuse.gaussian_blur(backend.put(x.float())), atol=1e-6 * span, rtol=0
    )


def test_signed_integer_arrays():
    x, y = (image.numpy() for image in SHORTS)
    value = halofuse.ssim(x, y.astype(">i4"), data_range=4000)
    assert value == pytest.approx(0.9503574, abs=1e-6)


def test_drop_ins_keep_their_originals_ranges(backend):
    x, y = backend.put(2 * X - 1), backend.put(2 * Y - 1)
    expected = reference.ssim(2 * X - 1, 2 * Y - 1, data_range=1, padding="zeros").item()
    for value in (
        fused_ssim.fused_ssim(x, y),
        gaussian_splatting.ssim(x, y),
        gaussian_splatting.fusedssim(1e-4, 9e-4, x, y).mean(),
        fused_ssim.fusedssim(1e-4, 9e-4, x, y)[0].mean(),
    ):
        assert value.item() == pytest.approx(expected, abs=1e-5)


def test_scikit_images_numbers_for_bytes_in_a_range_of_1():
    x, y = (image[0, 0].numpy() for image in BYTES)
    for name in skimage.__all__:
        ours, theirs = (getattr(source, name)(x, y, data_range=1) for source in (skimage, metrics))
        assert ours == pytest.approx(theirs, abs=1e-5)


@pytest.mark.parametrize("given_as", [float, torch.tensor])
@pytest.mark.parametrize("win_size", [11, 1], ids=["fused", "composed"])
def test_pytorch_msssim_guesses_no_units_either(win_size, given_as):
    with pytest.raises(ValueError, match=UNKNOWN.format(255)):
        pytorch_msssim.ssim(2 * X, BYTES[1], data_range=given_as(2.0), win_size=win_size)
