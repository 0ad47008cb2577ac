"""PSNR against its definition and scikit-image."""

import functools
import re

import numpy as np
import pytest
import skimage.metrics
import torch

import halofuse
from support import compare, filter_reference
from support.images import LAYOUTS, as_dtype, fortran, noise, pair

# A float32 near 20 dB is spaced by 2e-6, and one near 400 dB by 3e-5.
DECIBELS = compare.Tolerance(mean=1e-5, gradient=1e-6, element=1e-6)
NEAR_400_DECIBELS = compare.Tolerance(mean=1e-4, gradient=1e-6, element=1e-6)


def check(backend, x, y, tolerance=DECIBELS, **options):
    compare.assert_matches(
        backend, halofuse.psnr, filter_reference.psnr, x, y, tolerance=tolerance, **options
    )


@pytest.mark.parametrize("reduction", ["mean", "image", "channel"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(backend, layout, reduction):
    x, y = pair((2, 3, 19, 45))
    y[1] += 0.2  # so that pooling the batch's errors gives another mean
    check(backend, LAYOUTS[layout](x), y, reduction=reduction)
    check(backend, LAYOUTS[layout](x), LAYOUTS[layout](y), reduction=reduction)


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (300, 1, 1, 2), (1, 2, 1, 257), (2, 1, 130, 131)])
def test_sizes(backend, shape):
    x, y = pair(shape)
    check(backend, x, y + 0.3)


@pytest.mark.parametrize("reduction", ["mean", "channel"])
@pytest.mark.parametrize("shape", [(2100, 1, 1, 3), (70, 2, 4, 5), (19, 1, 16, 16)], ids=str)
def test_many_small_images(backend, shape, reduction):
    """They share a GPU's groups. The mean of the first takes two rounds."""
    x, y = pair(shape)
    check(backend, x, y + 0.3, reduction=reduction)


@pytest.mark.parametrize("reduction", ["image", "channel"])
@pytest.mark.parametrize("layout", ["planar", "first-channels"])
def test_the_colours_of_rgba_over_several_chunks(backend, layout, reduction):
    x, y = pair((2, 3, 130, 131))
    x, y = LAYOUTS[layout](x), LAYOUTS["first-channels"](y)
    check(backend, x, y, mask=noise((130, 131), 4), reduction=reduction)


@pytest.mark.parametrize("columns", [2, 37, 1023, 1024, 1025])
def test_a_crop(backend, columns):
    """A GPU takes several short rows at once, and a long one by itself."""
    x, y = pair((2, 2, 7, 1030))
    check(backend, x[..., 1:6, :columns], y[..., 1:6, :columns] + 0.3)


@pytest.mark.large
def test_full_hd(hardware):
    check(hardware, *pair((1, 3, 1080, 1920)), wrt="x")


@pytest.mark.parametrize(
    "dtypes",
    ["float16 float16", "bfloat16 float32", "uint8 uint8", "float32 uint8", "uint16 uint8"],
)
def test_dtypes(backend, dtypes):
    x, y = map(as_dtype, pair((2, 3, 9, 40)), (getattr(torch, name) for name in dtypes.split()))
    check(backend, x, y)


def test_float64(backend):
    check(backend, *(t.double() for t in pair((2, 3, 9, 40))), tolerance=compare.FLOAT64)


@pytest.mark.parametrize("data_range", [255.0, torch.tensor(255.0)], ids=type)
def test_data_range(backend, data_range):
    x, y = pair((2, 3, 9, 40))
    check(backend, 255 * x, as_dtype(y, torch.uint8), data_range=data_range)


@pytest.mark.parametrize("given_as", [float, torch.tensor])
@pytest.mark.parametrize(
    ("scale", "data_range"), [(1e-22, 1e-22), (1, 1e-22), (1e22, 1e22), (1, 1e22), (1e-30, 1e-30)]
)
def test_a_range_whose_square_leaves_float32(backend, scale, data_range, given_as):
    x, y = (scale * image for image in pair((2, 3, 9, 40)))
    tolerance = DECIBELS if scale == data_range else NEAR_400_DECIBELS
    check(backend, x, y, tolerance, data_range=given_as(data_range))


@pytest.mark.parametrize("reduction", ["mean", "channel"])
@pytest.mark.parametrize("shape", [(9, 40), (2, 1, 9, 40), (2, 3, 9, 40)], ids=str)
def test_hidden_pixels_change_nothing(backend, shape, reduction):
    x, y = pair((2, 3, 9, 40))
    weights = (noise(shape, 4) - 0.3).clamp(min=0)
    x = torch.where(weights > 0, x, torch.nan)
    check(backend, x, y, mask=weights, reduction=reduction)
    check(backend, x, y, mask=weights > 0, reduction=reduction)


