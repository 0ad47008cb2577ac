"""The torchmetrics drop-ins, against torchmetrics in float64."""

import pickle

import pytest
import torch
import torchmetrics
from torchmetrics.functional.image import structural_similarity_index_measure as original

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
    (VOLUMES, {}),
    (VOLUMES, {"sigma": 0.8, "return_full_image": True}),
    (VOLUMES, {"sigma": (0.6, 1.0, 0.8), "kernel_size": 5, "return_contrast_sensitivity": True}),
]


def results_of(result):
    return result if isinstance(result, tuple) else (result,)


def assert_results(ours, theirs):
    for actual, expected in zip(results_of(ours), results_of(theirs), strict=True):
        assert actual.shape == expected.shape
        assert (actual.cpu() - expected).abs().max() <= (4e-4 if actual.ndim > 1 else 2e-6)


def loss_of(result):
    return sum(
        (t * (0.5 + noise((t.numel(),), 7)).view(t.shape).to(t)).mean() for t in results_of(result)
    )


@pytest.mark.parametrize(("shape", "options"), CASES, ids=str)
def test_values_and_gradients(hardware, shape, options):
    images = [hardware.put(t).requires_grad_() for t in pair(shape)]
    exact = [t.double().requires_grad_() for t in pair(shape)]
    ours = structural_similarity_index_measure(*images, **options)
    theirs = original(*exact, **options)
    assert_results(ours, theirs)
    with torch.no_grad():
        assert_results(structural_similarity_index_measure(*images, **options), theirs)
    loss_of(ours).backward()
    loss_of(theirs).backward()
    for image, wide in zip(images, exact, strict=True):
        assert_gradient(image.grad, wide.grad)


def test_an_integer_target_keeps_its_values():
    x, y = (255 * t for t in pair(IMAGES))
    assert_results(structural_similarity_index_measure(x, y.byte()), original(x.double(), y.byte()))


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
