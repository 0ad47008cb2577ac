"""The steps where kernels do not serve alone: under `vmap`, in the formula, and beside a mask or a
range that is learned."""

import math

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.testing import assert_close

import halofuse
from support.backends import Backend
from support.images import as_dtype, noise
from support.spans import (
    SOURCES,
    assert_span,
    composed,
    every_step,
    mixing,
    opacity,
    with_channels_last,
)

SHAPE, PLANE = (2, 3, 8, 9), (2, 1, 8, 9)
MASK = opacity(PLANE, 6)
MODES = ["hide", "multiply", "render", "select"]


def in_float64(given):
    return {k: v.double() if torch.is_tensor(v) else v for k, v in given.items()}


def with_a_range(span):
    given = every_step(SHAPE)
    scaled = {name: span * given[name] for name in ("x", "y", "background", "color_offset")}
    return given | scaled | {"window": 3, "mask": MASK, "pixel_loss": "charbonnier"}


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_a_learned_range_and_mask(device, mode, channels_last):
    """The range is also the clamp's upper bound."""
    given = with_a_range(2.0) | {"mask_mode": mode, "data_range": torch.tensor([1.5, 2.0])}
    wrt = (*SOURCES, "data_range", *["mask"] * (mode in ("multiply", "render")))
    how = {"wrt": wrt, "channels_last": channels_last}
    assert_span(Backend("any", device), in_float64(given | {"adjusted": 0.9 * given["x"]}), **how)


def test_a_learned_mask_beside_bytes_and_numbers(device):
    given = with_a_range(255.0) | {"mask_mode": "render", "data_range": 255, "clamp": (10, 200)}
    given |= {name: given[name].tolist() for name in ("background", "color_matrix", "color_offset")}
    given["y"] = as_dtype(given["y"] / 255, torch.uint8)
    given["target_alpha"] = as_dtype(given["target_alpha"], torch.uint8)
    assert_span(Backend("any", device), given, wrt=("x", "alpha", "mask"))


def test_hidden_nans_beside_a_learned_range(device):
    sound = in_float64(with_a_range(1.0) | {"data_range": torch.tensor(0.9)})
    names = ("x", "y", "alpha", "target_alpha")
    spoiled = {name: torch.where(MASK > 0, sound[name], math.nan) for name in names}
    assert_span(Backend("any", device), sound | spoiled, wrt=(*SOURCES, "data_range"), truth=sound)


def test_a_bad_shape_does_not_broadcast_beside_a_learned_mask():
    def loss(mask):
        given = with_a_range(1.0) | {"mask": mask, "mask_mode": "render", "data_range": 1}
        return halofuse.l1_ssim_loss(**given | {"color_offset": torch.ones(1, 1)})

    with pytest.raises(ValueError, match="color_offset must"):
        func.grad(loss)(MASK)


@pytest.mark.parametrize(
    "options",
    [
        {"reduction": "none", "padding": "zeros", "pixel_weight": noise(PLANE, 8)},
        {"reduction": "image", "pixel_loss": "l2", "background": noise(SHAPE[1:], 4)},
        {"multiscale": (0.4, 0.6), "pixel_loss": "l1", "adjusted": noise(SHAPE, 9)},
    ],
    ids=["map", "l2", "multiscale"],
)
@pytest.mark.parametrize("mode", MODES)
def test_second_derivatives(device, mode, options):
    given = in_float64(with_a_range(2.0) | {"mask_mode": mode, "data_range": 2.0} | options)
    names = [name for name in SOURCES if name in given]

    def curvature(loss, device):
        tensors = {k: v.to(device) for k, v in given.items() if torch.is_tensor(v)}
        leaves = [tensors[name].requires_grad_() for name in names]
        slopes = torch.autograd.grad(
            loss(**given | tensors).square().sum(), leaves, create_graph=True
        )
        return torch.autograd.grad(sum(slope.square().sum() for slope in slopes), leaves)

    expected = curvature(lambda **given: composed(**given)[0], "cpu")
    assert_close(curvature(halofuse.l1_ssim_loss, device), expected, check_device=False)


