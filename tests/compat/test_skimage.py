"""The scikit-image drop-in, against scikit-image."""

import numpy as np
import pytest
import skimage.data
import skimage.metrics

from halofuse.compat.skimage import structural_similarity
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
        ({"multichannel": True}, ValueError, "multichannel=True needs channel_axis"),
        ({"truncate": 3}, TypeError, "truncate"),
    ],
)
def test_errors(options, error, message):
    x, y = images((9, 9))
    with pytest.raises(error, match=message):
        structural_similarity(**{"im1": x, "im2": y, "data_range": 1, **options})
