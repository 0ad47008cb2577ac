"""The drop-ins for local correlation, against each library's formula in float64."""

import pickle

import pytest
import torch
from torch.nn import functional as F

from halofuse.compat.fused_lncc import fused_lncc_loss
from halofuse.compat.monai import LocalNormalizedCrossCorrelationLoss as MonaiLoss
from halofuse.compat.voxelmorph import NCC
from support.compare import BEYOND_RANGE, FLOAT64, IN_RANGE, assert_gradient
from support.images import pair

SHAPES = {1: (2, 6, 4), 2: (2, 2, 13, 17), 3: (2, 2, 7, 12, 10)}
KERNELS = {
    ("rectangular", 1): [1],
    ("rectangular", 3): [1] * 3,
    ("rectangular", 9): [1] * 9,
    ("triangular", 3): [0, 1, 0],
    ("triangular", 5): [1 / 9, 2 / 9, 3 / 9, 2 / 9, 1 / 9],
    ("triangular", 7): [0, 1 / 9, 2 / 9, 3 / 9, 2 / 9, 1 / 9, 0],
    ("triangular", 9): [k / 25 for k in (1, 2, 3, 4, 5, 4, 3, 2, 1)],
    ("gaussian", 3): [0.6065306597126334, 1, 0.6065306597126334],
}


def sums(x, y, windows, pads):
    """Of centred products in each window: xy, xx and yy."""
    weights = torch.ones((), dtype=torch.float64)
    x, y = (F.pad(image, [pad for pad in pads[::-1] for _ in "ab"]) for image in (x, y))
    for axis, taps in enumerate(windows, 2):
        weights = weights[..., None] * weights.new_tensor(taps)
        x, y = (image.unfold(axis, len(taps), 1) for image in (x, y))
    weights = weights.flatten()
    x, y = (image.flatten(-len(windows)) for image in (x, y))
    x, y = (image - (image @ weights)[..., None] / weights.sum() for image in (x, y))
    return (x * y) @ weights, (x * x) @ weights, (y * y) @ weights


