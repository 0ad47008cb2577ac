"""What trainers add to the loss: weights, an adjusted image, an error map, a mask that multiplies
and a range for each image."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import halofuse
from halofuse import nn
from support import reference
from support.compare import BEYOND_RANGE, FLOAT64, IN_RANGE, assert_gradient
from support.images import LAYOUTS, noise, pair, photograph
from support.ssim_calls import calls, dtypes_of, masks, small_windows, windows

X, Y = pair((1, 3, 32, 32))
U = noise(X.shape, 1)
LEFT = (torch.arange(32) < 16).expand(32, 32)
loss = partial(halofuse.l1_ssim_loss, padding="zeros")


def placed(backend, options):
    return {k: backend.put(v) if torch.is_tensor(v) else v for k, v in options.items()}


def assert_as_reference(backend, x, y, wrt, tolerance=IN_RANGE, **options):
    """Every output, and the gradients of the tensors that `wrt` names."""
    given = placed(backend, {"x": x, "y": y, **options})
    wrt = [name for name in wrt if name in given and given[name].is_floating_point()]
    for name in wrt:
        given[name].requires_grad_()
    actual = halofuse.l1_ssim_loss(
        **given, spatial_dims=x.ndim - 2, return_terms=True, return_map=True
    )

    wide = {k: v.double() if torch.is_tensor(v) else v for k, v in options.items()}
    wide["x"], wide["y"], wide["data_range"] = reference.in_range(x, y, options.get("data_range"))
    if "adjusted" in options:
        wide["adjusted"] = reference.in_range(options["adjusted"], y, options.get("data_range"))[0]
    leaves = {name: wide[name].detach().requires_grad_() for name in wrt}
    wide |= leaves
    for name in ("mask", "pixel_weight"):
        if name in wide and wide[name].ndim == x.ndim - 1:
            wide[name] = wide[name][:, None]
    expected = reference.trainer_loss(**wide)

    largest = max(options.get("pixel_weight", torch.ones(())).double().abs().max().item(), 1)
    limit = largest * (tolerance.map if options.get("reduction") == "none" else tolerance.mean)
    for ours, theirs, atol in zip(actual, expected, [limit] * 3 + [tolerance.map], strict=True):
        assert_close(ours.detach().cpu().double(), theirs.detach(), rtol=0, atol=atol)
    assert [output.requires_grad for output in actual] == [bool(wrt), False, False, False]
    if not wrt:
        return
    upstream = 0.5 + noise((expected[0].numel(),), 7).view(expected[0].shape)
    actual[0].backward(upstream.to(actual[0]))
    expected[0].backward(upstream.double())
    for name in wrt:
        assert given[name].grad.dtype is given[name].dtype
        is_narrow = given[name].dtype is not torch.float64 and tolerance is FLOAT64
        assert_gradient(given[name].grad, leaves[name].grad, IN_RANGE if is_narrow else tolerance)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"pixel_weight": 2 * U}, 0.0614151),
        ({"adjusted": 0.9 * X}, 0.0618978),
        ({"adjusted": 0.9 * X, "adjust_luminance": True}, 0.0629723),
        ({"mask": LEFT, "mask_mode": "multiply"}, 0.0312470),
    ],
    ids=["pixel_weight", "adjusted", "adjust_luminance", "multiply"],
)
@pytest.mark.parametrize("training", [False, True])
def test_known_values(backend, options, expected, training):
    value = loss(
        backend.put(X).requires_grad_(training), backend.put(Y), **placed(backend, options)
    )
    assert value.item() == pytest.approx(expected, abs=2e-7)


@st.composite
def extras(draw, x, y, has_mask):
    options, shape = {}, x.shape
    if draw(st.booleans()):
        own = draw(st.one_of(masks(shape), st.just(x[:, 0]))).shape
        dtype = draw(st.sampled_from([torch.float32, torch.float32, torch.bfloat16, torch.bool]))
        options["pixel_weight"] = (3 * noise(own, 13) - 0.6).round(decimals=1).to(dtype)
    if draw(st.booleans()):
        layout = LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))]
        options["adjusted"] = layout((0.9 * x.double() + 0.05 * x.double().flip(-1)).to(x.dtype))
        options["adjust_luminance"] = draw(st.booleans())
    if has_mask:
        options["mask_mode"] = draw(st.sampled_from(["hide", "multiply"]))
    return options


def check_a_drawn_call(backend, data, strategy):
    x, y, options = data.draw(strategy)
    options |= data.draw(extras(x, y, "mask" in options))
    if (options["reduction"], options["padding"]) == ("none", "valid"):
        options["padding"] = "zeros"
    names = ["x", "y", "pixel_weight", "adjusted"]
    options["wrt"] = data.draw(st.just(names) | st.lists(st.sampled_from(names), unique=True))
    options["ssim_weight"] = data.draw(st.sampled_from([0.2, 0.0, 0.5, 1.0]))
    assert_as_reference(backend, x, y, **options)


@given(data=st.data())
def test_any_combination(backend, data):
    usual_or_any = st.just({}) | windows
    check_a_drawn_call(backend, data, calls(dtypes_of(backend), usual_or_any, most_extra=25))


@settings(max_examples=max(settings.default.max_examples // 3, 1))
@given(data=st.data())
def test_any_combination_on_volumes(backend, data):
    volumes = calls(dtypes_of(backend), small_windows, spatial_rank=3, most_extra=4)
    check_a_drawn_call(backend, data, volumes)


@pytest.mark.parametrize(
    ("sides", "options"),
    [
        ((98, 50, 12), {"padding": "valid", "mask_mode": "hide", "adjust_luminance": True}),
        ((5, 13, 260), {"padding": "reflect", "mask_mode": "multiply", "reduction": "none"}),
    ],
)
def test_all_together_across_the_pieces_of_a_volume(backend, sides, options):
    if backend.is_emulated:
        pytest.skip("too large to emulate")
    x, y = pair((1, 2, *sides))
    tensors = {"pixel_weight": noise((1, 1, *sides), 3), "mask": noise((1, 1, *sides), 4) > 0.2}
    wrt = ["x", "y", "pixel_weight", "adjusted"]
    assert_as_reference(backend, x, y, wrt, adjusted=0.9 * x, window=5, **tensors, **options)


@pytest.mark.parametrize("padding", ["valid", "reflect"])
@pytest.mark.parametrize("layout", ["planar", "interleaved"])
@pytest.mark.parametrize(
    "options",
    [
        {"mask_mode": "multiply"},
        {"mask_mode": "hide"},
        {"mask_mode": "multiply", "adjust_luminance": True},
    ],
    ids=["multiply", "hide", "luminance"],
)
def test_everything_at_once_over_several_strips(backend, options, layout, padding):
    shape = (1, 2, 27, 290) if backend.is_emulated else (2, 3, 250, 1100)
    x, y = map(LAYOUTS[layout], pair(shape))
    plane = (shape[0], *shape[2:])
    options = {"pixel_weight": 2 * noise(plane, 3), "mask": noise(plane, 4) > 0.2, **options}
    wrt = ["x", "pixel_weight", "adjusted"]
    assert_as_reference(backend, x, y, wrt, adjusted=0.9 * x + 0.02, padding=padding, **options)


def test_the_widest_window_in_float64(backend):
    x, y = (image.double() for image in pair((1, 2, 40, 45)))
    options = {"adjusted": 0.9 * x, "adjust_luminance": True, "mask": x > 0.1, "padding": "zeros"}
    assert_as_reference(backend, x, y, ["x", "y", "adjusted"], FLOAT64, window=63, **options)


def test_an_adjusted_image_that_has_nearly_converged(backend):
    y = photograph(64)
    x, adjusted = 0.6 * y + 0.05 * noise(y.shape, 1), y + 1e-4 * (noise(y.shape, 2) - 0.3)
    options = {"adjusted": adjusted, "adjust_luminance": True, "ssim_weight": 1.0}
    assert_as_reference(backend, x, y, ["x", "adjusted"], **options)


@pytest.mark.parametrize("window", [11, 5])
def test_equal_images_have_no_gradient_under_a_soft_multiplying_mask(backend, window):
    x, adjusted = (backend.put(X).requires_grad_() for _ in range(2))
    options = {"mask": backend.put(U), "mask_mode": "multiply", "adjusted": adjusted}
    value = loss(x, backend.put(X), window=window, **options)
    value.backward()
    assert value == 0
    assert not x.grad.any()
    assert not adjusted.grad.any()


@pytest.mark.parametrize("window", [11, 5])
def test_hidden_weights_and_adjusted_pixels_may_be_nan(backend, window):
    def outputs(fill):
        x, adjusted, weights = (
            backend.put(torch.where(LEFT, t, fill)).requires_grad_() for t in (X, 0.9 * X, U)
        )
        extras = {"adjusted": adjusted, "pixel_weight": weights, "mask": backend.put(LEFT)}
        value, errors = loss(x, backend.put(Y), window=window, return_map=True, **extras)
        return value, errors, *torch.autograd.grad(value, (x, adjusted, weights))

    spoiled = outputs(torch.nan)
    assert_close(spoiled, outputs(0.5), rtol=0, atol=0)
    assert not any(tensor[..., 16:].any() for tensor in spoiled[1:])


@pytest.mark.parametrize("name", ["pixel_weight", "adjusted"])
@pytest.mark.parametrize("training", [False, True])
def test_a_visible_nan_gives_nan(backend, name, training):
    spoiled = U.clone()
    spoiled[0, 1, 3, 4] = torch.nan
    x = backend.put(X).requires_grad_(training)
    assert loss(x, backend.put(Y), **{name: backend.put(spoiled)}).isnan()


@pytest.mark.parametrize("options", [{}, {"return_map": True}, {"window": 27}], ids=str)
@pytest.mark.parametrize("level", [0, 100, 9000])
def test_a_soft_multiplying_mask_does_not_round_the_difference(backend, level, options):
    """The images are a few last places apart, which is less than their products' rounding."""
    y = level + 0.5 + 0.05 * noise((1, 1, 40, 70), 1)
    x = y * (1 + 2**-23 * (4 * noise(y.shape, 2) - 2).round())
    mask = torch.full((40, 70), 0.55)
    given = {"padding": "reflect", "data_range": 1, "mask_mode": "multiply", **options}
    image = backend.put(x).requires_grad_()
    result = halofuse.l1_ssim_loss(image, backend.put(y), mask=backend.put(mask), **given)
    (result[0] if given.pop("return_map", False) else result).backward()
    wide = x.double().requires_grad_()
    reference.trainer_loss(wide, y.double(), mask=mask.double(), **given)[0].backward()
    assert_gradient(image.grad, wide.grad)


