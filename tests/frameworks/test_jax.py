"""JAX's arrays get what tensors do, under each of its transformations."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import halofuse
from support import reference
from support.compare import assert_gradient
from support.frameworks import BAD_CALLS, IMAGE_CASES, message_for_tensors
from support.images import noise, pair
from support.operators import OPERATORS, Case, each, images, of_a_trainer, step, upstream_like

jax = pytest.importorskip("jax", "0.10")
jnp, P = jax.numpy, jax.sharding.PartitionSpec

CASES = IMAGE_CASES | {
    "a weight that images share": Case(
        lambda x, y, weight: halofuse.l1_ssim_loss(x, y, pixel_weight=weight, window=3),
        lambda n: (*images(n), noise(images(n)[0].shape[2:], 4)),
        3,
    ),
    "steps before a learned mask": Case(
        lambda x, y, mask, alpha: halofuse.l1_ssim_loss(
            x,
            y,
            mask=mask,
            mask_mode="render",
            alpha=alpha,
            background=0.5,
            color_offset=[0, 0.1, -0.1],
            clamp=True,
            window=3,
        ),
        lambda n: (*images(n), *noise((2, *images(n)[0].shape[2:]), 4)),
        4,
    ),
    "a learned range": Case(
        lambda x, y, span: halofuse.psnr(x, y, data_range=span),
        lambda n: (*images(n), torch.tensor(1.5)),
        3,
    ),
}
X, Y = pair((4, 3, 20, 21))
loss = partial(halofuse.l1_ssim_loss, padding="zeros")


@pytest.fixture(params=sorted({"cpu", jax.default_backend()}), autouse=True)
def device(request):
    with jax.default_device(jax.devices(request.param)[0]):
        yield request.param


def to_jax(*tensors):
    return [jnp.asarray(tensor.detach().numpy()) for tensor in tensors]


def to_torch(arrays):
    return jax.tree.map(lambda array: torch.tensor(np.asarray(array)), arrays)


def jax_step(case, *arrays):
    """As `step` does for tensors."""

    def weighted(*sources):
        outputs = case(*sources, *arrays[case.sources :])
        (upstream,) = to_jax(upstream_like(torch.empty(outputs[0].shape)))
        return (upstream * outputs[0]).sum(), list(outputs)

    sources = arrays[: case.sources]
    return jax.grad(weighted, tuple(range(case.sources)), has_aux=True)(*sources)[::-1]


def assert_alike(actual, expected):
    """But for the order of sums, and the rounding of a gradient scaled at another time."""
    for ours, theirs in zip(*map(jax.tree.leaves, (to_torch(actual), expected)), strict=True):
        assert_close(ours, theirs, rtol=0, atol=1e-4 * theirs.abs().max().item())


@each(CASES)
def test_values_and_gradients_under_jit(case):
    tensors = case.tensors()
    assert_alike(jax.jit(partial(jax_step, case))(*to_jax(*tensors)), step(case, tensors))


def test_an_eager_call_against_float64(device):
    value, gradient = jax.value_and_grad(loss)(*to_jax(X, Y))
    assert isinstance(value, jax.Array)
    assert {one.platform for one in gradient.devices()} == {device}
    x = X.double().requires_grad_()
    expected = reference.l1_ssim_loss(x, Y.double(), padding="zeros")
    assert float(value) == pytest.approx(expected.item(), abs=1e-6)
    assert_gradient(to_torch(gradient), torch.autograd.grad(expected, x)[0])


def launches(function, *arrays):
    """The compiled program's calls into the library, and whether it has any loop."""
    text = jax.jit(function).lower(*arrays).compile().as_text()
    return text.count('custom_call_target="halofuse"'), " while(" in text


def test_a_value_and_its_gradient_are_one_call():
    arrays = to_jax(X, Y)
    assert launches(jax.value_and_grad(loss), *arrays) == (1, False)
    assert launches(jax.vmap(jax.value_and_grad(loss)), *arrays) == (1, False)
    assert launches(jax.vmap(halofuse.l1_ssim_loss_and_grad), *arrays) == (1, False)
    assert launches(jax.vmap(jax.vmap(halofuse.gaussian_blur)), arrays[0]) == (1, False)


@each(CASES)
@pytest.mark.parametrize("shared", [False, True], ids=["apart", "shared"])
def test_vmap_of_grad(case, shared):
    first = case.tensors()
    second = [
        0.9 * t if at == 0 or (t.is_floating_point() and not shared) else t
        for at, t in enumerate(first)
    ]
    second = [t.detach().requires_grad_(at < case.sources) for at, t in enumerate(second)]
    axes = [0] + [None if shared else 0] * (len(first) - 1)
    batch = [
        a if axis is None else torch.stack((a, b))
        for a, b, axis in zip(first, second, axes, strict=True)
    ]
    expected = jax.tree.map(lambda *both: torch.stack(both), step(case, first), step(case, second))
    assert_alike(jax.jit(jax.vmap(partial(jax_step, case), axes))(*to_jax(*batch)), expected)


def test_grad_of_vmap_sums_over_what_the_samples_share():
    gradient = jax.grad(lambda x, y: jax.vmap(loss, (None, 0))(x, y).sum())(*to_jax(X[0], Y))
    x = X[0].clone().requires_grad_()
    assert_alike(gradient, torch.autograd.grad(sum(loss(x, y) for y in Y), x))


def test_the_loss_and_its_gradient_at_once():
    def call(x, y, adjusted, weight, mask, span):
        options = {"pixel_weight": weight, "mask": mask, "window": 3, "return_terms": True}
        return halofuse.l1_ssim_loss_and_grad(x, y, adjusted=adjusted, scale=span[0], **options)

    tensors = of_a_trainer(0)
    assert_alike(jax.jit(call)(*to_jax(*tensors)), call(*tensors))
    batch = to_jax(*(tensor[None] for tensor in tensors))
    assert_alike(jax.vmap(call)(*batch), [tensor[None] for tensor in call(*tensors)])


