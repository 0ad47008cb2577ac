"""An argument that requires a gradient gets the right one, or is refused."""

from functools import partial

import pytest
import torch
from torch import func
from torch.testing import assert_close

import halofuse
from halofuse import nn
from support import reference
from support.active_row import normal
from support.compare import assert_gradient
from support.images import noise, pair, photograph

X, Y = pair((2, 3, 22, 23))
MASK = (1.5 * noise((2, 1, 22, 23), 3) - 0.3).clamp(0, 1)
RANGES = torch.tensor([1.0, 0.7])


def psnr_reference(x, y):
    return -10 * (x - y).square().mean((1, 2, 3)).log10().mean()


def assert_gradients(backend, ours, theirs, *tensors):
    """Of every floating-point tensor, against float64."""
    leaves = [backend.put(t).requires_grad_(t.is_floating_point()) for t in tensors]
    wide = [t.double().requires_grad_(t.is_floating_point()) for t in tensors]
    actual, expected = ours(*leaves), theirs(*wide)
    assert_close(actual.detach().cpu().double(), expected.detach(), rtol=1e-6, atol=1e-6)
    actual.sum().backward()
    expected.sum().backward()
    for leaf, exact in zip(leaves, wide, strict=True):
        if leaf.requires_grad:
            assert_gradient(leaf.grad, exact.grad)


def own_span(x, y):
    return halofuse.ssim(x, y, data_range=x.max() - x.min())


def test_a_range_that_is_measured_from_the_image(backend, staged):
    def composed(x, y):
        span = x.max() - x.min()
        return reference.ssim(x / span, y / span)

    assert_gradients(backend, staged(own_span), composed, X, Y)


def learned_mask(x, y, mask):
    return halofuse.l1_ssim_loss(x, y, mask=mask, mask_mode="multiply")


def test_a_learned_multiplying_mask(backend, staged):
    def composed(x, y, mask):
        """Where it is 0 both images are too, and L1's slope there is 0."""
        return reference.l1_ssim_loss(mask * x, mask * y)

    assert_gradients(backend, staged(learned_mask), composed, X, Y, MASK)


def test_a_learned_mask_may_fade_until_the_products_are_tiny(backend, staged):
    def composed(x, y, mask):
        return reference.l1_ssim_loss(mask * x, mask * y)

    assert_gradients(backend, staged(learned_mask), composed, X, Y, 2e-3 * MASK)


def masked_in(x, y, mask, data_range):
    return halofuse.ssim(x, y, mask=mask, mask_mode="multiply", data_range=data_range)


def psnr_in(x, y, _, data_range):
    return halofuse.psnr(x, y, data_range=data_range)


BYTES = (255 * X).byte(), (255 * Y).byte()
MISREAD = {
    "to 255, dimmed": (masked_in, (255 * X, 255 * Y, MASK / 255, None), "without a data_range"),
    "bytes in 1": (masked_in, (*BYTES, MASK, 1), "exceed a data_range of 1"),
    "bytes in a learned 1": (psnr_in, (*BYTES, None, torch.ones(())), "exceed a data_range of 1"),
    "bytes in a learned 2": (masked_in, (X, BYTES[1], MASK, torch.tensor(2.0)), "are unknown"),
}


@pytest.mark.parametrize(("function", "arguments", "words"), MISREAD.values(), ids=MISREAD)
def test_learning_a_constant_hides_no_mistake(backend, staged, function, arguments, words):
    x, y = map(backend.put, arguments[:2])
    learned = [backend.put(c).requires_grad_() if torch.is_tensor(c) else c for c in arguments[2:]]
    with pytest.raises(ValueError, match=words):
        staged(function)(x, y, *learned)


def test_on_the_cpu_every_call_with_a_learned_mask_is_looked_at():
    mask = (MASK / 255).requires_grad_()
    assert masked_in(X, Y, mask, None) == masked_in(X, Y, mask.detach(), None)
    with pytest.raises(ValueError, match="without a data_range"):
        masked_in(255 * X, 255 * Y, mask, None)


def test_equal_bytes_in_a_learned_range_have_an_infinite_psnr(backend):
    x, span = backend.put(BYTES[0]), backend.put(torch.tensor(255.0)).requires_grad_()
    ratio = halofuse.psnr(x, x, data_range=span)
    assert (ratio, *torch.autograd.grad(ratio, span)) == (torch.inf, 0)