def test_a_soft_multiplying_mask_on_images_that_are_bright_all_over(backend):
    x, y = (9000 + 0.07 * noise((1, 1, 40, 70), seed) for seed in (1, 2))
    options = {"mask": torch.full((40, 70), 0.55), "mask_mode": "multiply", "data_range": 1}
    assert_as_reference(backend, x, y, ["x"], BEYOND_RANGE, padding="reflect", **options)


def test_weights_may_be_negative(backend):
    x, y = backend.put(X), backend.put(Y)
    assert_close(loss(x, y, pixel_weight=backend.put(-U)), -loss(x, y, pixel_weight=backend.put(U)))


def test_float16_gradients_do_not_underflow(hardware):
    x, y = pair((1, 1, 1080, 1920))

    def gradients(dtype):
        sources = [hardware.put(t.half().to(dtype)).requires_grad_() for t in (x, 0.9 * x, y)]
        value = loss(sources[0], hardware.put(y), adjusted=sources[1], pixel_weight=sources[2])
        return torch.autograd.grad(65536 * value, sources)

    for half, single in zip(gradients(torch.float16), gradients(torch.float32), strict=True):
        assert_gradient(half, single.cpu().double())


FAMILY = {
    "ssim": halofuse.ssim,
    "map": partial(halofuse.ssim, reduction="none", padding="replicate"),
    "l1_ssim_loss": halofuse.l1_ssim_loss,
    "wide": partial(halofuse.l1_ssim_loss, window=21, padding="zeros"),
    "ms_ssim": partial(halofuse.ms_ssim, weights=(0.4, 0.6)),
    "volumes": lambda x, y, **options: halofuse.ssim3d(x[:, None], y[:, None], window=3, **options),
}


