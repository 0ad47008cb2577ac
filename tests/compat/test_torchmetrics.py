"""The torchmetrics drop-ins, against torchmetrics in float64."""

import inspect
import pickle

import pytest
import torch
import torchmetrics
from torchmetrics.functional import image as their_functions
from torchmetrics.functional.image import structural_similarity_index_measure as original

from halofuse.compat import torchmetrics as drop_in
from halofuse.compat.torchmetrics import (
    StructuralSimilarityIndexMeasure,
    structural_similarity_index_measure,
)
from support.compare import assert_gradient
from support.images import noise, pair

IMAGES, VOLUMES = (2, 2, 23, 31), (2, 1, 13, 12, 15)
CASES = [
    (IMAGES, {}),
    (IMAGES, {"data_range": 1.0, "reduction": "sum", "k1": 0.05, "k2": 0.1}),
    (IMAGES, {"data_range": (0.1, 0.9), "reduction": "none"}),
    (IMAGES, {"sigma": 0.8, "kernel_size": 3, "reduction": None}),
    (IMAGES, {"gaussian_kernel": False, "kernel_size": 7}),
    (IMAGES, {"gaussian_kernel": False, "kernel_size": (3, 9)}),
    (IMAGES, {"sigma": (1.0, 2.0), "return_contrast_sensitivity": True}),
    (IMAGES, {"return_contrast_sensitivity": True}),
    (IMAGES, {"return_full_image": True}),
    (IMAGES, {"data_range": torch.tensor([1.0, 3.0]).view(2, 1, 1, 1)}),
    (IMAGES, {"data_range": -2.0, "k1": 0}),
    (VOLUMES, {}),
    (VOLUMES, {"sigma": 0.8, "return_full_image": True}),
    (VOLUMES, {"sigma": (0.6, 1.0, 0.8), "kernel_size": 5, "return_contrast_sensitivity": True}),
]


SSIM, PSNR = "structural_similarity_index_measure", "peak_signal_noise_ratio"
MS_SSIM = f"multiscale_{SSIM}"
SCALES, SMALL = (2, 2, 45, 51), {"sigma": 0.6, "kernel_size": 5, "betas": (0.2, 0.5, 0.3)}
OTHER_CASES = [
    (MS_SSIM, (1, 2, 176, 183), {}),
    (MS_SSIM, SCALES, {**SMALL, "data_range": 1.0, "reduction": "none", "normalize": "simple"}),
    (MS_SSIM, SCALES, {**SMALL, "data_range": (0.3, 0.6), "reduction": "sum", "normalize": None}),
    (MS_SSIM, SCALES, {**SMALL, "gaussian_kernel": False, "kernel_size": (3, 5)}),
    (MS_SSIM, SCALES, {"betas": (0.5,)}),
    (MS_SSIM, (1, 1, 21, 22, 23), SMALL),
    (PSNR, IMAGES, {"data_range": 1.0}),
    (PSNR, IMAGES, {"data_range": (0.1, 0.9), "base": 2.0}),
    (PSNR, IMAGES, {"data_range": torch.tensor([2.0]), "dim": (1, 2, 3), "reduction": "none"}),
    (PSNR, IMAGES, {"data_range": 255, "dim": (-1, -2), "reduction": None}),
    (PSNR, IMAGES, {"data_range": 1.0, "dim": 0, "reduction": "sum"}),
    (PSNR, IMAGES, {"data_range": 1.0, "dim": ()}),
    (PSNR, VOLUMES, {"data_range": 1.0}),
    (PSNR, (23, 31, 3), {"data_range": 1.0}),
    (PSNR, (31,), {"data_range": 1.0}),
]


def results_of(result):
    return result if isinstance(result, tuple) else (result,)


def assert_results(ours, theirs, in_decibels=False):
    for actual, expected in zip(results_of(ours), results_of(theirs), strict=True):
        assert actual.shape == expected.shape
        limit = 4e-4 if actual.ndim > 1 else 2e-6
        limit = 1e-6 * expected.abs().max() if in_decibels else limit
        assert (actual.cpu() - expected).abs().max() <= limit


def loss_of(result):
    return sum(
        (t * (0.5 + noise((t.numel(),), 7)).view(t.shape).to(t)).mean() for t in results_of(result)
    )


