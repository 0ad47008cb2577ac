"""MS-SSIM that halves only some axes."""

import itertools

import pytest
import torch

import halofuse
from halofuse import nn
from halofuse._api.ssim import family
from support import reference
from support.compare import FLOAT64, assert_matches
from support.images import fortran, noise, pair

WEIGHTS = (0.2, 0.3, 0.5)
HALVES = [halve for rank in (2, 3) for halve in itertools.product((False, True), repeat=rank)]


def name_of(halve):
    return "".join(
        axis if flag else "_" for axis, flag in zip("dhw"[-len(halve) :], halve, strict=True)
    )


def pooled(field, halve, pads_odd_sides, beyond=0.0):
    for axis in itertools.compress(range(2, field.ndim), halve):
        lines = list(field.unbind(axis))
        if len(lines) % 2:
            black = torch.full_like(lines[0], beyond)
            lines = [black, *lines] if pads_odd_sides else [*lines, lines[-1]]
        field = (torch.stack(lines[::2], axis) + torch.stack(lines[1::2], axis)) / 2
    return field


def expected(
    x, y, *, halve, data_range, mask=None, pads_odd_sides=False, weights=WEIGHTS, **options
):
    """For each channel."""
    x, y, mask = reference.visible(x, y, mask)
    product = 1
    for scale, weight in enumerate(weights, start=1):
        luminance, contrast, centres = reference.maps(x, y, mask, data_range, **options)
        terms = luminance * contrast if scale == len(weights) else contrast
        product = product * reference.reduced(terms, centres, "channel") ** weight
        coarse = pooled(mask, halve, pads_odd_sides, beyond=1.0)
        x, y = (pooled(mask * t, halve, pads_odd_sides) / coarse.clamp(min=1e-99) for t in (x, y))
        mask = coarse
    return product


def ms_ssim(x, y, *, weights=WEIGHTS, **options):
    """With the options that only C++ and the drop-ins have."""
    fixed = {"reduction": "channel", "channel_axis": 1, "spatial_dims": x.ndim - 2}
    return family(x).call("ms_ssim", x=x, y=y, weights=weights, **fixed, **options)[0]


def soft_mask(shape):
    mask = (noise(shape, 5) - 0.3).clamp(min=0)
    mask[..., :4, :4] = 0  # Whole pools are hidden too.
    return mask


@pytest.mark.parametrize("pads_odd_sides", [False, True])
@pytest.mark.parametrize("halve", HALVES, ids=name_of)
def test_every_choice_of_axes(hardware, halve, pads_odd_sides):
    """Each axis is odd at one scale and even at another. A wide row takes several stretches."""
    options = {"halve": halve, "pads_odd_sides": pads_odd_sides, "window": 3}
    for sides, padding in ((9, 11, 13), "valid"), ((2, 6, 518), "zeros"):
        x, y = pair((1, 2, *sides[-len(halve) :]))
        for mask in None, soft_mask(x.shape):
            assert_matches(hardware, ms_ssim, expected, x, y, mask=mask, padding=padding, **options)


@pytest.mark.parametrize(
    ("halve", "pads_odd_sides", "is_masked"),
    [
        ((False, True), True, False),
        ((True, False), False, True),
        ((False, True, True), False, False),
        ((True, False, True), True, True),
        ((True, True, False), True, False),
    ],
)
def test_on_every_back_end(backend, halve, pads_odd_sides, is_masked):
    x, y = pair((1, 2, *(5, 21, 69)[-len(halve) :]))
    options = {"halve": halve, "pads_odd_sides": pads_odd_sides, "padding": "zeros", "window": 3}
    mask = soft_mask(x.shape) if is_masked else None
    assert_matches(backend, ms_ssim, expected, x, y, mask=mask, **options)


@pytest.mark.parametrize("halve", [None, (True, True, True), (True, False, False)], ids=str)
def test_slices_halve_under_a_window_of_one_slice(hardware, halve):
    x, y = (image.double() for image in pair((2, 1, 5, 19, 20)))

    def theirs(x, y, *, halve, **options):
        return expected(x, y, halve=halve or [True] * 3, **options)

    options = {"halve": halve, "window": (1, 5, 3), "tolerance": FLOAT64}
    assert_matches(hardware, ms_ssim, theirs, x, y, **options)


def test_a_stack_of_few_slices(hardware):
    x, y = (fortran(image) for image in pair((2, 2, 4, 27, 30)))
    options = {"weights": WEIGHTS, "window": (3, 7, 7)}
    with pytest.raises(ValueError, match="halve"):
        halofuse.ms_ssim(x, y, spatial_dims=3, **options)

    def metric(x, y, **options):
        return halofuse.ms_ssim(x, y, spatial_dims=3, reduction="channel", **options)

    def from_loss(x, y, **options):
        return 1 - nn.MSSSIMLoss(spatial_dims=3, reduction="channel", **options)(x, y)

    for ours in metric, from_loss:
        assert_matches(hardware, ours, expected, x.half(), y, halve=(False, True, True), **options)


@pytest.mark.parametrize("halve", [(True, False), (False, True, True)], ids=name_of)
def test_beside_a_pixel_term_and_a_clamp(hardware, halve):
    """The finest scale then reads the images as it carries the gradients up."""
    x, y = pair((1, 2, *(3, 13, 201)[-len(halve) :]))

    def ours(x, y, **options):
        return ms_ssim(x, y, ssim_weight=0.6, clamp=(0.1, 0.8), **options)

    def theirs(x, y, **options):
        x = x.clamp(0.1, 0.8)
        return 0.4 * reference.l1(x, y, reduction="channel") + 0.6 * (1 - expected(x, y, **options))

    assert_matches(hardware, ours, theirs, x, y, halve=halve, window=3)


@pytest.mark.parametrize(
    ("halve", "window"), [((True, True), (3, 7)), ((False, True, True), (1, 5, 3))]
)
def test_a_mean_near_zero_is_recounted_under_the_window_of_each_axis(backend, halve, window):
    y = 0.5 + 0.5 * noise((1, 2, *(2, 27, 30)[-len(halve) :]), 0)
    options = {"halve": halve, "window": window, "mask": soft_mask(y.shape)}
    assert_matches(backend, ms_ssim, expected, 0 * y, y, wrt="x", **options)
