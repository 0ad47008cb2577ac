"""Bright, dark and flat regions side by side, which no one shift suits."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import halofuse
from support import reference
from support.compare import BEYOND_RANGE, FLOAT64, IN_RANGE, Tolerance, assert_matches
from support.images import LAYOUTS, noise, pair, photograph
from support.scenes import beside, noisy, patchwork
from support.ssim_calls import masks

PADDINGS = ["valid", "zeros", "reflect", "replicate"]
fewer_examples = settings(max_examples=max(settings.default.max_examples // 4, 1))


def check(backend, x, y, name="ssim", tolerance=BEYOND_RANGE, **options):
    theirs = getattr(reference, name.removesuffix("3d"))
    options = {"tolerance": tolerance, "data_range": 1.0, **options}
    assert_matches(backend, getattr(halofuse, name), theirs, x, y, **options)


def test_the_reference_s_two_forms_agree():
    x, y = (image.double() for image in pair((1, 2, 14, 15, 16)))
    given = x, y, (noise(x.shape, 3) > 0.9).double(), reference.windows_of(3, [1.0, 3.0, 2.0])
    torch.testing.assert_close(
        reference.centred_moments(*given), reference.textbook_moments(*given), rtol=0, atol=1e-14
    )


@pytest.mark.parametrize("level", [30, 1000, -1000, 10_000])
def test_a_light_beside_black(backend, level):
    y = torch.zeros(1, 1, 64, 64)
    y[..., 16:] = level
    value = halofuse.ssim(backend.put(0.9 * y), backend.put(y), data_range=1).item()
    assert value == pytest.approx(0.9940717, abs=1e-6 if abs(level) == 1000 else 1e-3)
    check(backend, 0.9 * y, y)


def test_tissue_beside_air(backend):
    y = torch.full((1, 3, 32, 32), -1000.0)
    y[..., 16:] = 40
    x = y + 0.1 * noise(y.shape, 0)
    value = halofuse.ssim(backend.put(x), backend.put(y), data_range=1).item()
    assert value == pytest.approx(0.7443224, abs=1e-6)
    check(backend, x, y)


@pytest.mark.parametrize("seed", range(4))
def test_a_dark_patch_that_samples_would_miss(backend, seed):
    side = 300 if backend.device == "cpu" else 1024
    top, left = (noise((2,), seed) * (side - 12)).long().tolist()
    x, y = (torch.full((1, 1, side, side), 100.0) for _ in range(2))
    for image, patch in zip((x, y), pair((12, 12), seed), strict=True):
        image[..., top : top + 12, left : left + 12] = 0.1 * patch
    check(backend, x, y, wrt="x")


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_one_bright_pixel_anywhere(backend, reduction):
    for row, column in ((0, 0), (1, 250), (13, 246), (22, 269), (7, 131)):
        x, y = pair((1, 1, 23, 270))
        x[..., row, column] = y[..., row, column] = 5000
        check(backend, x, y, wrt="x", padding="zeros", reduction=reduction)


def test_float64_is_guarded_too(backend):
    y = beside(1e5, photograph(64).double())
    tolerance = Tolerance(map=FLOAT64.map * 10)
    check(backend, noisy(y, 0.03), y, tolerance=tolerance, reduction="none")


def test_bright_stripes_whose_means_cancel(backend):
    """The luminance divides by means that are a millionth of the pixels."""
    y = 9000 * (-1.0) ** torch.arange(40) * torch.tensor([1.0, 0, 0, 0]).repeat(10)[:, None]
    y = (y + 0.01 * noise((40, 40), 1))[None, None]
    check(backend, y + 0.01, y, wrt="", reduction="none")


def test_a_highlight_that_overshoots_stays_on_the_fast_path():
    y = 0.1 * photograph(256)
    y[..., 100:130, 100:130] = 1
    x = noisy(1.2 * y, 0.01).requires_grad_()
    account = halofuse.explain(halofuse.l1_ssim_loss_and_grad, x, y)
    assert [choice.kernel for choice in account.choices] == ["ssim_rows"]


def test_bits_repeat(backend):
    x, y = (backend.put(image) for image in patchwork((2, 3, 60, 280), 5, 1e4))
    first, second = (halofuse.l1_ssim_loss_and_grad(x, y, data_range=1) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@st.composite
def scenes(draw, shape):
    brightest = draw(st.sampled_from([1e4, 1, 100]))
    images = patchwork(shape, draw(st.integers(0, 10**6)), brightest)
    layout = LAYOUTS[draw(st.sampled_from(["planar", "interleaved"]))]
    options = {
        "tolerance": IN_RANGE if brightest == 1 else BEYOND_RANGE,
        "padding": draw(st.sampled_from(PADDINGS)),
        "mask": draw(st.none() | st.none() | masks(shape)),
        "wrt": draw(st.sampled_from(["x", "xy", "y"])),
    }
    return *map(layout, images), options


@settings(max_examples=max(settings.default.max_examples // 2, 1))
@given(data=st.data())
def test_random_regions(backend, data):
    shape = 1, data.draw(st.sampled_from([1, 3])), 40, data.draw(st.sampled_from([45, 270]))
    x, y, options = data.draw(scenes(shape))
    options["window"], options["sigma"] = data.draw(
        st.sampled_from([(11, 1.5), (11, 1.5), (3, None), (7, None), (9, 0.8), (21, 3.0)])
    )
    options["reduction"] = data.draw(st.sampled_from(["mean", "channel", "none"]))
    check(backend, x, y, **options)


@fewer_examples
@given(data=st.data())
def test_random_regions_of_a_volume(backend, data):
    x, y, options = data.draw(scenes((1, 1, 13, 14, 19)))
    window, reduction = data.draw(st.sampled_from([(11, "mean"), (7, "none"), (3, "mean")]))
    check(backend, x, y, "ssim3d", window=window, reduction=reduction, **options)


@fewer_examples
@given(data=st.data())
def test_random_regions_at_several_scales(backend, data):
    x, y, options = data.draw(scenes((1, 1, 53, 66)))
    check(backend, x, y, "ms_ssim", weights=(0.2, 0.5, 0.3), **options)


@fewer_examples
@given(data=st.data())
def test_random_regions_with_a_trainer_s_extras(backend, data):
    x, y, options = data.draw(scenes((1, 2, 30, 37)))
    options["mask_mode"] = data.draw(st.sampled_from(["hide", "multiply"]))
    if data.draw(st.booleans()):
        options["pixel_weight"] = noise(x.shape, 8)
    if data.draw(st.booleans()):
        options.update(adjusted=0.9 * x + 0.02, adjust_luminance=data.draw(st.booleans()))

    def expected(x, y, **options):
        wide = {k: v.double() if torch.is_tensor(v) else v for k, v in options.items()}
        return reference.trainer_loss(x, y, **wide)[0]

    def ours(x, y, **options):
        return halofuse.l1_ssim_loss(x, y, **options)

    assert_matches(backend, ours, expected, x, y, ssim_weight=1.0, data_range=1.0, **options)