FAMILY = {
    "ms_ssim": (
        partial(halofuse.ms_ssim, weights=(0.4, 0.6)),
        partial(reference.ms_ssim, weights=(0.4, 0.6)),
    ),
    "l1_ssim_loss": (halofuse.l1_ssim_loss, reference.l1_ssim_loss),
    "psnr": (halofuse.psnr, psnr_reference),
}


@pytest.mark.parametrize(("ours", "theirs"), FAMILY.values(), ids=FAMILY)
def test_a_learned_range_for_each_image(backend, ours, theirs):
    def composed(x, y, ranges):
        return theirs(x / ranges.view(-1, 1, 1, 1), y / ranges.view(-1, 1, 1, 1))

    assert_gradients(backend, lambda x, y, r: ours(x, y, data_range=r), composed, X, Y, RANGES)


def test_both_beside_a_trainers_extras_and_channels_last(backend):
    def ours(x, y, adjusted, weights, mask, ranges):
        x, y, adjusted = (image.movedim(1, -1) for image in (x, y, adjusted))
        options = {"mask": mask[:, 0], "mask_mode": "multiply", "data_range": ranges}
        return halofuse.l1_ssim_loss(
            x, y, adjusted=adjusted, pixel_weight=weights, channel_axis=-1, **options
        )

    def composed(x, y, adjusted, weights, mask, ranges):
        x, y, adjusted = (mask * image / ranges.view(-1, 1, 1, 1) for image in (x, y, adjusted))
        return reference.trainer_loss(x, y, adjusted=adjusted, pixel_weight=weights)[0]

    assert_gradients(backend, ours, composed, X, Y, 0.9 * X, noise((22, 23), 5), MASK, RANGES)


@pytest.mark.parametrize("first", [X, X.half(), (255 * X).byte()], ids=lambda x: str(x.dtype))
def test_beside_bytes(backend, first):
    y, white = (255 * Y).byte(), 1 if first.is_floating_point() else 255

    def ours(x, y, span):
        return halofuse.ssim(x, y, data_range=span)

    def by_range(x, y, span):
        """Beside floats, bytes are fractions of the range."""
        return reference.ssim(x / span, y / (255 if white == 1 else span))

    def by_mask(x, y, mask):
        return reference.l1_ssim_loss(mask * x / white, mask * y / 255)

    assert_gradients(backend, ours, by_range, first, y, torch.tensor(float(white)))
    assert_gradients(backend, learned_mask, by_mask, first, y, MASK)


def test_learning_a_range_changes_no_bit_of_the_value_and_hides_nan(backend):
    x, y = backend.put(X.masked_fill(MASK == 0, torch.nan)), backend.put(Y)
    span, mask = backend.put(torch.tensor(0.7)).requires_grad_(), backend.put(MASK)
    value = halofuse.ssim(x, y, mask=mask, data_range=span)
    plain = halofuse.ssim(
        x.requires_grad_(), y.requires_grad_(), mask=mask, data_range=span.detach()
    )
    assert value == plain
    wide = torch.tensor(0.7).double().requires_grad_()
    expected = reference.ssim(X / wide.view(1), Y / wide.view(1), mask=MASK)
    assert_gradient(*torch.autograd.grad(value, span), *torch.autograd.grad(expected, wide))


def test_a_range_on_the_cpu_is_learned_beside_images_on_the_gpu(cuda):
    spans = [torch.tensor(0.7, requires_grad=True) for _ in range(2)]
    halofuse.ssim(cuda.put(X), cuda.put(Y), data_range=spans[0]).backward()
    halofuse.ssim(X, Y, data_range=spans[1]).backward()
    assert_gradient(spans[0].grad, spans[1].grad.double())


@pytest.mark.parametrize("mask_mode", ["multiply", "hide"])
def test_under_transforms_that_hide_what_requires_a_gradient(mask_mode):
    """Nothing can refuse a hiding mask there, so it gets its gradient too."""
    x, y, masks = X.double(), Y.double(), 0.1 + 0.9 * MASK.double()
    primals = masks, RANGES.double()

    def ours(masks, ranges):
        def one(x, y, mask, span):
            return halofuse.ssim(x, y, mask=mask, mask_mode=mask_mode, data_range=span)

        return func.vmap(one)(x, y, masks, ranges).sum()

    def theirs(masks, ranges):
        factor = (masks if mask_mode == "multiply" else 1) / ranges.view(-1, 1, 1, 1)
        hiding = masks if mask_mode == "hide" else None
        return reference.ssim(factor * x, factor * y, mask=hiding, reduction="image").sum()

    assert_close(*(func.grad(f, (0, 1))(*primals) for f in (ours, theirs)))
    assert_close(*(func.jvp(f, primals, primals) for f in (ours, theirs)))


