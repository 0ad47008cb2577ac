"""Seeded random combinations of the steps with each other, and with every other option."""

import os
import random

import pytest
import torch

from support import reference
from support.images import LAYOUTS, as_dtype, noise, pair
from support.spans import SOURCES, assert_span, mixing, opacity

EXAMPLES = int(os.environ.get("HALOFUSE_TEST_EXAMPLES", "100"))
WINDOWS = [
    *[{}] * 4,
    {"window": 7},
    {"window": 3, "sigma": None},
    {"window": [1.0, 4.0, 2.0]},
    {"window": 17, "sigma": 2.5},
    {"window": 27, "sigma": 4.0},
]


def _options(draw):
    """Those that decide the images' shape, and that shape."""
    kind = draw.choice(["planes"] * 4 + ["scales", "volumes"])
    options = dict(draw.choice(WINDOWS if kind == "planes" else WINDOWS[3:7]))
    padding = options["padding"] = draw.choice(["valid", "zeros", "reflect", "replicate"])
    has_map = padding != "valid" and kind != "scales"
    options["reduction"] = draw.choice(["mean", "mean", "image", "channel", *["none"] * has_map])
    options["ssim_weight"] = draw.choice([0.2, 0.2, 0.84, 0.0, 1.0])
    size = len(reference.taps_of(options.get("window", 11)))
    least = max({"valid": size, "reflect": size // 2 + 1}.get(padding, 1), 5)
    if kind == "scales":
        options["multiscale"], least = (0.3, 0.7), 2 * least
    extras = (3, 4, 9) if kind == "volumes" else (14, draw.choice([20, 20, 300]))
    sides = [least + draw.randint(0, extra) for extra in extras]
    return options, (draw.randint(1, 3), draw.choice([3, 3, 1, 2, 4]), *sides)


def _per_pixel(draw, shape, seed):
    images, _, *sides = shape
    return opacity(draw.choice([(images, 1, *sides), (images, *sides), sides, shape]), seed)


def _steps(draw, shape, span, floats):
    images, channels = shape[:2]
    given = {}

    def maybe_listed(values):
        return values.tolist() if draw.random() < 0.3 else values

    for seed, name in enumerate(
        draw.choice([(), ("alpha",), ("target_alpha",), ("alpha", "target_alpha")])
    ):
        given[name] = as_dtype(
            _per_pixel(draw, shape, 2 + seed), draw.choice([*floats, torch.uint8])
        )
    if given:
        form = draw.choice([(), (channels,), (channels,), (images, channels), shape, shape[1:]])
        background = span * noise((*form, 1), 4)[..., 0]
        given["background"] = maybe_listed(background) if len(form) < 2 else background
    if draw.random() < 0.5:
        matrices = mixing(images, channels, channels)
        given["color_matrix"] = draw.choice([matrices, maybe_listed(matrices[0])])
    if draw.random() < 0.5:
        offsets = 0.1 * span * noise((images, channels), 5)
        given["color_offset"] = draw.choice([offsets, maybe_listed(offsets[0])])
    given["clamp"] = draw.choice([False, True, (0.125 * span, 0.875 * span)])
    given["pixel_loss"] = draw.choice(["l1", "l2", "charbonnier"])
    return given


def combination(seed, has_float64):
    draw = random.Random(seed)
    given, shape = _options(draw)
    floats = [torch.float32] * 4 + [torch.float16, torch.bfloat16]
    x_dtype = draw.choice([*floats, torch.float64 if has_float64 else torch.float32])
    y_dtype = draw.choice([*floats, torch.uint8, torch.uint8])
    span = draw.choice([1.0, 1.0, 255.0])
    x, y = pair(shape, seed)
    given |= _steps(draw, shape, span, floats)
    given["x"] = (span * (1.3 * x - 0.15)).to(x_dtype)
    given["y"] = as_dtype(y, y_dtype) if y_dtype is torch.uint8 else (span * y).to(y_dtype)
    given["data_range"] = span
    if y_dtype is not torch.uint8 and draw.random() < 0.2:
        given["data_range"] = span * (1 + noise(shape[:1], 9))

    if draw.random() < 0.6:
        mask = _per_pixel(draw, shape, 6)
        given["mask"] = draw.choice([mask, mask > 0.3])
        given["mask_mode"] = draw.choice(["hide", "multiply", "render", "select"])
    if draw.random() < 0.25:
        given["adjusted"] = (span * (0.9 * x + 0.02)).to(x_dtype)
    if "multiscale" not in given:
        if draw.random() < 0.25:
            given["pixel_weight"] = 2 * _per_pixel(draw, shape, 8)
        given["adjust_luminance"] = "adjusted" in given and draw.random() < 0.5
        if given["adjust_luminance"] and not given["clamp"]:
            given.pop("color_offset", None)  # Contrast ignores it: its gradient can be 0.
    for name in ("x", "y", "alpha", "background"):
        if getattr(given.get(name), "ndim", 0) == len(shape):
            given[name] = LAYOUTS[draw.choice(list(LAYOUTS))](given[name])
    wrt = draw.choice([None, SOURCES, [name for name in SOURCES if draw.random() < 0.4]])
    return given, {"wrt": wrt, "channels_last": draw.random() < 0.3}


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_a_random_combination(hardware, seed):
    """Each back end gets its own, so that together they cover more."""
    given, how = combination(seed + EXAMPLES * sum(hardware.name.encode()), not hardware.is_metal)
    assert_span(hardware, given, **how)
