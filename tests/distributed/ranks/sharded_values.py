"""On four ranks, sharded results equal those of one process."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import halofuse
from halofuse._base import core
from halofuse.distributed import _halo
from support.sharded import check, images, local_part, sharded, wrap

PADDINGS = ["valid", "zeros", "reflect", "replicate"]
FUNCTIONS = ["ssim", "l1_ssim_loss"]
# The default window's halo is 10 rows.
SPLITS = {
    "even": (96, None),
    "uneven": (93, None),
    "thin": (14, None),
    "lopsided": (70, [1, 45, 2, 22]),
    "empty-between": (40, [17, 0, 0, 23]),
    "empty-at-the-edges": (30, [0, 3, 27, 0]),
    "all-on-one": (11, [0, 0, 11, 0]),
}


def reductions(name, padding):
    has_map = name == "ssim" or padding != "valid"
    return ["mean", "image", "channel", *["none"] * has_map]


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_rows(line, name, padding, split):
    height, rows = SPLITS[split]
    x, y = images((2, 3, height, 13))
    for reduction in ("mean", reductions(name, padding)[-1]):
        check(name, x, y, line, [2], rows, padding=padding, reduction=reduction)


@pytest.mark.parametrize("height", [1, 2, 3, 5, 9])
def test_fewer_rows_than_ranks_or_nearly(line, height):
    x, y = images((1, 2, height, 7))
    for padding in PADDINGS if height > 2 else ["zeros", "replicate"]:
        for reduction in ("image", "none"):
            check("ssim", x, y, line, [2], padding=padding, window=3, reduction=reduction)


@pytest.mark.parametrize("padding", ["valid", "reflect"])
@pytest.mark.parametrize("dims", [[0], [1], [None], [0, 2], [2, 0], [None, 2], [1, None]], ids=str)
def test_other_axes_and_meshes(line, square, dims, padding):
    """Three images leave the last of four ranks with none."""
    x, y = images((3, 2, 27, 12))
    mesh = line if len(dims) == 1 else square
    for name in FUNCTIONS:
        for reduction in reductions(name, padding):
            check(name, x, y, mesh, dims, padding=padding, reduction=reduction)


@pytest.mark.parametrize("padding", ["valid", "zeros"])
@pytest.mark.parametrize("mask_mode", ["hide", "render"])
def test_a_clamp_and_another_pixel_loss(line, padding, mask_mode):
    x, y = images((2, 3, 45, 13))
    options = {"padding": padding, "mask": y[0, 0], "mask_mode": mask_mode, "clamp": (0.2, 0.9)}
    check("ssim", x, y, line, [2], **options)
    check("l1_ssim_loss", x, y, line, [2], pixel_loss="charbonnier", pixel_eps=0.1, **options)


def test_a_mesh_of_some_ranks_has_its_own_images(square):
    x, y = images((1, 1, 25 + square.get_coordinate()[0], 12))
    check("ssim", x, y, square["inner"], [2])


@pytest.mark.parametrize(
    ("shape", "dim", "channel_axis"),
    [((45, 12), 0, None), ((3, 45, 12), 1, None), ((45, 12, 3), 0, -1), ((2, 45, 12, 3), 1, -1)],
)
def test_every_form_of_image(line, shape, dim, channel_axis):
    for reduction in reductions("ssim", "valid"):
        check("ssim", *images(shape), line, [dim], channel_axis=channel_axis, reduction=reduction)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("split", ["uneven", "lopsided", "empty-between"])
def test_masks_hide_nan(line, padding, split):
    height, rows = SPLITS[split]
    x, y = images((2, 2, height, 12))
    mask = (images((2, 1, height, 12), seed=2)[0] - 0.3).clamp(min=0)
    mask[0, :, :20] = 0
    x = x.masked_fill(mask == 0, torch.nan)
    options = {"mask": mask, "padding": padding, "sharded_mask": sharded(mask, line, [2], rows)}
    check("l1_ssim_loss", x, y, line, [2], rows, return_terms=True, **options)
    for reduction in ("image", "none"):
        check("ssim", x, y, line, [2], rows, reduction=reduction, **options)


@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        ((41, 12), None),
        ((41, 12), [None, 0]),
        ((3, 41, 12), None),
        ((3, 41, 12), [0, 1]),
        ((3, 1, 1, 12), [0, None]),
        ((1, 2, 41, 1), [None, 2]),
        ((3, 2, 41, 12), [None, None]),
    ],
)
def test_masks_broadcast(square, shape, dims):
    mask = images(shape, seed=2)[0] > 0.3
    shards = mask if dims is None else sharded(mask, square, dims)
    x, y = images((3, 2, 41, 12))
    check("l1_ssim_loss", x, y, square, [0, 2], mask=mask, sharded_mask=shards, reduction="image")


@pytest.mark.parametrize("padding", ["valid", "zeros"])
def test_a_multiplying_mask_and_a_range_for_each_image(square, padding):
    x, y = images((3, 2, 41, 12))
    mask = (images((3, 1, 41, 12), seed=2)[0] - 0.3).clamp(min=0)
    options = {"mask": mask, "mask_mode": "multiply", "data_range": torch.tensor([1.0, 0.5, 3.0])}
    check("l1_ssim_loss", x, y, square, [0, 2], [38, 3], padding=padding, **options)
    check("ssim", x, y, square, [0, 2], padding=padding, reduction="none", **options)


@pytest.mark.parametrize("padding", ["valid", "zeros"])
def test_a_learned_pixel_weight(line, padding):
    x, y = images((2, 2, 70, 12))
    options = {"pixel_weight": images((2, 1, 70, 12), seed=2)[0] - 0.8, "padding": padding}
    check("l1_ssim_loss", x, y, line, [2], return_terms=True, mask=y > 0.2, **options)
    check("l1_ssim_loss", x, y, line, [2], [1, 47, 0, 22], weight_dims=[2], **options)


class WithoutFloat64(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        outputs = func(*args, **(kwargs or {}))
        assert torch.float64 not in [getattr(t, "dtype", None) for t in tree_leaves(outputs)], func
        return outputs


@pytest.mark.parametrize("split", ["uneven", "empty-between"])
def test_on_a_device_without_float64(line, monkeypatch, split):
    monkeypatch.setattr(_halo, "backend_of", lambda _: core.Device.metal)
    height, rows = SPLITS[split]
    x, y = images((2, 3, height, 13), torch.float32)
    for mask in (None, y > 0.2):
        check("l1_ssim_loss", x, y, line, [2], rows, mask=mask, return_terms=True)
        shards = [sharded(image, line, [2], rows).requires_grad_() for image in (x, y)]
        with WithoutFloat64():
            halofuse.distributed.l1_ssim_loss(*shards, mask=mask).backward()


def test_nothing_to_average(line):
    x, y = images((1, 1, 40, 12))
    check("l1_ssim_loss", x, y, line, [2], mask=torch.zeros(40, 12), return_terms=True)
    check("ssim", x[:0], y[:0], line, [2])


@pytest.mark.parametrize(
    "options",
    [
        {"window": 63, "sigma": 9.0, "padding": "reflect"},
        {"window": 7, "sigma": None, "k1": 0.05, "k2": 0.1, "data_range": 2},
        {"window": [0.5, 0.1, 0.2, 0.1, 0.1], "padding": "same"},
        {"data_range": torch.tensor(3.0), "padding": "zeros", "reduction": "none"},
        {"window": (3, 9), "sigma": (0.8, 2.0)},
        {"ssim_weight": 0, "padding": "zeros"},
        {"ssim_weight": 1.0},
    ],
    ids="-".join,
)
def test_options(line, options):
    for return_terms in (False, True):
        check(
            "l1_ssim_loss", *images((1, 2, 50, 33)), line, [2], return_terms=return_terms, **options
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("split", ["uneven", "thin"])
def test_dtypes(line, dtype, split):
    x, y = images((1, 3, SPLITS[split][0], 40), dtype)
    for target in (y, (y * 255).to(torch.uint8), (y.float() * 65535).to(torch.uint16)):
        for padding in ("valid", "zeros"):
            check("l1_ssim_loss", x, target, line, [2], padding=padding, gain=1024.0)


def test_equal_images_give_exactly_one(line):
    x = sharded(images((1, 3, 93, 20), torch.float32)[0], line, [2]).requires_grad_()
    value = halofuse.distributed.ssim(x, x.detach(), padding="zeros")
    value.backward()
    assert value.item() == 1
    assert not x.grad.to_local().any()


def test_a_nan_reaches_every_rank_but_no_other_image(line):
    x, y = images((2, 1, 96, 12))
    x[1, 0, 23, 5] = torch.nan
    shards = [sharded(t, line, [2]) for t in (x, y)]
    values = halofuse.distributed.ssim(*shards, reduction="image").to_local()
    assert values.isnan().tolist() == [False, True]


def test_a_local_tensor_is_fitted_as_one_process_would(line):
    whole, target = images((3, 50, 16))
    local = local_part(whole, line, [1]).clone().requires_grad_()
    optimiser = torch.optim.Adam([local, whole.requires_grad_()], lr=0.01)
    for _ in range(5):
        optimiser.zero_grad()
        render = wrap(local.sigmoid(), line, [1], whole.shape)
        halofuse.distributed.l1_ssim_loss(render, sharded(target, line, [1])).backward()
        halofuse.l1_ssim_loss(whole.sigmoid(), target).backward()
        optimiser.step()
    torch.testing.assert_close(local, local_part(whole, line, [1]), rtol=0, atol=1e-10)


def test_a_compiled_step_breaks_its_graph_around_the_call(line):
    def step(x, y):
        return 2 * halofuse.distributed.l1_ssim_loss(x * x, y)

    x, y = images((3, 48, 16))
    shards = [sharded(t, line, [1]) for t in (x, y)]
    torch.compile(step, backend="eager")(shards[0].requires_grad_(), shards[1]).backward()
    (2 * halofuse.l1_ssim_loss(x.requires_grad_() * x, y)).backward()
    torch.testing.assert_close(shards[0].grad.to_local(), local_part(x.grad, line, [1]))


class Traffic(TorchDispatchMode):
    """Counts the bytes of every tensor in every operation of torch.distributed."""

    def __init__(self):
        super().__init__()
        self.bytes = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if "c10d" in function.namespace:
            self.bytes += sum(t.nbytes for t in tree_leaves(args) if isinstance(t, torch.Tensor))
        return function(*args, **(kwargs or {}))


def traffic(mesh, height, width, **options):
    """The bytes that this rank sends and receives, forward and backward."""
    x, y = (sharded(t, mesh, [2]) for t in images((1, 3, height, width), torch.float32))
    with Traffic() as forward:
        result = halofuse.distributed.ssim(x.requires_grad_(), y, **options)
    with Traffic() as backward:
        result.to_local().sum().backward()
    return forward.bytes, backward.bytes


def test_a_window_of_one_row_needs_no_halo(line):
    assert traffic(line, 83, 20, window=(1, 11)) == traffic(line, 83, 120, window=(1, 11))


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("padding", ["valid", "zeros"])
def test_traffic_grows_with_the_width_alone(line, rank, padding, reduction):
    options = {"padding": padding, "reduction": reduction}
    traffic(line, 83, 20, **options)  # A group's first exchange costs four bytes more.
    narrow, tall, wide, wider = (
        traffic(line, *sides, **options) for sides in ((83, 20), (803, 20), (83, 120), (83, 220))
    )
    assert tall == narrow
    assert sum(wider) - sum(wide) == sum(wide) - sum(narrow) > 0
    if reduction == "mean":
        neighbours = 1 if rank in (0, 3) else 2
        # 10 rows of two RGB float32 images, in both directions; and nothing for the gradient.
        assert wide[0] - narrow[0] == neighbours * 10 * 100 * 2 * 3 * 4 * 2
        assert wide[1] == 0
