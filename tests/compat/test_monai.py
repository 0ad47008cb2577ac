"""The drop-ins for MONAI's SSIM, against its formulas in float64; and all of MONAI's beside it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from halofuse.compat.monai import MultiScaleSSIMMetric, SSIMLoss, SSIMMetric, compute_ssim_and_cs
from support.compare import assert_gradient
from support.images import pair


def terms(x, y, sizes, sigmas, data_range=1.0, k1=0.01, k2=0.03):
    """The maps of SSIM and of its contrast term, with one dense window."""
    window = torch.ones((), dtype=torch.float64)
    for size, sigma in zip(sizes, sigmas, strict=True):
        distances = torch.arange(size, dtype=torch.float64) - (size - 1) / 2
        window = window[..., None] * (-0.5 * (distances / sigma) ** 2).softmax(0)

    def mean(image):
        convolve = getattr(F, f"conv{len(sizes)}d")
        return convolve(image, window.expand(x.shape[1], 1, *sizes), groups=x.shape[1])

    x, y, c1, c2 = x.double(), y.double(), (k1 * data_range) ** 2, (k2 * data_range) ** 2
    product, energy = mean(x) * mean(y), mean(x) ** 2 + mean(y) ** 2
    contrast = (2 * (mean(x * y) - product) + c2) / (mean(x * x + y * y) - energy + c2)
    return (2 * product + c1) / (energy + c1) * contrast, contrast


def by_image(scores):
    return scores.flatten(1).mean(1, keepdim=True)


def assert_close(actual, expected, limit=1e-6):
    assert actual.dtype is torch.float32
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=limit)


UNIFORM = [torch.inf] * 3


@pytest.mark.parametrize(
    ("shape", "options", "formula"),
    [
        ((2, 3, 19, 23), {}, ([11] * 2, [1.5] * 2)),
        ((2, 9, 12, 4), {"win_size": (5, 3), "kernel_sigma": (2, 0.7)}, ([5, 3], [2, 0.7])),
        (
            (2, 1, 9, 9),
            {"win_size": 4, "data_range": 2, "k2": 0.1},
            ([4] * 2, [1.5] * 2, 2, 0.01, 0.1),
        ),
        ((2, 2, 17), {"win_size": 6, "kernel_type": "uniform"}, ([6], UNIFORM[:1])),
        ((1, 2, 12, 11, 13), {}, ([11] * 3, [1.5] * 3)),
        ((2, 1, 5, 9, 8), {"win_size": (5, 1, 2), "kernel_type": "uniform"}, ([5, 1, 2], UNIFORM)),
        ((1, 1, 3, 70), {"win_size": (3, 64), "kernel_sigma": 20}, ([3, 64], [20] * 2)),
    ],
    ids=str,
)
def test_ssim(shape, options, formula):
    rank, (x, y) = len(shape) - 2, pair(shape)
    exact = x.double().requires_grad_()
    expected = by_image(terms(exact, y, *formula)[0])
    assert_close(SSIMMetric(rank, **options)(x.requires_grad_(), y), expected)
    for reduction, reduce in ("none", torch.clone), ("sum", torch.sum), ("mean", torch.mean):
        loss = SSIMLoss(rank, reduction=reduction, **options)(x, y)
        assert_close(loss, reduce(1 - expected))
    assert_gradient(*torch.autograd.grad((loss, -expected.mean()), (x, exact)))


def test_both_maps():
    x, y = pair((2, 2, 9, 12))
    maps = compute_ssim_and_cs(x, y, 2, (4, 5), (1.0, 2.0))
    for actual, expected in zip(maps, terms(x, y, (4, 5), (1, 2)), strict=True):
        assert_close(actual, expected, 1e-5)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.float16, torch.float64], ids=str)
def test_values_are_kept_and_the_range_can_be_set(dtype):
    x, y = (200 * image for image in pair((2, 1, 13, 13)))
    loss = SSIMLoss(2)
    loss.data_range = 200
    assert_close(
        loss(x, y.to(dtype)), 1 - terms(x, y.to(dtype), [11] * 2, [1.5] * 2, 200)[0].mean()
    )


@pytest.mark.parametrize(
    ("shape", "sizes"), [((2, 3, 21, 27), (5, 4)), ((2, 2, 13, 15, 12), (3,) * 3)]
)
def test_channels_are_averaged_before_the_scales_are_multiplied(shape, sizes):
    (x, y), rank, weights = pair(shape), len(sizes), (0.2, 0.5, 0.3)
    y[0, 0], y[1] = 0.5 - 0.1 * x[0, 0], 1 - x[1]
    actual, expected = MultiScaleSSIMMetric(rank, kernel_size=sizes, weights=weights)(x, y), 1
    for weight in weights:
        whole, contrast = terms(x, y, sizes, [1.5] * rank)
        expected *= by_image(whole if weight == weights[-1] else contrast).relu() ** weight
        x, y = (getattr(F, f"avg_pool{rank}d")(image.double(), 2) for image in (x, y))
    assert expected[0] > 0.1
    assert_close(actual, expected)


def test_scores_are_kept_and_aggregated_without_their_nans():
    x, y = pair((3, 1, 12, 12))
    x[1, 0, 5, 5] = torch.nan
    metric = SSIMMetric(2, get_not_nans=True)
    scores = torch.cat([metric(x[:1], y[:1]), metric(list(x[1:]), list(y[1:]))])
    total = scores.nansum()
    for reduction, expected in {
        None: (total[None] / 2, 2),
        "sum": (total, 2),
        "mean_batch": (total[None] / 2, [2]),
        "sum_channel": (scores[:, 0].nan_to_num(), [1, 0, 1]),
        "none": (scores, [[1], [0], [1]]),
    }.items():
        value, count = metric.aggregate(reduction)
        torch.testing.assert_close(value, expected[0], equal_nan=True)
        assert count.tolist() == expected[1]
    metric.reset()
    with pytest.raises(ValueError, match="aggregate"):
        metric.aggregate()


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (SSIMMetric(3), "SSIMMetric: y_pred and y must .* 3 spatial axes"),
        (SSIMMetric(2, kernel_type="box"), "kernel_type must be one of"),
        (SSIMMetric(2, win_size=(3,)), "for each of the 2 spatial axes"),
        (SSIMMetric(2, win_size=21), r"at least the window's, \(21, 21\)"),
        (MultiScaleSSIMMetric(2), r"MultiScaleSSIMMetric: .* at least \(176, 176\)"),
    ],
)
def test_errors(metric, message):
    with pytest.raises(ValueError, match=message):
        metric(*pair((1, 1, 20, 20)))


@pytest.mark.large
def test_beside_monai_itself():
    if not (peers := os.environ.get("HALOFUSE_TEST_PEERS")):
        pytest.skip("HALOFUSE_TEST_PEERS is not set")
    command = [sys.executable, Path(__file__).with_name("beside_monai.py"), peers]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
