"""Local correlation against the float64 reference, and what follows from its formula."""

import itertools

import pytest
import torch
from torch.testing import assert_close

import halofuse
from halofuse._api.lncc import correlation
from support import reference
from support.compare import FLOAT64, IN_RANGE, assert_gradient
from support.images import LAYOUTS, as_dtype, fortran, noise, pair
from support.operators import upstream_like, weights_of

X, Y = pair((2, 2, 13, 17))
VOLUMES = pair((2, 1, 7, 10, 11))
MASK = weights_of((2, 1, 13, 17))
PADDINGS = ["valid", "zeros", "reflect", "replicate"]
REDUCTIONS = ["mean", "image", "channel", "none"]


def assert_scores(backend, x, y, wrt=("x", "y"), tolerance=IN_RANGE, **options):
    """The result, and the gradients of the tensors that `wrt` names."""
    given = {"x": x, "y": y, **options}
    tensors = {name: value for name, value in given.items() if torch.is_tensor(value)}
    ours = {name: backend.put(t).requires_grad_(name in wrt) for name, t in tensors.items()}
    wide = {name: t.double().detach().requires_grad_(name in wrt) for name, t in tensors.items()}
    actual = correlation("lncc", **given | ours, spatial_dims=x.ndim - 2)
    expected = reference.lncc(**given | wide)
    assert actual.dtype is (torch.float64 if torch.float64 in (x.dtype, y.dtype) else torch.float32)
    limit = tolerance.map if options.get("reduction") == "none" else tolerance.mean
    assert_close(actual.detach().cpu().double(), expected.detach(), rtol=0, atol=limit)
    if wrt:
        actual.backward(upstream_like(actual))
        expected.backward(upstream_like(expected))
    for name in wrt:
        assert_gradient(ours[name].grad, wide[name].grad, tolerance)


def test_known_values(hardware):
    x, y = map(hardware.put, pair((1, 3, 32, 32)))
    assert halofuse.lncc(x, y).item() == pytest.approx(0.9511669, abs=1e-6)
    assert halofuse.lncc(x, y, squared=False).item() == pytest.approx(0.9752540, abs=1e-6)
    assert halofuse.lncc(x, 0 * x).item() == 0


def test_images_on_every_back_end(backend):
    assert_scores(backend, X, Y, window=5)


def test_weighted_volumes_on_every_back_end(backend):
    weights = {"mask": weights_of((7, 10, 11)), "pixel_weight": noise((2, 1, 7, 10, 11), 3)}
    assert_scores(backend, *VOLUMES, ("y", "pixel_weight"), window=3, squared=False, **weights)


@pytest.mark.parametrize(("padding", "reduction"), list(itertools.product(PADDINGS, REDUCTIONS)))
def test_paddings_and_reductions(hardware, padding, reduction):
    options = {"padding": padding, "reduction": reduction}
    assert_scores(hardware, X, Y, **options)
    assert_scores(hardware, *VOLUMES, window=(3, 7, 5), squared=False, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"window": 63},
        {"window": 11, "sigma": 2.0},
        {"window": (1, 7), "sigma": (1.0, 3.0)},
        {"window": [1.0, 3.0, 2.0]},
        {"window": ([1.0, 3.0, 2.0], [1.0, 0.0, 2.0, 5.0, 1.0])},
        {"eps": 0.05},
        {"eps": 0.0, "least_variance": 0.06, "numerator_eps": 1e-3},
        {"eps": 1e-18, "denominator_eps": 1e-3},
    ],
    ids=str,
)
def test_windows_and_constants(hardware, options):
    assert_scores(hardware, X, Y, **options)


@pytest.mark.parametrize("wrt", [(), ("x",), ("y",)], ids=str)
@pytest.mark.parametrize("mode", ["hide", "multiply", "render", "select"])
def test_masks(hardware, mode, wrt):
    assert_scores(hardware, X, Y, wrt, mask=MASK, mask_mode=mode)


@pytest.mark.parametrize("mode", ["multiply", "render"])
def test_a_mask_that_multiplies_is_learned(hardware, mode):
    """Its products are all under 1/255, but the caller's images are the ones judged."""
    bytes_y = as_dtype(Y, torch.uint8)
    assert_scores(hardware, X, bytes_y, ("x", "mask"), mask=0.1 + MASK / 2, mask_mode=mode)
    assert_scores(hardware, X, Y, ("mask",), mask=(0.1 + MASK) / 300, mask_mode=mode)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("shape", [(13, 17), (2, 1, 13, 17), (2, 2, 13, 17)], ids=str)
def test_weights(hardware, shape, reduction):
    options = {"pixel_weight": 2 * noise(shape, 3) - 0.5, "mask": MASK, "reduction": reduction}
    assert_scores(hardware, X, Y, ("x", "pixel_weight"), padding="valid", window=5, **options)