def test_forward_mode_reaches_even_the_target_s_alpha():
    given = in_float64(every_step(SHAPE)) | {"window": 3}
    with forward_ad.dual_level():
        given["target_alpha"] = forward_ad.make_dual(given["target_alpha"], MASK.double())
        losses = halofuse.l1_ssim_loss(**given), composed(**given)[0]
        assert_close(*(forward_ad.unpack_dual(loss).tangent for loss in losses))


def forms(shape):
    """Of the arguments that images of this shape can take, one at a time."""
    images, channels = (1, 1, *shape[:-2])[-2:]
    pictures = [shape, *[shape[1:], (1, 3, 1, 9)] * (len(shape) == 4)]
    colours = [(), (channels,), *[(images, channels), (1, channels)] * (len(shape) > 2)]
    yield from (("background", noise((*form, 1), 4)[..., 0]) for form in colours + pictures)
    for each in ((), (images,)):
        yield "color_matrix", mixing(*each, channels, channels)
        yield "color_offset", 0.1 * noise((*each, channels), 5)


def launches(function, *arguments):
    return len(halofuse.explain(function, *arguments).choices)


@pytest.mark.parametrize("shape", [SHAPE, (3, 3, 8, 9), (3, 8, 9), (8, 9), "last"], ids=str)
@pytest.mark.parametrize("mapped", ["images", "colours"])
def test_vmap_takes_every_form_in_one_call(shape, mapped):
    is_last, shape = shape == "last", SHAPE if shape == "last" else shape
    x, y, alpha = noise(shape, 0).double(), noise(shape, 1).double(), opacity((8, 9), 2).double()
    for name, values in forms(shape):

        def loss(x, values, name=name):
            given = {"x": x, "y": y, "alpha": alpha, "background": 0.3, name: values}
            given = with_channels_last(given) if is_last else given
            return halofuse.l1_ssim_loss(**given, clamp=True, window=3)

        step = func.grad_and_value(loss, (0, 1))
        samples = [
            (k * x, values.double()) if mapped == "images" else (x, k * values.double())
            for k in (1, 0.9, 0.7)
        ]
        axes = (0, None) if mapped == "images" else (None, 0)
        batch = [
            column[0] if axis is None else torch.stack(column)
            for column, axis in zip(zip(*samples, strict=True), axes, strict=True)
        ]
        gradients, losses = func.vmap(step, axes)(*batch)
        for at, sample in enumerate(samples):
            assert_close(([g[at] for g in gradients], losses[at]), step(*sample))
        assert launches(func.vmap(loss, axes), *batch) == launches(loss, *samples[0])


@pytest.mark.parametrize("images", [1, 2])
def test_vmap_pools_a_selection_over_each_sample(images):
    x, y = noise((3, images, 3, 8, 9), 0), noise((3, images, 3, 8, 9), 1)
    masks = noise((3, images, 8, 9), 6) < noise((3, images, 1, 1), 7)

    def loss(x, y, mask):
        return halofuse.l1_ssim_loss(x, y, mask=mask, mask_mode="select", window=3)

    assert_close(func.vmap(loss)(x, y, masks), torch.stack([*map(loss, x, y, masks)]))


@pytest.mark.parametrize(
    ("name", "shape"), [("background", (2,)), ("color_offset", (6, 3)), ("color_matrix", (1, 3))]
)
def test_vmap_refuses_what_a_sample_would(name, shape):
    given = every_step(SHAPE) | {"window": 3}
    with pytest.raises(ValueError, match=f"{name} must"):
        func.vmap(lambda values: halofuse.l1_ssim_loss(**given | {name: values}))(
            torch.ones(3, *shape)
        )