def monai(x, y, taps, smooth_nr=0, smooth_dr=1e-5):
    xy, xx, yy = sums(x, y, [taps] * (x.ndim - 2), [len(taps) // 2] * (x.ndim - 2))
    return -(xy**2 + smooth_nr) / (xx.clamp(min=smooth_dr) * yy.clamp(min=smooth_dr))


def voxelmorph(x, y, win):
    xy, xx, yy = sums(x, y, [[1] * size for size in win], [win[0] // 2] * len(win))
    return -(xy**2 / (xx * yy + 1e-5)).mean()


def fused_lncc(x, y, size=7, smooth_dr=1e-5):
    xy, xx, yy = sums(x, y.detach(), [[1] * size] * 3, [size // 2] * 3)
    return 1 - (xy**2 / ((xx + smooth_dr) * (yy + smooth_dr))).mean()


def fading(rank):
    """Down to a contrast at which the formulas' constants outweigh the images."""
    x, y = pair(SHAPES[rank])
    fade = torch.logspace(0, -4, x.shape[-1])
    return x * fade, y * fade


def assert_alike(ours, theirs, images, tolerance=IN_RANGE, put=torch.clone):
    given = [put(image).requires_grad_() for image in images]
    exact = [image.detach().double().requires_grad_() for image in images]
    actual, expected = ours(*given), theirs(*exact)
    limit = tolerance.map if expected.ndim else tolerance.mean
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=limit, atol=limit)
    actual.sum().backward()
    expected.sum().backward()
    for image, wide in zip(given, exact, strict=True):
        assert (image.grad is None) == (wide.grad is None)
        if wide.grad is not None:
            assert_gradient(image.grad, wide.grad, tolerance)


@pytest.mark.parametrize("rank", SHAPES)
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_monais_windows(rank, kernel):
    taps, loss = KERNELS[kernel], MonaiLoss(rank, kernel[1], kernel[0], "none", 1e-7, 1e-3)
    assert loss.kernel.tolist() == pytest.approx(taps)
    assert loss.kernel_vol.item() == pytest.approx(sum(taps) ** rank)
    images = [image.double() for image in fading(rank)]
    assert_alike(loss, lambda x, y: monai(x, y, taps, 1e-7, 1e-3), images, FLOAT64)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_monais_defaults(hardware, reduction):
    loss = MonaiLoss(reduction=reduction).to(hardware.device)

    def formula(x, y):
        return getattr(monai(x, y, [1] * 3), reduction)()

    assert_alike(loss, formula, fading(3), put=hardware.put)


@pytest.mark.parametrize(
    "win", [[9], [4], [9, 9], [3, 7], [6, 3], [9, 9, 9], [5, 3, 3], [2, 2, 2]], ids=str
)
def test_voxelmorph(win):
    ours = NCC() if set(win) == {9} else NCC(win)
    assert_alike(ours.loss, lambda x, y: voxelmorph(x, y, win), fading(len(win)))


@pytest.mark.parametrize("options", [(), (3,), (9, 1e-2), (5, 0)], ids=str)
def test_fused_lncc(options):
    assert_alike(
        lambda x, y: fused_lncc_loss(x, y, *options),
        lambda x, y: fused_lncc(x, y, *options),
        fading(3),
    )


LOSSES = {
    "monai": (MonaiLoss(kernel_size=5), lambda x, y: monai(x, y, [1] * 5).mean()),
    "voxelmorph": (NCC([5] * 3).loss, lambda x, y: voxelmorph(x, y, [5] * 3)),
    "fused_lncc": (lambda x, y: fused_lncc_loss(x, y, 5), lambda x, y: fused_lncc(x, y, 5)),
}


@pytest.mark.parametrize("library", LOSSES)
class TestEachLoss:
    def test_flat_air_beside_tissue(self, hardware, library):
        images = [40 + 100 * image for image in pair((1, 1, 12, 12, 24))]
        images[0][..., :10], images[1][..., :13] = -1000.3, -999.9
        assert_alike(*LOSSES[library], images, BEYOND_RANGE, hardware.put)

    @pytest.mark.parametrize("dtype", [torch.int16, torch.uint8, torch.bfloat16], ids=str)
    def test_a_target_is_read_as_it_is_stored(self, library, dtype):
        (ours, theirs), (x, y) = LOSSES[library], pair(SHAPES[3])
        y = (200 * y).to(dtype)
        assert ours(x, y).item() == pytest.approx(theirs(x.double(), y.double()).item(), abs=1e-6)

    def test_a_nan_shows(self, library):
        x, y = pair(SHAPES[3])
        x[0, 0, 3, 3, 3] = torch.nan
        assert LOSSES[library][0](x, y).isnan()

    def test_it_compiles_whole(self, library):
        ours, theirs = LOSSES[library]
        assert_alike(torch.compile(ours, fullgraph=True, backend="aot_eager"), theirs, fading(3))


@pytest.mark.parametrize(
    "loss", [MonaiLoss(smooth_dr=0), lambda x, y: fused_lncc_loss(x, y, 3, 0) - 1]
)
def test_without_smoothing_a_flat_window_scores_0(hardware, loss):
    x = hardware.put(torch.zeros(SHAPES[3])).requires_grad_()
    value = loss(x, x.detach())
    assert value == 0
    assert not torch.autograd.grad(value, x)[0].any()


def test_monais_attributes_count_and_are_not_stored():
    loss, (x, y) = pickle.loads(pickle.dumps(MonaiLoss(2))), fading(2)
    assert not loss.state_dict()
    loss.kernel, loss.smooth_dr, loss.reduction = torch.tensor([1.0, 2, 4]), 0.1, "none"
    assert_alike(loss, lambda x, y: monai(x, y, [1, 2, 4], smooth_dr=0.1), (x, y))


VOLUME = torch.ones(SHAPES[3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MonaiLoss(4), "spatial_dims must be 1, 2 or 3"),
        (lambda: MonaiLoss(kernel_size=4), "kernel_size must be odd"),
        (lambda: MonaiLoss(kernel_size=65), "kernel_size must be at most 63"),
        (lambda: MonaiLoss(kernel_type=None), "kernel_type must be one of"),
        (lambda: MonaiLoss(reduction="image"), "reduction must be one of"),
        (lambda: MonaiLoss(2)(VOLUME, VOLUME), "pred and target must .* 2 spatial axes"),
        (lambda: MonaiLoss()(VOLUME, VOLUME[:1]), "pred and target must have one shape"),
        (lambda: MonaiLoss(smooth_nr=-1)(VOLUME, VOLUME), "smooth_nr must be finite and not"),
        (lambda: NCC([9, 9]).loss(VOLUME, VOLUME), "win must have a size for each of the 3"),
        (lambda: NCC().loss(VOLUME[None], VOLUME[None]), "1 to 3 spatial axes"),
        (lambda: fused_lncc_loss(VOLUME, VOLUME, 4), "kernel_size must be odd"),
        (lambda: fused_lncc_loss(VOLUME[0], VOLUME[0]), "3 spatial axes"),
    ],
)
def test_errors_name_the_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()