def assert_same_step(ours, theirs, x, y):
    def step(function):
        images = [t.detach().requires_grad_(t.is_floating_point()) for t in (x, y)]
        value = function(*images)
        sources = [t for t in images if t.requires_grad]
        return value, *(torch.autograd.grad(value.sum(), sources) if sources else ())

    (value, *gradients), (expected, *expected_gradients) = step(ours), step(theirs)
    assert_close(value, expected, rtol=1e-6, atol=2e-6 if value.ndim == 0 else IN_RANGE.map)
    for gradient, wanted in zip(gradients, expected_gradients, strict=True):
        assert_gradient(gradient, wanted.cpu().double())


@pytest.mark.parametrize("function", FAMILY.values(), ids=FAMILY)
def test_a_multiplying_mask_is_the_plain_result_of_the_products(backend, function):
    x, y = map(backend.put, pair((2, 3, 26, 29)))
    mask = backend.put((1.5 * noise((2, 3, 26, 29), 3) - 0.3).clamp(0, 1))
    given = mask[:, None] if function is FAMILY["volumes"] else mask
    ours = partial(function, mask=given, mask_mode="multiply")
    assert_same_step(ours, lambda x, y: function(mask * x, mask * y), x, y)


@pytest.mark.parametrize("function", [*FAMILY.values(), halofuse.psnr], ids=[*FAMILY, "psnr"])
@pytest.mark.parametrize("has_bytes", [False, True])
def test_a_range_for_each_image(backend, function, has_bytes):
    ranges = torch.tensor([40.0, 255.0, 100.0] if has_bytes else [1.0, 4e-4, 300.0])
    x, y = (image * ranges.view(3, 1, 1, 1) for image in pair((3, 3, 26, 29)))
    x, y = (x.byte(), y.byte()) if has_bytes else (x, y)

    def one_by_one(x, y):
        each = [function(x[[i]], y[[i]], data_range=span) for i, span in enumerate(ranges.tolist())]
        return torch.cat(each) if each[0].ndim else torch.stack(each).mean()

    strided = backend.put(ranges.repeat_interleave(2)[::2])
    assert_same_step(partial(function, data_range=strided), one_by_one, *map(backend.put, (x, y)))


