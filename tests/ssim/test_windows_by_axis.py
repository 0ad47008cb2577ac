"""A window for each spatial axis, throughout the family."""

import re
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import halofuse
from halofuse import nn
from support import reference
from support.compare import assert_matches
from support.images import noise, pair
from support.operators import weights_of

IMAGES, VOLUMES = pair((2, 2, 19, 27)), pair((1, 2, 5, 19, 27))
STACKS = {"weights": (0.4, 0.6), "halve": (False, True, True), "window": (5, 3, 7)}
UNEVEN_TAPS = ([1.0, 3.0, 2.0], [1.0, 0.0, 2.0, 5.0, 1.0])
CALLS = {
    "sizes": ("ssim", IMAGES, {"window": (3, 9), "reduction": "none"}),
    "sigmas": ("ssim", IMAGES, {"sigma": (0.8, 2.5), "padding": "reflect"}),
    "taps": ("ssim", IMAGES, {"window": UNEVEN_TAPS, "mask": weights_of((19, 27))}),
    "one row": ("ssim", IMAGES, {"window": (1, 27), "sigma": None, "reduction": "channel"}),
    "one pixel": ("ssim", IMAGES, {"window": (1, 1)}),
    "volumes": ("ssim", VOLUMES, {"window": (5, 1, 7), "sigma": (1, 1, 2), "reduction": "none"}),
    "loss": ("l1_ssim_loss", IMAGES, {"window": (7, 3), "reduction": "image"}),
    "loss of volumes": ("l1_ssim_loss", VOLUMES, {"window": (3, 9, 5), "padding": "zeros"}),
    "scales": ("ms_ssim", IMAGES, {"window": (3, 7), "weights": (0.2, 0.3, 0.5)}),
    "stacks": ("ms_ssim", VOLUMES, STACKS),
}
each_call = pytest.mark.parametrize(("name", "images", "options"), CALLS.values(), ids=CALLS)


def functions(name, images):
    ours = partial(getattr(halofuse, name), spatial_dims=images[0].ndim - 2)
    return ours, getattr(reference, name)


@each_call
def test_kernels(hardware, name, images, options):
    assert_matches(hardware, *functions(name, images), *images, **options)


@each_call
def test_the_formula(name, images, options):
    x, y = (image.double() for image in images)
    direction = noise(x.shape, 5).double()
    results = (
        torch.func.jvp(partial(function, y=y, **options), (x,), (direction,))
        for function in functions(name, images)
    )
    assert_close(*results, rtol=1e-9, atol=1e-11)


def test_equal_windows_keep_the_kernel_of_one(backend):
    x, y = map(backend.put, IMAGES)
    by_axis = {"window": (11, 11), "sigma": (1.5, 1.5)}
    assert halofuse.ssim(x, y, **by_axis) == halofuse.ssim(x, y)
    explained = partial(halofuse.explain, halofuse.ssim, x, y)
    assert str(explained(**by_axis)) == str(explained())


def test_modules():
    expected = 1 - reference.ssim(*IMAGES, window=UNEVEN_TAPS).item()
    assert nn.SSIMLoss(window=UNEVEN_TAPS)(*IMAGES).item() == pytest.approx(expected, abs=1e-6)
    loss = nn.MSSSIMLoss(spatial_dims=3, **STACKS)
    expected = reference.ms_ssim_loss(*VOLUMES, **STACKS).item()
    for staged in (loss, torch.compile(loss, backend="aot_eager", fullgraph=True)):
        assert staged(*VOLUMES).item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("halve", "error", "words"),
    [
        (None, ValueError, "of (5, 3, 7) each side of x must be at least (9, 5, 13); got (5, 19,"),
        ((True, True), ValueError, "halve must be True or False for each of the 3 spatial axes"),
        ((0, 1, 2), TypeError, "halve must be True or False for each of the 3 spatial axes"),
        (True, TypeError, "halve must be True or False for each of the 3 spatial axes; got True"),
    ],
    ids=str,
)
def test_bad_halve(halve, error, words):
    with pytest.raises(error, match=f"^ms_ssim: .*{re.escape(words)}"):
        halofuse.ms_ssim(*VOLUMES, spatial_dims=3, **STACKS | {"halve": halve})