@pytest.mark.parametrize(
    ("name", "shape", "options"), [(SSIM, *case) for case in CASES] + OTHER_CASES, ids=str
)
def test_values_and_gradients(hardware, name, shape, options):
    images = [hardware.put(t).requires_grad_() for t in pair(shape)]
    exact = [t.double().requires_grad_() for t in pair(shape)]
    ours = getattr(drop_in, name)(*images, **options)
    theirs = getattr(their_functions, name)(*exact, **options)
    assert_results(ours, theirs, name == PSNR)
    with torch.no_grad():
        assert_results(getattr(drop_in, name)(*images, **options), theirs, name == PSNR)
    loss_of(ours).backward()
    loss_of(theirs).backward()
    for image, wide in zip(images, exact, strict=True):
        assert_gradient(image.grad, wide.grad)


def test_an_integer_target_keeps_its_values():
    x, y = (255 * t for t in pair(IMAGES))
    assert_results(structural_similarity_index_measure(x, y.byte()), original(x.double(), y.byte()))
    with pytest.warns(UserWarning, match="data_range is 1; .* divide it by its maximum"):
        structural_similarity_index_measure(x / 255, y.byte(), data_range=1.0)


@pytest.mark.parametrize(
    "options", [{}, {"reduction": "sum"}, {"reduction": "none", "return_full_image": True}], ids=str
)
def test_the_metric_accumulates(hardware, options):
    ours = pickle.loads(pickle.dumps(StructuralSimilarityIndexMeasure(**options)))
    ours = ours.to(hardware.device)
    theirs = torchmetrics.image.StructuralSimilarityIndexMeasure(**options)
    for size in (1, 2):
        x, y = pair((size, 2, 23, 31), size)
        assert_results(ours(hardware.put(x), hardware.put(y)), theirs(x.double(), y.double()))
    assert_results(ours.compute(), theirs.compute())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MultiScaleStructuralSimilarityIndexMeasure", SMALL),
        ("MultiScaleStructuralSimilarityIndexMeasure", {**SMALL, "reduction": "none"}),
        ("PeakSignalNoiseRatio", {"data_range": (10.0, 240.0)}),
        ("PeakSignalNoiseRatio", {"data_range": 255, "dim": (1, 2, 3), "reduction": "none"}),
        ("PeakSignalNoiseRatio", {"data_range": 255, "dim": 1}),
    ],
    ids=str,
)
def test_the_other_metrics_accumulate_integer_images(hardware, name, options):
    ours = pickle.loads(pickle.dumps(getattr(drop_in, name)(**options))).to(hardware.device)
    theirs, in_decibels = getattr(torchmetrics.image, name)(**options), name.startswith("Peak")
    for size in (1, 2):
        x, y = ((255 * t).byte() for t in pair((size, 8, 45, 51), size))
        actual = ours(hardware.put(x), hardware.put(y))
        assert_results(actual, theirs(x.double(), y.double()), in_decibels)
    assert_results(ours.compute(), theirs.compute(), in_decibels)


def test_psnr_of_equal_images_and_without_a_range():
    x, y = pair(IMAGES)
    assert drop_in.peak_signal_noise_ratio(x, x, 1.0) == torch.inf
    expected = their_functions.peak_signal_noise_ratio(x, y, float(y.max() - y.min()))
    assert_results(drop_in.peak_signal_noise_ratio(x, y), expected, in_decibels=True)


@pytest.mark.parametrize("name", [SSIM, MS_SSIM, PSNR])
def test_the_arguments_are_in_the_same_order(name):
    ours, theirs = (inspect.signature(getattr(m, name)) for m in (drop_in, their_functions))
    assert list(ours.parameters) == list(theirs.parameters)


@pytest.mark.parametrize("options", [{}, {"betas": [0.5]}, {"normalize": "other"}], ids=str)
def test_what_its_ms_ssim_refuses_is_refused(options):
    for module in (their_functions, drop_in):
        with pytest.raises(ValueError, match=next(iter(options), "height")):
            getattr(module, MS_SSIM)(*pair((1, 1, 175, 176)), **options)


def test_the_metric_joins_a_collection():
    x, y = pair(IMAGES)
    collection = torchmetrics.MetricCollection({"ssim": StructuralSimilarityIndexMeasure()})
    assert_results(collection(x, y)["ssim"], original(x.double(), y.double()))


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 4},
        {"kernel_size": (3, 3, 3)},
        {"sigma": 0},
        {"reduction": "mean"},
        {"return_full_image": True, "return_contrast_sensitivity": True},
    ],
    ids=str,
)
def test_what_torchmetrics_refuses_is_refused(options):
    with pytest.raises(ValueError, match=r"(?i)" + next(iter(options))):
        original(*pair(IMAGES), **options)
    with pytest.raises(ValueError, match=next(iter(options))):
        structural_similarity_index_measure(*pair(IMAGES), **options)