@pytest.mark.parametrize("name", ["mask", "target_alpha"])
def test_a_selection_and_a_target_s_alpha_get_no_gradient(name):
    x, y, plane = to_jax(X, Y, X[0, 0])
    given = {"mask": plane, "mask_mode": "select", "target_alpha": plane, "background": 1}
    with pytest.raises(ValueError, match=f"{name} must not require a gradient"):
        jax.grad(lambda plane: loss(x, y, **given | {name: plane}))(plane)


def test_scan_and_checkpoint():
    def total(x, y):
        each_loss = jax.checkpoint(lambda x, y: loss(halofuse.gaussian_blur(x), y))
        return jax.lax.scan(lambda sum_, both: (sum_ + each_loss(*both), None), 0.0, (x, y))[0]

    x = X.clone().requires_grad_()
    expected = len(x) * loss(halofuse.gaussian_blur(x), Y)
    actual = jax.jit(jax.value_and_grad(total))(*to_jax(X, Y))
    assert_alike(actual, (expected.detach(), *torch.autograd.grad(expected, x)))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_shard_map_over_a_batch(device, reduction):
    devices = jax.devices(device)[:4]
    devices = devices[: 1 if len(devices) < 4 else 4]
    assert device != "cpu" or len(devices) == 4

    def local(x, y, weight):
        return loss(x, y, pixel_weight=weight, reduction=reduction).mean()

    whole = jax.shard_map(
        lambda *arrays: jax.lax.pmean(local(*arrays), "batch"),
        mesh=jax.sharding.Mesh(devices, "batch"),
        in_specs=(P("batch"), P("batch"), P()),
        out_specs=P(),
    )
    x, weight = X.clone().requires_grad_(), noise(X.shape[2:], 3).requires_grad_()
    expected = local(x, Y, weight)
    actual = jax.jit(jax.value_and_grad(whole, (0, 2)))(*to_jax(x, Y, weight))
    assert_alike(actual, (expected.detach(), torch.autograd.grad(expected, (x, weight))))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_other_dtypes_and_a_loss_scale(dtype):
    """At this size float16's gradient underflows, unless the scale reaches it before rounding."""
    x, y = (image.to(getattr(torch, dtype)).double() for image in pair((1, 3, 300, 400)))
    expected = torch.autograd.grad(4096 * loss(x.requires_grad_(), y), x)[0]
    with jax.enable_x64():
        arrays = [array.astype(dtype) for array in to_jax(x, y)]
        gradient = jax.grad(lambda x, y: 4096 * loss(x, y))(*arrays)
        assert gradient.dtype == dtype
        error = (to_torch(gradient.astype("float64")) - expected).norm() / expected.norm()
    assert error < max(float(jnp.finfo(dtype).eps), 1e-12)


def test_terms_and_maps_have_no_gradient():
    def terms(x, y):
        return sum(output.sum() for output in loss(x, y, return_terms=True, return_map=True)[1:])

    assert not jax.grad(terms)(*to_jax(X, Y)).any()


def test_what_it_cannot_differentiate_raises():
    x, y = to_jax(X, Y)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(loss, (x, y), (x, y))
    with pytest.raises(TypeError, match="first derivatives only"):
        jax.grad(lambda x: jax.grad(loss)(x, y).sum())(x)
    with pytest.raises(TypeError, match="first derivatives only"):
        jax.grad(lambda x: halofuse.l1_ssim_loss_and_grad(x, y)[0])(x)
    for metric in (halofuse.ssim, halofuse.psnr):
        with pytest.raises(ValueError, match=f"^{metric.__name__}: mask must not require a grad"):
            jax.grad(lambda mask, metric=metric: metric(x, y, mask=mask))(y)


@pytest.mark.parametrize("call", BAD_CALLS.values(), ids=BAD_CALLS)
def test_bad_input_is_refused_while_tracing(call):
    error, message = message_for_tensors(call, X, Y)
    with pytest.raises(error) as refusal:
        jax.eval_shape(call, *to_jax(X, Y))
    assert str(refusal.value) == message


def test_values_that_would_be_misread_fail_the_run_and_not_the_process():
    """No other test has this shape, since a GPU's images are looked at only until they pass."""
    x, y = (image[:, :, :17] for image in (X, Y))
    message = message_for_tensors(halofuse.ssim, 255 * x, 255 * y)[1]
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError)) as refusal:
        jax.jit(halofuse.ssim)(*to_jax(255 * x, 255 * y)).block_until_ready()
    assert message in str(refusal.value)
    assert_alike(jax.jit(halofuse.ssim)(*to_jax(x, y)), halofuse.ssim(x, y))


def test_mixing_kinds_names_both():
    x, y = to_jax(X, Y)
    with pytest.raises(TypeError, match=r"^ssim: y must be a JAX array, .*; got numpy\.ndarray"):
        halofuse.ssim(x, Y.numpy())
    with pytest.raises(TypeError, match=r"^psnr: mask must be a tensor, .*; got jax\.Array"):
        halofuse.psnr(X, Y, mask=y)
    with pytest.raises(TypeError, match=r"^ssim: data_range must be a NumPy .*; got jax\.Array"):
        halofuse.ssim(X.numpy(), Y.numpy(), data_range=jnp.ones(4))


def test_a_batch_of_no_images():
    x, y = to_jax(X[:0], Y[:0])
    case = OPERATORS["ssim-map"]
    assert jax.grad(lambda x: case(x, y)[0].sum())(x).shape == x.shape
    assert jax.vmap(halofuse.ssim)(x, y).shape == (0,)
