"""On four ranks, what is wrong on one raises on all, and leaves them in step."""

import datetime

import pytest
import torch
import torch.distributed as dist

import halofuse
from halofuse.distributed import _agreement, l1_ssim_loss, ssim
from halofuse.distributed._dtensor import DTensor, Shard
from support.sharded import check, images, local_part, sharded, wrap

X, Y = images((2, 3, 48, 20))
ODD_RANK = 2


@pytest.fixture(autouse=True)
def _a_good_call_follows(line):
    yield
    check("ssim", X, Y, line, [2])


def pair(mesh, dims=(2,), x=X, y=Y):
    return sharded(x, mesh, dims), sharded(y, mesh, dims)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"padding": "zeros"}, ValueError, "padding must be the same on every rank"),
        ({"window": 7}, ValueError, "window must be the same .* on rank 0 and 7.0 on rank 2"),
        ({"sigma": 1.4}, ValueError, "sigma must be the same"),
        ({"reduction": "image"}, ValueError, "reduction must be the same"),
        ({"data_range": torch.tensor(1.0)}, ValueError, "data_range must be the same"),
        ({"mask": torch.ones(48, 20)}, ValueError, "mask must be the same"),
        ({"ssim_weight": 1.0}, ValueError, "ssim_weight must be the same"),
        ({"return_terms": True}, ValueError, "return_terms must be the same"),
        ({"mask_mode": "multiply"}, ValueError, "mask_mode must be the same"),
        ({"pixel_weight": X}, ValueError, "pixel_weight must be the same"),
        ({"adjusted": X}, ValueError, "sharded images cannot take adjusted"),
        ({"adjust_luminance": True}, ValueError, "sharded images cannot take adjust_luminance"),
        ({"return_map": True}, ValueError, "sharded images cannot take return_map"),
        ({"alpha": X, "background": 1}, ValueError, "sharded images cannot take alpha; composite"),
        ({"color_offset": [0.1]}, ValueError, "sharded images cannot take color_offset"),
        ({"multiscale": True}, ValueError, "sharded images cannot take multiscale"),
        ({"mask_mode": "select"}, ValueError, "sharded images cannot take mask_mode='select'"),
        ({"clamp": True}, ValueError, "clamp must be the same"),
        ({"pixel_loss": "l2"}, ValueError, "pixel_loss must be the same"),
        ({"spatial_dims": 4}, ValueError, "spatial_dims must be 2 or 3; got 4"),
        ({"data_range": torch.ones(3)}, ValueError, r"or \(2,\) with a range for each image"),
        ({"window": 4}, ValueError, "window must have an odd size"),
        ({"window": 63}, ValueError, "63"),
        ({"padding": None}, TypeError, "padding must be one of"),
        ({"weights": [1.0]}, TypeError, "unexpected argument 'weights'"),
        ({"é\n" * 900: 1}, TypeError, "unexpected argument"),
        ({"ssim_weight": 2}, ValueError, "ssim_weight must be from 0 to 1"),
        ({"mask": torch.ones(12, 20)}, ValueError, "be a DTensor if it is sharded"),
        ({"mask": torch.ones(48, 20, dtype=torch.uint8)}, TypeError, "mask must be bool"),
        ({"mask": torch.ones(48, 20).numpy()}, TypeError, "mask must be a tensor"),
        ({"reduction": "none"}, ValueError, "needs a padding that keeps"),
    ],
    ids=lambda value: next(iter(value))[:12] if isinstance(value, dict) else "",
)
def test_one_rank_with_other_options(line, rank, options, error, message):
    with pytest.raises(error, match=message):
        l1_ssim_loss(*pair(line), **(options if rank == ODD_RANK else {}))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda m: pair(m, x=X[..., :19], y=Y[..., :19]), ValueError, "shape of x must be the"),
        (lambda m: pair(m, x=X[0], y=Y[0], dims=[1]), ValueError, "shape of x must be the same"),
        (lambda m: pair(m, y=Y.float()), ValueError, "dtypes of x and y must be the same"),
        (lambda m: pair(m, dims=[0]), ValueError, "placements of x must be the same"),
        (lambda m: pair(m, y=Y[:1]), ValueError, "y must have the shape of x"),
        (lambda m: pair(m, y=Y.long()), TypeError, "int64"),
        (lambda m: pair(m, x=X[None], y=Y[None]), ValueError, r"x must be \(H, W\)"),
        (lambda m: (sharded(X, m, [2]), Y), TypeError, "y must be a DTensor"),
        (lambda m: (None, sharded(Y, m, [2])), TypeError, "x must be a DTensor"),
        (lambda m: (X, Y), TypeError, "x must be a DTensor"),
        (lambda m: [wrap(X[:, :, :11], m, [2], X.shape)] * 2, ValueError, r"\[12, 12, 11, 12\]"),
        (lambda m: [wrap(X[:, :, :12, :9], m, [2], X.shape)] * 2, ValueError, "its width, 20"),
    ],
)
def test_one_rank_with_other_images(line, rank, arguments, error, message):
    with pytest.raises(error, match=message):
        ssim(*(arguments(line) if rank == ODD_RANK else pair(line)))


def test_a_refused_option_may_be_idle(line):
    loss = l1_ssim_loss(*pair(line), adjusted=None, return_map=False)
    torch.testing.assert_close(loss.to_local(), halofuse.l1_ssim_loss(X, Y))