def hiding(x, y, mask):
    return halofuse.ssim(x, y, mask=mask)


def weighted_and_grad(x, y, weights):
    return halofuse.l1_ssim_loss_and_grad(x, y, pixel_weight=weights)[0]


def learned_target(x, y, gains):
    return halofuse.l1_ssim_loss_and_grad(x, gains * y)[0]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (learned_target, r"y must not require a gradient.* y\.detach\(\), or call l1_ssim_loss"),
        (hiding, 'ssim: mask must not require a gradient.*mask_mode="multiply"'),
        (weighted_and_grad, "pixel_weight must not require a gradient.* or call l1_ssim_loss"),
    ],
    ids=["y", "mask", "pixel_weight"],
)
def test_what_would_get_none_is_refused(backend, staged, function, words):
    x, y, learned = backend.put(X), backend.put(Y), backend.put(MASK).requires_grad_()
    with pytest.raises(ValueError, match=words):
        staged(function, fullgraph=False)(x, y, learned)
    with torch.no_grad():
        assert function(x, y, learned) == function(x, y, learned.detach())


@pytest.mark.parametrize(
    ("function", "name", "value"),
    [
        (halofuse.psnr, "mask", MASK),
        (partial(halofuse.l1_ssim_loss_and_grad, mask_mode="multiply"), "mask", MASK),
        (halofuse.l1_ssim_loss_and_grad, "data_range", RANGES),
        (halofuse.ssim, "window", torch.ones(3)),
        (halofuse.ms_ssim, "weights", torch.ones(2)),
    ],
)
def test_every_other_constant_is_refused_too(function, name, value):
    with pytest.raises(ValueError, match=rf"{name} must not require .* pass {name}\.detach\(\)"):
        function(X, Y, **{name: value.clone().requires_grad_()})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mask": torch.ones(3, 22, 23), "mask_mode": "multiply"}, "mask must have the shape"),
        ({"data_range": torch.ones(3)}, "data_range must be a scalar, or have the shape"),
    ],
)
def test_a_learned_constant_is_checked_as_any_other(options, words):
    next(iter(options.values())).requires_grad_()
    with pytest.raises(ValueError, match=f"^ssim: {words}"):
        halofuse.ssim(X, Y, **options)


MS_SSIM_LOSS = nn.MSSSIMLoss()


def test_the_multiscale_loss_raises_the_score_of_an_image_below_black(hardware, staged):
    target = hardware.put(photograph(176))
    x = (target - 1).requires_grad_()
    loss = staged(MS_SSIM_LOSS)(x, target)
    assert halofuse.ms_ssim(x, target) == 0
    (gradient,) = torch.autograd.grad(loss, x)
    each = nn.MSSSIMLoss(reduction="channel")
    assert (each(x - 100 * gradient, target) < each(x, target)).all()


def depthwise(input, weight):
    return halofuse.conv2d(input, weight, padding=3, groups=8, backend="native")


def test_an_infinite_upstream_corner_reaches_sixteen_taps(backend, staged):
    input, weight = (normal(shape, 0).half() for shape in ((2, 8, 21, 21), (8, 1, 7, 7)))
    weight, upstream = backend.put(weight).requires_grad_(), torch.ones_like(input)
    upstream[1, 2, -1, -1] = torch.inf
    output = staged(depthwise)(backend.put(input), weight)
    (gradient,) = torch.autograd.grad(output, weight, backend.put(upstream))
    reached = torch.zeros(8, 1, 7, 7, dtype=torch.bool)
    reached[2, 0, :4, :4] = True
    assert torch.equal(~gradient.isfinite().cpu(), reached)


def test_the_layer_before_active_rows_gets_the_true_gradient(backend, staged):
    layer = nn.ActiveRowLinear(64, 50, policy=nn.TopRows(0.1)).to(backend.device)
    x, upstream = backend.put(normal((4, 64), 0)).requires_grad_(), normal((4, 50), 1)
    expected = upstream.double() @ layer.weight.detach().cpu().double()
    for y in (
        layer(x),
        staged(halofuse.active_row_linear)(x, layer.weight, layer.bias, layer.active.mask),
    ):
        by_x, by_weight = torch.autograd.grad(y, (x, layer.weight), backend.put(upstream))
        assert_gradient(by_x, expected)
        assert torch.equal(by_weight.any(1), layer.active.mask)