def test_hidden_pixels_change_nothing(hardware):
    visible = hardware.put(MASK > 0).expand(X.shape)
    x, y = hardware.put(X), hardware.put(Y)
    spoilt = torch.where(visible, x, torch.nan).requires_grad_()
    scores = halofuse.lncc(spoilt, y, mask=visible, reduction="none")
    scores.sum().backward()
    assert torch.equal(scores, halofuse.lncc(x, y, mask=visible, reduction="none"))
    assert not scores[~visible].any()
    assert not spoilt.grad[~visible].any()
    assert spoilt.grad.isfinite().all()
    assert halofuse.lncc(x, y, mask=torch.zeros_like(visible)).item() == 0
    assert halofuse.lncc(spoilt, y).isnan()


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.uint8, torch.uint16, torch.int16], ids=str
)
def test_any_dtype_is_read_as_it_is_stored(hardware, dtype):
    """With this eps, an integer image that was scaled to [0, 1] would score otherwise."""
    wrt = ("x", "y") if dtype.is_floating_point else ("y",)
    assert_scores(hardware, as_dtype(X, dtype), Y, wrt, eps=0.01)


def test_float64(hardware):
    assert_scores(hardware, X.double(), Y.double(), tolerance=FLOAT64)


@pytest.mark.parametrize("contrast", [1.0, 3000.0])
def test_a_float16_gradient_meets_the_loss_scale_before_it_is_rounded(hardware, contrast):
    x, y = ((contrast * image).half() for image in pair((1, 1, 40, 50)))
    ours, wide = hardware.put(x).requires_grad_(), x.double().requires_grad_()
    with torch.autocast(hardware.device, torch.float16):
        score = halofuse.lncc(ours, hardware.put(y))
    assert score.dtype is torch.float32
    (2.0**20 * score).backward()
    (2.0**20 * reference.lncc(wide, y)).backward()
    assert_gradient(ours.grad, wide.grad)


def test_layouts_and_axes(hardware):
    assert_scores(hardware, LAYOUTS["interleaved"](X), LAYOUTS["sliced"](Y))
    assert_scores(hardware, *map(fortran, VOLUMES), window=(3, 5, 7), reduction="none")
    x, y = hardware.put(X), hardware.put(Y)
    scores = halofuse.lncc(x, y, reduction="none")
    last = halofuse.lncc(x.movedim(1, -1), y.movedim(1, -1), reduction="none", channel_axis=-1)
    assert_close(last.movedim(-1, 1), scores)
    assert_close(halofuse.lncc(x[0, 1], y[0, 1], reduction="none"), scores[0, 1])
    assert_close(halofuse.lncc3d(x, y, window=(1, 9, 9), reduction="none"), scores)
    assert halofuse.lncc(x[:0], y[:0], reduction="image").shape == (0,)


@pytest.mark.parametrize("squared", [True, False])
@pytest.mark.parametrize("level", [0.0, 0.7, -1000.0, 9999.0])
def test_a_flat_image_scores_zero_with_a_finite_gradient(hardware, level, squared):
    for other in (Y, torch.full_like(Y, 3.0)):
        x, y = (hardware.put(t).requires_grad_() for t in (torch.full_like(X, level), other))
        scores = halofuse.lncc(x, y, padding="replicate", squared=squared, reduction="none")
        assert not scores.any()
        assert all(g.isfinite().all() for g in torch.autograd.grad(scores.sum(), (x, y)))


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("factor", [7.0, -7.0])
def test_scores_reach_their_bounds_and_never_pass_them(hardware, factor, reduction):
    x = hardware.put(1000 * X)
    signed = halofuse.lncc(x, factor * x, squared=False, reduction=reduction) * factor / 7
    for scores in (signed, halofuse.lncc(x, factor * x, reduction=reduction)):
        assert 1 - 1e-5 < scores.min() <= scores.max() <= 1


def test_brightness_and_contrast_do_not_matter(hardware):
    """Whole numbers, so that the changed images are exact."""
    x, y = (hardware.put((255 * image).round()) for image in (X, Y))
    options = {"padding": "reflect", "reduction": "none"}
    changed = halofuse.lncc(x + 9000, -30 * y, **options)
    assert_close(changed, halofuse.lncc(x, y, **options), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("level", "scale", "mismatch"), [(0, 1, 0), (0, 1000, 0), (0, 1000, 0.01), (9000, 1, 0.3)]
)
def test_near_a_perfect_match_the_gradient_is_that_of_a_neighbouring_image(
    hardware, level, scale, mismatch
):
    """Its error is less than what a unit in the last place of x changes."""
    y = level + scale * noise((1, 1, 7, 24, 24), 0)
    x = y + mismatch * noise(y.shape, 1)

    def gradient(lncc, image, target):
        return torch.autograd.grad(lncc(image.requires_grad_(), target), image)[0].cpu().double()

    actual = gradient(halofuse.lncc3d, hardware.put(x), hardware.put(y))
    neighbour = x.nextafter(x + noise(x.shape, 2) - 0.5)
    exact, moved = (gradient(reference.lncc, image.double(), y) for image in (x, neighbour))
    assert (actual - exact).norm() < (moved - exact).norm()
