"""On four ranks, sharded volumes give the results of one process, or one error on every rank."""

import pytest
import torch

from halofuse.distributed import ssim, ssim3d
from support.sharded import check, images, sharded, wrap

PADDINGS = ["valid", "zeros", "reflect", "replicate"]
# A halo of 4 slices keeps the volumes small.
SMALL = {"window": 5}
LOSS = {**SMALL, "spatial_dims": 3, "return_terms": True}
SPLITS = {
    "uneven": (37, None),
    "thin": (6, None),
    "lopsided": (22, [1, 14, 0, 7]),
}


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("padding", PADDINGS)
def test_slices(line, padding, split):
    depth, slices = SPLITS[split]
    x, y = images((2, 2, depth, 6, 7))
    check("ssim3d", x, y, line, [2], slices, padding=padding, reduction="none", **SMALL)
    check("l1_ssim_loss", x, y, line, [2], slices, padding=padding, **LOSS)


@pytest.mark.parametrize("padding", PADDINGS)
def test_depth_and_height_at_once(square, padding):
    """Thick shards take their halos out of a sum, corners and all; thin ones add up a map."""
    x, y = images((1, 2, 25, 27, 6))
    mask = (images((25, 27, 6), seed=2)[0] - 0.3).clamp(min=0)
    check("ssim3d", x, y, square, [2, 3], padding=padding, reduction="none", **SMALL)
    for rows in (None, [25, 2], [0, 27]):
        check("l1_ssim_loss", x, y, square, [2, 3], rows, padding=padding, mask=mask, **LOSS)


@pytest.mark.parametrize("padding", ["valid", "reflect"])
@pytest.mark.parametrize(
    "options",
    [
        {"window": (1, 7, 3)},
        {"window": (7, 1, 5), "sigma": (2.0, 1.0, 0.8)},
        {"window": (1, 1, 1)},
        {"window": ((1.0, 2.0, 4.0), (3.0, 2.0, 2.0, 1.0, 1.0), (1.0,))},
    ],
    ids=["flat", "sigmas", "point", "taps"],
)
def test_a_window_for_each_axis(square, padding, options):
    x, y = images((1, 2, 23, 25, 6))
    options = {**options, "padding": padding, "mask": y > 0.2}
    for rows in (None, [23, 2]):
        check("ssim3d", x, y, square, [2, 3], rows, reduction="none", **options)
        check("l1_ssim_loss", x, y, square, [2, 3], rows, **{**LOSS, **options})


@pytest.mark.parametrize("dims", [[0], [1], [3], [None], [0, 2], [3, 2], [2, None]], ids=str)
def test_other_axes_and_meshes(line, square, dims):
    x, y = images((3, 2, 11, 13, 6))
    mesh = line if len(dims) == 1 else square
    for reduction in ("channel", "none"):
        check("ssim3d", x, y, mesh, dims, reduction=reduction, **SMALL)


@pytest.mark.parametrize(
    ("shape", "dim", "channel_axis"),
    [
        ((19, 6, 7), 0, None),
        ((2, 19, 6, 7), 1, None),
        ((19, 6, 7, 3), 0, -1),
        ((2, 19, 6, 7, 3), 1, -1),
    ],
)
def test_every_form_of_volume(line, shape, dim, channel_axis):
    options = {"channel_axis": channel_axis, "spatial_dims": 3, "mask": images((19, 6, 7))[0]}
    for reduction in ("image", "none"):
        check("ssim", *images(shape), line, [dim], reduction=reduction, **options, **SMALL)


@pytest.mark.parametrize(
    ("shape", "dims"),
    [((19, 6, 7), [None, 0]), ((3, 19, 6, 7), [0, 1]), ((3, 1, 1, 6, 1), [0, None])],
)
def test_masks_broadcast(square, shape, dims):
    mask = images(shape, seed=2)[0] > 0.3
    options = {"mask": mask, "sharded_mask": sharded(mask, square, dims), "padding": "zeros"}
    check("l1_ssim_loss", *images((3, 2, 19, 6, 7)), square, [0, 2], **options, **LOSS)


def test_options(line):
    x, y = images((2, 1, 30, 12, 13), torch.float32)
    check("ssim3d", x.masked_fill(y < 0.2, torch.nan), y, line, [2], mask=y >= 0.2)
    check("ssim3d", x, (255 * y).byte(), line, [2], window=(3, 3, 3), sigma=(1.0, 1.0, 1.0))
    options = {"mask": y, "mask_mode": "multiply", "data_range": torch.tensor([1.0, 3.0])}
    check("l1_ssim_loss", x, y, line, [2], padding="zeros", reduction="none", **options, **LOSS)


X, Y = images((1, 2, 16, 6, 7))


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"spatial_dims": 2}, "ssim3d: spatial_dims must be 3; got 2"),
        ({"window": 3}, "ssim3d: window must be the same on every rank"),
        ({"window": (5, 3, 3)}, "ssim3d: window must be the same on every rank"),
        ({"mask": torch.ones(6, 7)}, r"mask must have the shape \(16, 6, 7\)"),
        (lambda m: sharded(X, m, [4]), "sharded on its batch, channels, depth or height"),
        (lambda m: sharded(X, m, [3]), "placements of x must be the same"),
        (lambda m: sharded(X[0, 0, 0], m, [0]), r"x must be \(D, H, W\), \(C, D, H, W\) or"),
        (lambda m: wrap(X[:, :, :3], m, [2], X.shape), r"its depth, 16; got \[4, 4, 3, 4\]"),
    ],
)
def test_bad_input_on_one_rank_raises_on_all(line, rank, odd, message):
    x, options = sharded(X, line, [2]), SMALL
    if rank == 2:
        x, options = (odd(line), SMALL) if callable(odd) else (x, {**SMALL, **odd})
    with pytest.raises(ValueError, match=message):
        ssim3d(x, x, **options)


def test_one_rank_that_reads_images_as_a_volume(line, rank):
    x = sharded(X[0], line, [2])
    with pytest.raises(ValueError, match="spatial_dims must be the same on every rank"):
        ssim(x, x, spatial_dims=3 if rank == 2 else 2, channel_axis=1 - (rank == 2), **SMALL)


def test_units_are_judged_by_the_whole_volume(line):
    front = (torch.arange(16) < 4).view(16, 1, 1)
    with pytest.raises(ValueError, match="ssim3d: without a data_range"):
        ssim3d(*(sharded(255 * t * front, line, [2]) for t in (X, Y)), **SMALL)
    check("ssim3d", *(torch.where(front, t, 1e-4 * t) for t in (X, Y)), line, [2], **SMALL)
