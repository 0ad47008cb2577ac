"""The scikit-image drop-ins, against scikit-image."""

import numpy as np
import pytest
import skimage.data
import skimage.metrics

from halofuse.compat.skimage import peak_signal_noise_ratio, structural_similarity
from support.images import pair

GAUSSIAN = {"gaussian_weights": True}
OPTIONS = [
    {},
    {"win_size": 3, "K1": 0.05, "K2": 0.1},
    {"win_size": 9, "use_sample_covariance": False},
    {"K1": 0},
    GAUSSIAN,
    {**GAUSSIAN, "sigma": 0.8, "use_sample_covariance": False},
    {**GAUSSIAN, "sigma": 2.0, "win_size": 5},
]


def images(shape, dtype=np.float64, peak=1):
    return [(peak * t.numpy()).astype(dtype) for t in pair(shape)]


def check(x, y, tolerance, **options):
    ours = structural_similarity(x, y, **options)
    theirs = skimage.metrics.structural_similarity(x, y, **options)
    assert type(ours) is type(theirs)
    results = zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]
    for actual, expected in results:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(
    ("shape", "channel_axis"),
    [
        ((23, 31), None),
        ((23, 31, 3), -1),
        ((23, 2, 31), 1),
        ((41,), None),
        ((11, 12, 13), None),
        ((11, 12, 13, 2), 3),
        ((11, 11, 12, 11), None),
    ],
    ids=str,
)
def test_options(shape, channel_axis, options):
    for full, gradient in np.ndindex(2, 2):
        extras = {"full": full, "gradient": gradient, "channel_axis": channel_axis}
        check(*images(shape), 1e-11, data_range=1.0, **extras, **options)


@pytest.mark.parametrize(
    ("dtype", "peak"),
    [("uint8", 255), ("uint16", 4095), ("int16", 999), ("float16", 1), ("float32", 1), (">f8", 1)],
)
def test_dtypes(dtype, peak):
    x, y = images((23, 31, 3), dtype, peak)
    check(x, y, 2e-6, data_range=peak, channel_axis=2)
    check(x, y.astype(np.float32), 2e-6, data_range=peak, channel_axis=2)
    check(x[..., 0], y[..., 0], 1e-4, data_range=peak, full=True, gradient=True)


def test_the_range_follows_the_dtype():
    x, y = images((23, 31), np.uint8, 255)
    check(x, y, 1e-6)
    check(x > 99, y > 99, 1e-12)
    with pytest.warns(UserWarning, match="data_range"):
        check(x.astype(np.int16), y, 1e-12)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32", "float64"])
def test_the_mean_is_the_same_whatever_else_is_asked_for(dtype):
    x, y = images((23, 31, 3), dtype, 255)
    options = {"data_range": 255, "channel_axis": -1}
    for extra in ("full", "gradient"):
        mean, _ = structural_similarity(x, y, **options, **{extra: True})
        assert mean == structural_similarity(x, y, **options)


def test_what_scikit_image_passes_over_is_accepted_with_a_warning():
    x, y = images((23, 31), np.uint8, 255)
    with pytest.warns(UserWarning, match="multichannel is ignored.* pass channel_axis"):
        check(x, y, 1e-6, multichannel=True)
    with pytest.warns(UserWarning, match=r"\['truncate'\] are ignored"):
        check(x, y, 1e-6, truncate=3)
    with pytest.warns(UserWarning, match="divide it by its maximum"):
        check(x, y / 255, 1e-6, data_range=1)


@pytest.mark.filterwarnings("ignore:.*data_range")
@pytest.mark.parametrize("shape", [(41,), (23, 31, 3), (2, 3, 4, 5, 6)], ids=str)
@pytest.mark.parametrize(
    ("dtypes", "peak", "data_range"),
    [
        (("uint8", "uint8"), 255, None),
        (("uint8", "float32"), 255, None),
        (("uint16", "uint16"), 4095, 4095),
        (("int16", "int16"), 999, None),
        (("int16", "int16"), -999, None),
        (("float16", "float32"), 1, None),
        (("float64", "float64"), -1, None),
        (("float64", ">f8"), 300, np.uint8(255)),
    ],
    ids=str,
)
def test_psnr(shape, dtypes, peak, data_range):
    x, y = (
        t.astype(dtype)[::-1] for t, dtype in zip(images(shape, peak=peak), dtypes, strict=True)
    )
    actual = peak_signal_noise_ratio(x, y, data_range=data_range)
    expected = skimage.metrics.peak_signal_noise_ratio(x, y, data_range=data_range)
    assert type(actual) is type(expected)
    assert actual == pytest.approx(expected, abs=1e-11 if x.itemsize == 8 else 1e-5)
    assert peak_signal_noise_ratio(x, x, data_range=data_range) == np.inf


def test_psnr_asks_for_the_range_that_it_cannot_know():
    with pytest.raises(ValueError, match="data_range must be given unless image_true is from -1"):
        peak_signal_noise_ratio(*images((9, 9), peak=255))


def test_a_window_wider_than_the_fused_kernels_take():
    check(*images((70, 75)), 1e-11, data_range=1, win_size=67)


def test_the_published_value():
    camera = skimage.data.camera()
    noisy = np.clip(camera + 20 * np.random.RandomState(5).randn(512, 512), 0, 255).astype(np.uint8)
    actual = structural_similarity(camera, noisy, use_sample_covariance=False, **GAUSSIAN)
    assert actual == pytest.approx(0.3579642, abs=1e-6)
    check(camera, noisy, 1e-6 / actual)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"data_range": None}, ValueError, "data_range must be given"),
        ({"win_size": 4}, ValueError, "win_size must be odd"),
        ({"win_size": 11}, ValueError, "pass channel_axis"),
        ({"K2": -1}, ValueError, "K2 must not be negative"),
        ({"im2": np.zeros((9, 8))}, ValueError, "im2 must have the shape of im1"),
    ],
)
def test_errors(options, error, message):
    x, y = images((9, 9))
    with pytest.raises(error, match=message):
        structural_similarity(**{"im1": x, "im2": y, "data_range": 1, **options})
