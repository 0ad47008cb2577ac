"""Every small size, and the sizes around the edges of each kernel's tiles."""

import pytest

import halofuse
from support import reference
from support.compare import assert_matches
from support.images import LAYOUTS, noise, pair

LEAST_SIDE = {"valid": 11, "zeros": 1, "reflect": 6, "replicate": 1}


def check(backend, shape, layout="planar", **options):
    x, y = (LAYOUTS[layout](image) for image in pair(shape, seed=sum(shape)))
    for wrt in ("", "x"):
        assert_matches(
            backend,
            halofuse.l1_ssim_loss,
            reference.l1_ssim_loss,
            x,
            y,
            wrt=wrt,
            ssim_weight=0.75,
            **options,
        )


@pytest.mark.parametrize("padding", LEAST_SIDE)
def test_every_size_to_40(backend, padding):
    sides = range(LEAST_SIDE[padding], 41)
    for side, other in zip(sides, reversed(sides), strict=True):
        check(backend, (1, 1, side, side), padding=padding)
        check(backend, (1, 2, side, other), padding=padding)


def around(*edges):
    return [edge + step for edge in edges for step in (-1, 0, 1, 5, 6, 11)]


# Tile widths with and without gradients: CUDA's strips, then the CPU's tiles.
@pytest.mark.parametrize("padding", ["valid", "zeros", "reflect"])
@pytest.mark.parametrize(
    ("layout", "channels", "edges"),
    [
        ("planar", 1, (246, 256, 492, 502, 1004, 1014)),
        ("interleaved", 3, (75, 85, 150, 321, 331)),
        ("interleaved", 4, (54, 64, 236, 246)),
        ("interleaved", 5, (41, 51, 184, 194)),
    ],
)
def test_widths_around_tile_edges(tuned, padding, layout, channels, edges):
    for width in around(*edges):
        check(tuned, (1, channels, 13, width), layout, padding=padding)


@pytest.mark.parametrize("padding", LEAST_SIDE)
def test_heights_around_tile_edges(tuned, padding):
    for height in around(216, 432):
        check(tuned, (1, 1, height, 17), padding=padding)


@pytest.mark.parametrize("padding", LEAST_SIDE)
def test_around_the_general_kernels_tiles(backend, padding):
    for side in (49, 50, 51, 70, 71, 76):
        check(backend, (1, 1, side, side + 25), padding=padding)


@pytest.mark.parametrize("layout", ["planar", "interleaved"])
@pytest.mark.parametrize("padding", ["valid", "reflect"])
@pytest.mark.parametrize("window", [7, 9, 11])
def test_masks_across_tile_edges(tuned, layout, padding, window):
    shape = (2, 3, 220, 1030)
    mask = noise(shape, 5) * (noise(shape[2:], 6) > 0.3)
    check(tuned, shape, layout, padding=padding, window=window, mask=mask, reduction="channel")


@pytest.mark.large
def test_a_full_hd_frame(hardware):
    check(hardware, (1, 1, 1080, 1920), padding="zeros")


@pytest.mark.large
@pytest.mark.parametrize("layout", ["planar", "interleaved"])
def test_blocks_whose_share_straddles_strips(tuned, layout):
    """On 132 multiprocessors, and on the emulator's 4, so many strips fit no even cut."""
    if tuned.name.startswith("cpu"):
        pytest.skip("only CUDA has strips")
    shape = (9 if tuned.is_emulated else 280, 1 if layout == "planar" else 3, 400, 12)
    check(tuned, shape, layout, reduction="channel")
