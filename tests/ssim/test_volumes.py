import pytest
import torch

import halofuse
from support import reference
from support.compare import Tolerance, assert_matches
from support.images import noise, pair

PADDINGS = ["valid", "zeros", "reflect", "replicate"]


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("depth", [41, 47, 125])
def test_depths_that_take_several_slabs(backend, depth, padding):
    x, y = pair((1, 2, depth, 12, 13))
    assert_matches(backend, halofuse.ssim3d, reference.ssim, x, y, padding=padding)
    options = {"padding": padding, "mask": x > 0.2, "reduction": "none"}
    assert_matches(backend, halofuse.ssim3d, reference.ssim, x, y, wrt="x", **options)


@pytest.mark.parametrize("padding", ["valid", "reflect"])
def test_slices_that_take_several_tiles(backend, padding):
    x, y = pair((1, 1, 11, 50, 60) if backend.is_emulated else (1, 1, 11, 220, 1030))
    assert_matches(backend, halofuse.ssim3d, reference.ssim, x, y, wrt="x", padding=padding)


@pytest.mark.parametrize("padding", ["zeros", "replicate"])
def test_a_window_too_wide_to_filter_two_axes_at_once(backend, padding):
    x, y = pair((1, 1, 5, 9, 40))
    assert_matches(
        backend, halofuse.ssim3d, reference.ssim, x, y, padding=padding, window=45, sigma=6.0
    )


def test_a_large_offset(backend):
    x, y = (image + 1000 for image in pair((1, 1, 45, 14, 15)))
    options = {"data_range": 1, "tolerance": Tolerance(1e-5, gradient=1e-3)}
    assert_matches(backend, halofuse.ssim3d, reference.ssim, x, y, **options)


def test_ranks_and_channel_axes(backend):
    x, y = pair((1, 2, 11, 12, 13))
    mask = noise((11, 12, 13), 3)
    expected = reference.ssim(x, y, mask=mask, reduction="channel").float()
    x, y, options = (
        backend.put(x),
        backend.put(y),
        {"mask": backend.put(mask), "reduction": "channel"},
    )
    last = halofuse.ssim3d(x[0].movedim(0, -1), y[0].movedim(0, -1), channel_axis=-1, **options)
    torch.testing.assert_close(last.cpu(), expected, rtol=0, atol=1e-6)
    alone = halofuse.ssim3d(x[0, 1], y[0, 1], **options)
    torch.testing.assert_close(alone.cpu(), expected[:, 1:], rtol=0, atol=1e-6)


def test_an_image_is_not_a_volume():
    with pytest.raises(ValueError, match=r"ssim3d: x must be \(D, H, W\), .* got \(20, 20\)"):
        halofuse.ssim3d(*pair((20, 20)))
