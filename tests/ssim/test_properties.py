"""All the options together, drawn at random from a fixed seed."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import halofuse
from support import reference
from support.compare import assert_matches
from support.images import noise, photograph
from support.scenes import SCENES
from support.ssim_calls import calls, dtypes_of, small_windows


@given(data=st.data())
def test_ssim(backend, data):
    x, y, options = data.draw(calls(dtypes_of(backend)))
    assert_matches(backend, halofuse.ssim, reference.ssim, x, y, **options)


@given(data=st.data(), weight=st.sampled_from([0.2, 0.0, 0.5, 1.0]))
def test_l1_ssim_loss(backend, data, weight):
    x, y, options = data.draw(calls(dtypes_of(backend)))
    if (options["reduction"], options["padding"]) == ("none", "valid"):
        options["padding"] = "zeros"
    assert_matches(
        backend, halofuse.l1_ssim_loss, reference.l1_ssim_loss, x, y, ssim_weight=weight, **options
    )


@given(data=st.data())
def test_ssim3d(backend, data):
    x, y, options = data.draw(
        calls(dtypes_of(backend), small_windows, spatial_rank=3, most_extra=5)
    )
    assert_matches(backend, halofuse.ssim3d, reference.ssim, x, y, **options)


@given(
    data=st.data(), weights=st.lists(st.sampled_from([0.3, 1.0, 0.05, 0.0]), min_size=1, max_size=3)
)
def test_ms_ssim(backend, data, weights):
    x, y, options = data.draw(
        calls(dtypes_of(backend), small_windows, scales=len(weights), most_extra=20)
    )
    options["reduction"] = options["reduction"].replace("none", "image")
    assert_matches(backend, halofuse.ms_ssim, reference.ms_ssim, x, y, weights=weights, **options)


def _sparse(shape):
    """Most windows see one or two pixels, as with a depth map from lidar."""
    mask = noise(shape, 11) > 0.97
    mask[tuple(side // 2 for side in shape)] = True
    return mask


def _faded(shape):
    """From 1 down to 1e-12, as the sigmoid of a segmentation's logits."""
    return torch.linspace(5, -27, shape[-1]).sigmoid().expand(shape)


REAL_MASKS = {
    "none": lambda shape: None,
    "sparse": _sparse,
    "soft": lambda shape: noise(shape, 11) ** 4,
    "faded": _faded,
}
# The function, its reference, its own options, and the size of the crop that it is given.
FAMILY = {
    "ssim": (halofuse.ssim, reference.ssim, {}, (72, 80)),
    "l1_ssim_loss": (halofuse.l1_ssim_loss, reference.l1_ssim_loss, {}, (72, 80)),
    "ms_ssim": (halofuse.ms_ssim, reference.ms_ssim, {"weights": (0.2, 0.5, 0.3)}, (75, 86)),
    "ssim3d": (halofuse.ssim3d, reference.ssim, {}, (16, 22, 24)),
}


@st.composite
def crops(draw, sides):
    """(1, 1, *sides), from the part of the photograph that has no wide black area. A volume drifts
    across it from slice to slice."""
    *depth, height, width = sides
    channel, top, left = (draw(st.integers(0, most)) for most in (2, 200, 260))
    image = photograph()[:, channel : channel + 1, top:, left:]
    slices = [image[..., z : z + height, z : z + width] for z in range(*depth or [1])]
    return torch.stack(slices, 2) if depth else slices[0]


@pytest.mark.parametrize("member", FAMILY)
@settings(max_examples=max(settings.default.max_examples // 5, 1))
@given(data=st.data())
def test_the_accuracy_table(backend, member, data):
    def one_of(choices):
        return data.draw(st.sampled_from(list(choices)))

    ours, theirs, options, sides = FAMILY[member]
    scene, mask = one_of(SCENES), one_of(REAL_MASKS)
    tolerance, make = SCENES[scene]
    data_range = one_of([1.0, 255.0, 1e-12, 1e-3, 1e8, 1e12])
    x, y = (data_range * image for image in make(data.draw(crops(sides))))
    options = {
        **options,
        "data_range": one_of([float, torch.tensor])(data_range),
        "mask": REAL_MASKS[mask](sides),
        "padding": one_of(["valid", "zeros", "reflect", "replicate"]),
        "wrt": one_of(["x", "xy", "y"]),
    }
    assert_matches(backend, ours, theirs, x, y, tolerance=tolerance, **options)