@pytest.mark.parametrize("function", [halofuse.l1_ssim_loss, halofuse.psnr])
@pytest.mark.parametrize("channel_axis", [None, -1])
def test_a_mask_may_lack_the_channel_axis(backend, function, channel_axis):
    """There are as many images as channels, so a mask taken for the channels' would fit too."""
    x, y = (backend.put(t.movedim(1, channel_axis or 1)) for t in pair((3, 3, 14, 15)))
    mask = backend.put(noise((3, 14, 15), 3) > 0.3)
    ours = partial(function, x, y, channel_axis=channel_axis)
    assert ours(mask=mask) == ours(mask=mask.unsqueeze(channel_axis or 1))


@pytest.mark.parametrize("shape", [(14, 15), (2, 14, 15), (1, 14, 15, 1), (2, 1, 1, 3)], ids=str)
def test_the_gradient_of_weights_beside_channels_last(backend, shape):
    x, y = pair((2, 3, 14, 15))
    weights = noise(shape, 3).requires_grad_()
    planar = (
        (weights if len(shape) == 4 else weights[..., None]).expand(2, 14, 15, 3).movedim(-1, 1)
    )
    expected = reference.trainer_loss(x.double(), y.double(), pixel_weight=planar.double())[0]
    ours = backend.put(weights.detach()).requires_grad_()
    images = (backend.put(t.movedim(1, -1)) for t in (x, y))
    halofuse.l1_ssim_loss(*images, pixel_weight=ours, channel_axis=-1).backward()
    assert_gradient(ours.grad, torch.autograd.grad(expected, weights)[0].double())


EVERYTHING = {
    "pixel_weight": 2 * U[:, 0],
    "adjusted": 0.9 * X,
    "adjust_luminance": True,
    "mask": LEFT,
    "mask_mode": "multiply",
    "data_range": torch.tensor([1.5]),
    "return_map": True,
}


def test_loss_and_grad_gives_the_gradients_then_the_terms_then_the_map(backend):
    x, y, options = backend.put(X).requires_grad_(), backend.put(Y), placed(backend, EVERYTHING)
    sources = x, options["adjusted"].requires_grad_()
    value, *terms, errors = halofuse.l1_ssim_loss(x, y, return_terms=True, **options)
    gradients = torch.autograd.grad(4 * value, sources)
    both = partial(halofuse.l1_ssim_loss_and_grad, x, y, scale=4.0, **options)
    assert_close(both(return_terms=True), (value, *gradients, *terms, errors), rtol=0, atol=0)
    assert_close(both(), (value, *gradients, errors), rtol=0, atol=0)


