"""On four ranks, local correlation gives the results of one process, or one error on every rank."""

import pytest
import torch

from halofuse.distributed import lncc, lncc3d, ssim3d
from support.sharded import check, images, sharded

SMALL = {"window": (5, 3, 3)}


@pytest.mark.parametrize(("depth", "slices"), [(37, None), (6, None), (22, [1, 14, 0, 7])])
@pytest.mark.parametrize("padding", ["valid", "zeros", "reflect", "replicate"])
def test_slices(line, padding, depth, slices):
    x, y = images((2, 2, depth, 6, 7))
    options = {"padding": padding, **SMALL}
    check("lncc3d", x, y, line, [2], slices, reduction="none", **options)
    check("lncc3d", x, -y, line, [2], slices, squared=False, **options)  # Its mean is negative.


@pytest.mark.parametrize("dims", [[0], [1], [3], [0, 2], [3, 2], [2, None]], ids=str)
def test_other_axes_and_meshes(line, square, dims):
    x, y = images((3, 2, 11, 13, 6))
    for reduction in ("image", "channel", "none"):
        check("lncc3d", x, y, line if len(dims) == 1 else square, dims, reduction=reduction)


def test_images(line):
    x, y = images((2, 75, 12, 3))
    for reduction in ("mean", "none"):
        check("lncc", x, y, line, [1], channel_axis=-1, reduction=reduction)
    check("lncc", x, y, line, [1], channel_axis=-1, window=(7, 1), sigma=1.2, eps=0.01)
    check("lncc", x, y, line, [1], spatial_dims=3, **SMALL)


def test_stored_integers_and_halves(line):
    x, y = images((1, 1, 30, 8, 9), torch.float32)
    check("lncc3d", x, (4000 * y - 1000).short(), line, [2], **SMALL)
    check("lncc3d", x.half(), (255 * y).byte(), line, [2], gain=1024.0, **SMALL)


@pytest.mark.parametrize("mask_mode", ["hide", "multiply"])
def test_masks(square, mask_mode):
    x, y = images((2, 2, 25, 15, 6))
    mask = (images((2, 1, 25, 15, 6), seed=2)[0] - 0.3).clamp(min=0)
    mask[0] = 0
    x = x.masked_fill(mask == 0, torch.nan) if mask_mode == "hide" else x
    options = {"mask": mask, "sharded_mask": sharded(mask, square, [2, 3]), "mask_mode": mask_mode}
    for reduction in ("mean", "image", "none"):
        check("lncc3d", x, y, square, [2, 3], reduction=reduction, **options, **SMALL)


@pytest.mark.parametrize(
    ("shape", "weight_dims"),
    [
        ((19, 6, 7), None),
        ((19, 6, 7), [None, 0]),
        ((3, 19, 6, 7), [0, 1]),
        ((3, 2, 1, 6, 1), [0, None]),
        ((3, 2, 19, 6, 7), [None, None]),
    ],
)
def test_a_learned_pixel_weight(square, shape, weight_dims):
    """Its mean times the scores' is under -1, where no unweighted result can be."""
    x, y = images((3, 2, 19, 6, 7))
    options = {"pixel_weight": 0.5 - 5 * images(shape, seed=2)[0], "weight_dims": weight_dims}
    check("lncc3d", x, y, square, [0, 2], padding="valid", mask=y > 0.2, **options, **SMALL)
    check("lncc3d", x, y, square, [0, 2], [19, 0], reduction="none", **options, **SMALL)


def test_a_rank_without_images_takes_part_in_a_shared_weights_gradient(line):
    x, y = images((3, 1, 12, 13))
    check("lncc", x, y, line, [0], pixel_weight=y[0, 0])


X, Y = images((1, 2, 16, 6, 7))


def test_the_default_eps_is_judged_by_the_whole_volume(line):
    front = (torch.arange(16) < 4).view(16, 1, 1)
    dim = [1e-3 * t * front for t in (X, Y)]
    with pytest.raises(ValueError, match="lncc3d: eps must be given"):
        lncc3d(*(sharded(t, line, [2]) for t in dim))
    check("lncc3d", *dim, line, [2], eps=1e-12, **SMALL)
    bright = [torch.where(front, 300 * t, 1e-3 * t) for t in (X, Y)]
    check("lncc3d", *bright, line, [2], **SMALL)
    with pytest.raises(ValueError, match="lncc3d: eps must be given"):
        lncc3d(*(sharded(t, line, [2]) for t in bright), mask=~front.expand(16, 6, 7))


@pytest.mark.parametrize(
    ("odd", "error", "message"),
    [
        ({"eps": 1e-5}, ValueError, "lncc3d: eps must be the same on every rank"),
        ({"eps": -1}, ValueError, "lncc3d: eps must"),
        ({"squared": False}, ValueError, "squared must be the same"),
        ({"spatial_dims": 2}, ValueError, "lncc3d: spatial_dims must be 3; got 2"),
        ({"data_range": 1}, TypeError, "unexpected argument 'data_range'"),
        ({"pixel_weight": X[..., :4, :, :]}, ValueError, "pixel_weight must have the shape"),
        ({"pixel_weight": X.clone().requires_grad_()}, ValueError, "requires_grad must be the"),
    ],
)
def test_bad_input_on_one_rank_raises_on_all(line, rank, odd, error, message):
    x = sharded(X, line, [2])
    with pytest.raises(error, match=message):
        lncc3d(x, x, **{"pixel_weight": X, **(odd if rank == 2 else {})})


@pytest.mark.parametrize("other", [lncc, ssim3d])
def test_one_rank_with_another_function(line, rank, other):
    x = sharded(X, line, [2])
    with pytest.raises(ValueError, match="the function must be the same"):
        (other if rank == 2 else lncc3d)(x, x, window=3, spatial_dims=3)