def test_units_are_judged_by_the_whole_image(line):
    top = (torch.arange(48) < 12).view(48, 1)
    for x, y in (
        (255 * X * top, 255 * Y * top),
        (torch.where(top, X - 1, X), torch.where(top, Y, Y - 1)),
    ):
        with pytest.raises(ValueError, match="ssim: without a data_range"):
            ssim(*pair(line, x=x, y=y))
    with pytest.raises(ValueError, match="must not exceed a data_range of 1"):
        ssim(*pair(line, x=(255 * X * top).byte(), y=(255 * Y * top).byte()), data_range=1)
    with pytest.raises(ValueError, match="units are unknown"):
        ssim(*pair(line, [0], y=(255 * Y).byte()), data_range=torch.tensor([1.0, 2.0]))
    check("ssim", torch.where(top, X, 1e-4 * X), torch.where(top, Y, 1e-4 * Y), line, [2])
    check("ssim", torch.where(top, 999, X), Y, line, [2], mask=~top.expand(48, 20))
    x = 1e-4 * images((1, 1, 48, 64))[0]
    x[..., 1, 1] = 1  # The grid misses it.
    check("ssim", x, 0.9 * x, line, [2])


def test_arguments_that_can_be_misread(line):
    x, y = images((2, 48, 20, 3))
    with pytest.raises(ValueError, match="channel_axis must be given"):
        ssim(*pair(line, x=x, y=y), padding="zeros")
    check("ssim", x, y, line, [2], padding="zeros", channel_axis=1, window=(5, 5), sigma=[1.0, 1.0])
    with pytest.raises(ValueError, match="data_range must not require a gradient"):
        ssim(*pair(line), data_range=torch.ones((), requires_grad=True))
    with pytest.raises(ValueError, match="mask must not require a gradient"):
        ssim(*pair(line), mask=X.clone().requires_grad_(), mask_mode="multiply")


def test_uneven_shards_without_their_whole_shape(line):
    """Each rank then takes the whole to be four times its own shard."""
    x = DTensor.from_local(local_part(X[:, :, :47], line, [2]), line, [Shard(2)], run_check=False)
    with pytest.raises(ValueError, match=r"\(2, 3, 48, 20\) on rank 0 and \(2, 3, 44, 20\)"):
        ssim(x, x)


def test_long_windows_that_differ_in_their_last_tap(line, rank):
    with pytest.raises(ValueError, match="window must be the same"):
        ssim(*pair(line), window=[1 / 3] * 62 + [rank], padding="zeros")


def test_another_function_or_mesh(line, square, rank):
    with pytest.raises(ValueError, match="the function must be the same"):
        (l1_ssim_loss if rank == ODD_RANK else ssim)(*pair(line))
    with pytest.raises(ValueError, match="the mesh must be the same"):
        ssim(*(pair(square, [0, 2]) if rank == ODD_RANK else pair(line)))


def test_a_map_whose_backward_pass_one_rank_would_miss(line, rank):
    x, y = pair(line)
    with pytest.raises(ValueError, match="requires_grad must be the same"):
        ssim(x.requires_grad_(rank != ODD_RANK), y, reduction="none")


def test_an_error_stays_within_a_mesh_of_some_ranks(square, rank):
    x, y = pair(square["inner"])
    if rank < 2:
        torch.testing.assert_close(ssim(x, y).to_local(), halofuse.ssim(X, Y))
    else:
        with pytest.raises(ValueError, match="k1"):
            ssim(x, y, k1=-1 if rank == ODD_RANK else 0.01)


def test_placements_that_are_refused(line, square):
    with pytest.raises(ValueError, match="sharded on its batch, channels or height"):
        ssim(*pair(line, [3]))
    with pytest.raises(ValueError, match="each by one dimension of the mesh"):
        ssim(*pair(square, [2, 2]))
    x, y = pair(line)
    with pytest.raises(ValueError, match="sharded on its batch, channels or height"):
        ssim(x.sum(2), y.sum(2))  # Partial sums.
    with pytest.raises(ValueError, match="y must have the placements of x"):
        ssim(x, sharded(Y, line, [0]))
    for mask in (sharded(X, line, [0]), sharded(X, line, [2], [11, 13, 12, 12])):
        with pytest.raises(ValueError, match="mask must be replicated, or sharded as x is"):
            ssim(x, y, mask=mask)


def test_second_derivatives_are_refused(line):
    x, y = pair(line)
    value = ssim(x.requires_grad_(), y)
    with pytest.raises(RuntimeError, match="create_graph must be False"):
        torch.autograd.grad(value, x, create_graph=True)


def test_a_rank_without_a_mesh_does_not_wait_for_ever(line, square, rank, monkeypatch):
    monkeypatch.setattr(_agreement, "_PATIENCE", datetime.timedelta(seconds=0.2))
    if rank == ODD_RANK:
        with pytest.raises(TypeError, match="x must be a DTensor"):
            ssim(X, Y)
    for dim in range(2):  # Its report is still waiting, when the others come for it.
        dist.barrier(square.get_group(dim))
    if rank != ODD_RANK:
        with pytest.raises(TypeError, match="rank 2 could not start"):
            ssim(*pair(line))