def test_numpy_arrays():
    x, y = pair((2, 3, 32, 32))
    options = EVERYTHING | {"adjusted": 0.9 * x, "data_range": torch.tensor([1, 3])}
    arrays = {k: v.numpy() if torch.is_tensor(v) else v for k, v in options.items()}
    for function in (halofuse.l1_ssim_loss, halofuse.l1_ssim_loss_and_grad):
        outputs = function(x.numpy(), y.numpy(), **arrays)
        for ours, expected in zip(outputs, function(x, y, **options), strict=True):
            np.testing.assert_array_equal(ours, expected.numpy())
    ratio = halofuse.psnr(x.numpy(), y.numpy(), data_range=arrays["data_range"])
    assert ratio == halofuse.psnr(x, y, data_range=options["data_range"]).item()


def test_the_modules():
    of_call = {
        name: EVERYTHING[name] for name in ("pixel_weight", "adjusted", "mask", "data_range")
    }
    fixed = {name: value for name, value in EVERYTHING.items() if name not in of_call}
    for module, weight in ((nn.L1SSIMLoss(**fixed), 0.2), (nn.SSIMLoss(**fixed), 1.0)):
        expected = halofuse.l1_ssim_loss(X, Y, ssim_weight=weight, **EVERYTHING)
        assert_close(module(X, Y, **of_call), expected, rtol=0, atol=0)
    x, y = pair((1, 2, 12, 13, 14))
    assert_close(nn.SSIMLoss(spatial_dims=3)(x, y), 1 - halofuse.ssim3d(x, y))
    assert_close(nn.L1SSIMLoss(spatial_dims=3)(x, y).double(), reference.l1_ssim_loss(x, y))


def test_a_module_learns_weights_that_are_a_parameter():
    weights = torch.nn.Parameter(torch.ones(32, 32))
    module = nn.L1SSIMLoss(pixel_weight=weights)
    module(X, Y).backward()
    assert list(module.state_dict()) == ["pixel_weight"]
    assert_close(weights.grad.sum(), halofuse.l1_ssim_loss(X, Y))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"adjust_luminance": True}, ValueError, "adjust_luminance needs an adjusted image"),
        ({"adjusted": X[:, :1]}, ValueError, r"adjusted must have the shape of x.*got .1, 1, 32"),
        ({"adjusted": X.byte()}, TypeError, "adjusted must .*; got uint8"),
        ({"adjusted": X.numpy()}, TypeError, "adjusted must be a tensor"),
        ({"pixel_weight": X[0]}, ValueError, r"pixel_weight must have the shape .*got .3, 32, 32"),
        ({"pixel_weight": X.byte()}, TypeError, "pixel_weight must be floating point or bool"),
        ({"pixel_weight": 2.0}, TypeError, "pixel_weight must be a tensor"),
        ({"mask_mode": "zero"}, ValueError, "mask_mode must be one of 'hide', 'multiply'"),
        ({"data_range": torch.ones(3)}, ValueError, r"data_range must .*\(1,\).*got \(3,\)"),
        ({"spatial_dims": 1}, ValueError, "spatial_dims must be 2 or 3; got 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("function", [halofuse.l1_ssim_loss, halofuse.l1_ssim_loss_and_grad])
def test_bad_arguments(function, options, error, words):
    with pytest.raises(error, match=f"^{function.__name__}: {words}"):
        function(X, Y, **options)


def test_options_that_make_no_sense_elsewhere():
    with pytest.raises(TypeError, match="unexpected keyword argument 'pixel_weight'"):
        halofuse.ms_ssim(X, Y, pixel_weight=U)
    with pytest.raises(ValueError, match="ssim3d: spatial_dims must be 3; got 2"):
        halofuse.ssim3d(X, Y, spatial_dims=2)
    with pytest.raises(ValueError, match="SSIMLoss: adjusted needs adjust_luminance"):
        nn.SSIMLoss()(X, Y, adjusted=X)