def test_equal_images_an_empty_mask_and_a_nan(backend):
    x, y = pair((4, 1, 8, 8))
    mask = torch.ones_like(x)
    y[0], mask[1], x[2, 0, 3, 3] = x[0], 0, torch.nan
    x = backend.put(x).requires_grad_()
    ratios = halofuse.psnr(x, backend.put(y), mask=backend.put(mask), reduction="image")
    ratios.sum().backward()
    assert ratios[:2].tolist() == [torch.inf, torch.inf]
    assert not x.grad[:2].any()
    assert ratios[2].isnan()
    assert ratios[3].isfinite()
    assert x.grad[3].isfinite().all()


def test_errors_whose_reciprocal_leaves_float32(backend):
    x, y = torch.zeros(2, 1, 1, 4, 4)
    x[0, 0, 1, 1] = 2.0**-62
    check(backend, x, y, NEAR_400_DECIBELS, data_range=1)
    image = backend.put(x).requires_grad_()
    (1024 * halofuse.psnr(image, backend.put(y), data_range=1)).backward()
    expected = -1024 * 20 / np.log(10) * 2.0**124 * x.double()
    torch.testing.assert_close(image.grad.cpu().double(), expected, rtol=1e-6, atol=0)


def test_an_empty_batch(backend):
    x = torch.zeros(0, 3, 8, 8, device=backend.device)
    assert halofuse.psnr(x, x, reduction="channel").shape == (0, 3)
    assert halofuse.psnr(x, x).isnan()


@pytest.mark.parametrize("reduction", ["mean", "channel"])
def test_volumes(backend, reduction):
    """In the last pair no two axes join."""
    x, y = pair((2, 3, 4, 5, 9))
    y[1] += 0.2
    ours = functools.partial(halofuse.psnr, spatial_dims=3)
    options = {"mask": noise((4, 5, 9), 4), "reduction": reduction, "tolerance": DECIBELS}
    for images in ((x, y), (fortran(x), fortran(y)), (LAYOUTS["sliced"](x), fortran(y))):
        compare.assert_matches(backend, ours, filter_reference.psnr, *images, **options)


def test_a_volume_is_one_image():
    x, y = pair((4, 5, 6, 2))
    expected = filter_reference.psnr(*(t.movedim(-1, 0)[None] for t in (x, y)), reduction="channel")
    each = halofuse.psnr(x, y, spatial_dims=3, channel_axis=-1, reduction="channel")
    torch.testing.assert_close(each, expected.float())
    one = halofuse.psnr(x[..., 0], y[..., 0], spatial_dims=3, reduction="channel")
    torch.testing.assert_close(one, expected[:, :1].float())


def test_numpy_agrees_with_scikit_image():
    x, y = (as_dtype(t, torch.uint8).numpy()[::-1] for t in pair((30, 40, 3)))
    actual = halofuse.psnr(x, y, channel_axis=-1)
    assert isinstance(actual, np.float32)
    assert actual == pytest.approx(skimage.metrics.peak_signal_noise_ratio(x, y), abs=1e-5)
    each = halofuse.psnr(x, y, channel_axis=-1, reduction="channel")
    assert each[0, 2] == pytest.approx(halofuse.psnr(x[..., 2], y[..., 2]), abs=1e-5)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"reduction": "none"}, ValueError, 'reduction must be "mean", "image" or "channel"'),
        ({"y": torch.zeros(8, 7)}, ValueError, "y must have the shape of x, (8, 8); got (8, 7)"),
        ({"data_range": 0}, ValueError, "data_range must be positive and finite; got 0"),
        ({"data_range": 1e-40}, ValueError, "data_range must be from 1e-30 to 1e30"),
        ({"spatial_dims": 4}, ValueError, "spatial_dims must be 2 or 3; got 4"),
        ({"spatial_dims": 3}, ValueError, "x must be (D, H, W), (C, D, H, W) or"),
        ({"clamp": (1, 0)}, ValueError, "clamp must be (low, high), with low <= high; got (1, 0)"),
        ({"clamp": (0, np.nan)}, ValueError, "clamp must be (low, high), with low <= high"),
        ({"clamp": 1.0}, TypeError, "clamp must be True, False or a pair (low, high); got float"),
        ({"mask": torch.ones(7, 8)}, ValueError, "mask must have the shape (8, 8)"),
        ({"y": np.zeros((8, 8))}, TypeError, "y must be a tensor"),
    ],
)
def test_errors(options, error, message):
    call = functools.partial(halofuse.psnr, x=torch.zeros(8, 8), y=torch.zeros(8, 8))
    with pytest.raises(error, match=re.escape(f"psnr: {message}")):
        call(**options)
