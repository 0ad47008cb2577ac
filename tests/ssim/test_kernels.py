"""Every GPU schedule once, on images just large enough to have several tiles.

This is the quick selection for compute-sanitizer: `scripts/test-gpu.sh tests/ssim/test_kernels.py`.
"""

from functools import partial

import pytest
import torch

import halofuse
from support import reference
from support.compare import BEYOND_RANGE, FLOAT64, IN_RANGE, assert_matches
from support.images import LAYOUTS, as_dtype, noise, pair

# Window, channels, layout, width, and whether there is a mask.
STRIPS = [
    *((window, 1, "planar", 260, masked) for window in (7, 9, 11) for masked in (False, True)),
    (11, 3, "interleaved", 90, False),
    (11, 3, "interleaved", 90, True),
    (11, 4, "interleaved", 70, False),
    (11, 5, "interleaved", 56, False),
    (7, 5, "interleaved", 56, True),
    (11, 6, "interleaved", 90, False),
    (11, 9, "interleaved", 70, False),
    (3, 7, "interleaved", 70, False),
]


@pytest.mark.parametrize("target", [torch.float32, torch.uint8], ids=str)
@pytest.mark.parametrize(("window", "channels", "layout", "width", "masked"), STRIPS)
def test_one_pass(backend, window, channels, layout, width, masked, target):
    x, y = pair((1, channels, 27, width))
    x, y = LAYOUTS[layout](x), LAYOUTS[layout](as_dtype(y, target))
    options = {"window": window, "padding": "reflect", "mask": x[0, 0] > 0.2 if masked else None}
    for wrt in ("", "x", "xy") if y.is_floating_point() else ("", "x"):
        assert_matches(
            backend, halofuse.l1_ssim_loss, reference.l1_ssim_loss, x, y, wrt=wrt, **options
        )


@pytest.mark.parametrize(("window", "channels", "layout", "width", "masked"), STRIPS)
def test_one_pass_that_is_doubted(backend, window, channels, layout, width, masked):
    x, y = map(LAYOUTS[layout], pair((1, channels, 27, width)))
    options = {"window": window, "padding": "reflect", "mask": x[0, 0] > 0.2 if masked else None}
    for image in (x, y):
        image[:, -1, 10:, 40:] += 3000
    options.update(data_range=1, tolerance=BEYOND_RANGE)
    for wrt in ("", "x", "xy"):
        assert_matches(backend, halofuse.ssim, reference.ssim, x, y, wrt=wrt, **options)


@pytest.mark.parametrize(
    ("dtype", "mask_dtype"),
    [
        (torch.float16, None),
        (torch.bfloat16, None),
        (torch.float32, torch.float32),
        (torch.float32, torch.float16),
    ],
    ids=str,
)
def test_strips_compiled_for_their_types(backend, dtype, mask_dtype):
    x, y = (image.to(dtype) for image in pair((1, 1, 27, 261)))
    mask = noise(x.shape, 5).to(mask_dtype) if mask_dtype else None
    assert_matches(
        backend, halofuse.ssim, reference.ssim, x, y, wrt="x", padding="zeros", mask=mask
    )


@pytest.mark.parametrize("bright", [0, 3000])
@pytest.mark.parametrize("role", ["weighs", "multiplies"])
@pytest.mark.parametrize(
    ("layout", "factor_dtype", "options"),
    [
        ("planar", torch.float32, {"padding": "zeros", "wrt": "x"}),
        ("planar", torch.float16, {"padding": "reflect", "reduction": "none", "wrt": "x"}),
        ("planar", torch.bool, {"padding": "valid", "window": 3, "wrt": "xy"}),
        ("planar", torch.float64, {"padding": "zeros", "wrt": "x"}),
        ("interleaved", torch.float32, {"padding": "reflect", "reduction": "image", "wrt": ""}),
    ],
    ids=str,
)
def test_a_strip_with_a_factor_for_each_pixel(backend, layout, factor_dtype, options, role, bright):
    x, y = map(LAYOUTS[layout], pair((1, 1 if layout == "planar" else 3, 27, 260)))
    for image in (x, y):
        image[:, -1, 10:, 40:] += bright
    factors = (noise((27, 260), 5) - 0.2).clamp(min=0 if role == "multiplies" else -1)
    factors = (factors > 0.2 if factor_dtype is torch.bool else factors).to(factor_dtype)
    given = (
        {"pixel_weight": factors}
        if role == "weighs"
        else {"mask": factors, "mask_mode": "multiply"}
    )

    def expected(x, y, **options):
        wide = {k: v.double() if torch.is_tensor(v) else v for k, v in options.items()}
        return reference.trainer_loss(x, y, **wide)[0]

    given |= {"data_range": 1, "tolerance": BEYOND_RANGE if bright else IN_RANGE}
    assert_matches(backend, halofuse.l1_ssim_loss, expected, x, y, **given, **options)


@pytest.mark.parametrize("width", [86, 88, 90])
def test_the_last_step_of_a_row_stops_at_the_edge(backend, width):
    """Beyond it lies the next row, which must not be taken for the zero padding."""
    x, y = map(LAYOUTS["interleaved"], pair((1, 6, 27, width)))
    assert_matches(backend, halofuse.ssim, reference.ssim, x, y, wrt="", padding="zeros")


def test_narrow_planar_images_share_a_strip(backend):
    x, y = pair((2 if backend.is_emulated else 100, 3, 27, 60))
    assert_matches(backend, halofuse.l1_ssim_loss, reference.l1_ssim_loss, x, y, wrt="x")


@pytest.mark.parametrize(("reduction", "leftover"), [("mean", 3), ("image", -1), ("channel", 0)])
def test_sums_owe_nothing_to_what_was_in_the_workspace(backend, reduction, leftover):
    def loss(x, y):
        freed = [x.new_full((size,), leftover, dtype=torch.int64) for size in range(8, 512, 8)]
        freed.clear()
        return halofuse.l1_ssim_loss(x, y, reduction=reduction)

    expected = partial(reference.l1_ssim_loss, reduction=reduction)
    assert_matches(backend, loss, expected, *pair((2, 2, 40, 260)), wrt="x")


@pytest.mark.parametrize("images", [1023, 1024])
def test_the_most_sums_that_a_strip_finishes_itself(cuda, images):
    x, y = pair((images, 1, 3, 4))
    loss = partial(halofuse.l1_ssim_loss, window=3)
    assert_matches(cuda, loss, partial(reference.l1_ssim_loss, window=3), x, y, wrt="x")
    account = halofuse.explain(loss, cuda.put(x).requires_grad_(), cuda.put(y))
    assert account.ran("ssim_finish") == (images == 1024 or not account.ran("ssim_strip"))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("ssim", (1, 1, 40, 70), {"window": 41, "sigma": 6.0, "padding": "replicate"}),
        ("ssim", (1, 1, 40, 70), {"reduction": "none"}),
        ("ssim3d", (1, 1, 42, 3, 37), {"padding": "zeros"}),
        (
            "ms_ssim",
            (2, 1, 31, 67),
            {"weights": (0.3, 0.3, 0.4), "window": 7, "reduction": "image"},
        ),
    ],
    ids=str,
)
def test_several_passes(backend, name, shape, options, dtype, masked):
    x, y = (image.to(dtype) for image in pair(shape))
    expected = reference.ms_ssim if name == "ms_ssim" else reference.ssim
    tolerance = FLOAT64 if dtype is torch.float64 else IN_RANGE
    mask = noise(shape, 5) if masked else None
    assert_matches(
        backend, getattr(halofuse, name), expected, x, y, tolerance=tolerance, mask=mask, **options
    )
