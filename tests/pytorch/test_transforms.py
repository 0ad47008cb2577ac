"""torch.func, against loops over plain autograd."""

from functools import partial

import pytest
import torch
from torch import func
from torch.testing import assert_close

import halofuse
from support import reference
from support.images import noise, pair
from support.operators import CASES, DIFFERENTIABLE, OPERATORS, each, step, upstream_like


def loss_of(case):
    return lambda *tensors: (case(*tensors)[0] * weights(case, tensors)).sum()


def weights(case, tensors):
    with torch.no_grad():
        return upstream_like(case(*tensors)[0])


def plain_gradients(case, tensors):
    leaves = [t.detach().requires_grad_(i < case.sources) for i, t in enumerate(tensors)]
    return torch.autograd.grad(loss_of(case)(*leaves), leaves[: case.sources])


def varied(tensor, count=3):
    """Samples that differ, along a new last axis."""
    if tensor.is_floating_point():
        return torch.stack([tensor * (1 - 0.02 * k) for k in range(count)], -1)
    return torch.stack([tensor.roll(k, -1) for k in range(count)], -1)


def batches(case, device, which):
    """The arguments of a mapped call, their axes, and each sample's arguments."""
    tensors = [t.detach() for t in case.tensors(0, torch.float64, device)]
    chosen = {"all": range(len(tensors)), "first": [0], "last": [len(tensors) - 1]}[which]
    axes = tuple(-1 if index in chosen else None for index in range(len(tensors)))
    mapped = [t if axis is None else varied(t) for t, axis in zip(tensors, axes, strict=True)]
    pairs = list(zip(mapped, axes, strict=True))
    return mapped, axes, [[t if axis is None else t[..., k] for t, axis in pairs] for k in range(3)]


def stacked(results):
    return [torch.stack(column) for column in zip(*results, strict=True)]


@each(DIFFERENTIABLE)
def test_grad(device, case):
    tensors = [t.detach() for t in case.tensors(0, torch.float64, device)]
    actual = func.grad(loss_of(case), tuple(range(case.sources)))(*tensors)
    assert_close(actual, plain_gradients(case, tensors))


@each(CASES)
@pytest.mark.parametrize("which", ["all", "first", "last"])
def test_vmap(device, case, which):
    mapped, axes, samples = batches(case, device, which)
    assert_close(func.vmap(case, axes)(*mapped), stacked(case(*sample) for sample in samples))


@each(DIFFERENTIABLE)
@pytest.mark.parametrize("which", ["all", "first"])
def test_per_sample_gradients(device, case, which):
    mapped, axes, samples = batches(case, device, which)
    actual = func.vmap(func.grad(loss_of(case), tuple(range(case.sources))), axes)(*mapped)
    assert_close(actual, stacked(plain_gradients(case, sample) for sample in samples))


@each(OPERATORS)
def test_plain_autograd_through_vmap(device, case):
    mapped, axes, _ = batches(case, device, "first")
    first, *others = (t.requires_grad_(i < case.sources) for i, t in enumerate(mapped))

    def looped(first, *others):
        return stacked(case(sample, *others) for sample in first.unbind(-1))

    tensors = (first, *others)
    assert_close(step(func.vmap(case, axes), tensors), step(looped, tensors))


@each(OPERATORS)
def test_jacobians(device, case):
    first, *others = (t.detach() for t in case.tensors(0, torch.float64, device))

    def function(first):
        return case(first, *others)[0].flatten()[:5]

    expected = torch.autograd.functional.jacobian(function, first)
    assert_close(func.jacrev(function)(first), expected)
    assert_close(func.jacfwd(function)(first), expected)


@each({k: v for k, v in OPERATORS.items() if k != "conv2d-vendor"})  # That one is PyTorch's.
def test_an_empty_batch(case):
    first, *others = (t.detach() for t in case.tensors())
    outputs = func.vmap(lambda first: case(first, *others))(first[None][:0])
    assert [t.shape for t in outputs] == [(0, *t.shape) for t in case(first, *others)]


@pytest.mark.parametrize("outer", [func.jacrev, func.jacfwd])
@pytest.mark.parametrize("inner", [func.jacrev, func.jacfwd])
def test_hessians(device, outer, inner):
    x, y = (image.double().to(device) for image in pair((1, 1, 4, 5)))
    options = {"y": y, "window": 3, "padding": "reflect"}
    expected = torch.autograd.functional.hessian(partial(reference.ssim, **options), x)
    assert_close(outer(inner(partial(halofuse.ssim, **options)))(x), expected)


@pytest.mark.parametrize(
    "name",
    [
        "ssim",
        "ssim-masked",
        "ms_ssim",
        "psnr",
        "gaussian_blur",
        "conv2d-depthwise",
        "integrated_conv",
    ],
)
def test_more_samples_take_no_more_kernels(name):
    first, *others = (t.detach() for t in OPERATORS[name].tensors())
    first, others = first[:1], [t[:1] if t.ndim == 4 and "conv" not in name else t for t in others]
    gradient = func.grad(lambda first: OPERATORS[name](first, *others)[0].sum())
    counts = []
    for size in (2, 5):
        account = halofuse.explain(func.vmap(gradient), varied(first, size).movedim(-1, 0))
        counts.append(len(account.choices))
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize(
    ("shape", "channel_axis"),
    [((6, 7), None), ((2, 6, 7), None), ((6, 7, 2), -1), ((2, 6, 7, 3), -1)],
)
@pytest.mark.parametrize("reduction", ["mean", "image", "channel", "none"])
@pytest.mark.parametrize("mask", [None, "plane", "whole"])
def test_per_sample_gradients_for_every_shape(shape, channel_axis, reduction, mask):
    x, y = (image.double() for image in pair((3, *shape)))
    masks = noise((3, 6, 7) if mask == "plane" else x.shape, 3)

    def loss(x, y, weights):
        x = halofuse.gaussian_blur(x, 0.5, channel_axis=channel_axis)
        options = {"mask": mask and weights, "reduction": reduction, "channel_axis": channel_axis}
        results = halofuse.l1_ssim_loss(x, y, padding="zeros", return_terms=True, **options)
        results += () if reduction == "none" else (halofuse.psnr(x, y, **options),)
        return sum((result * upstream_like(result)).sum() for result in results), results

    gradient = func.grad(loss, has_aux=True)
    gradients, results = zip(*map(gradient, x, y, masks), strict=True)
    assert_close(func.vmap(gradient)(x, y, masks), (torch.stack(gradients), stacked(results)))


def test_a_bad_sample_is_reported_as_itself():
    with pytest.raises(ValueError, match=r"ssim: y must have the shape of x, \(12, 12\)"):
        func.vmap(halofuse.ssim)(torch.zeros(2, 12, 12), torch.zeros(2, 12, 13))
    with pytest.raises(ValueError, match=r"gaussian_blur: x must be .* got \(20,\)"):
        func.vmap(halofuse.gaussian_blur)(torch.zeros(20, 20))


def test_nested_vmap(device):
    x, y = (image.to(device) for image in pair((3, 2, 12, 13)))
    table = func.vmap(func.vmap(halofuse.ssim, (None, 0)), (0, None))(x, y)
    assert_close(table, torch.stack([torch.stack([halofuse.ssim(a, b) for b in y]) for a in x]))


def test_per_sample_gradients_of_modules(device):
    mask = torch.tensor([True, False, True], device=device)
    model = torch.nn.Sequential(
        halofuse.nn.Conv2d(4, 4, 5, padding=2, groups=4, backend="native", device=device),
        halofuse.nn.IntegratedConv(2, 3, device=device),
        halofuse.nn.ActiveRowLinear(7, 3, device=device, active=halofuse.ActiveRows(mask)),
    )
    samples = noise((3, 1, 4, 6, 7), 0).to(device)

    def loss(parameters, sample):
        return func.functional_call(model, parameters, sample).square().sum()

    parameters = dict(model.named_parameters())
    actual = func.vmap(func.grad(loss), (None, 0))(parameters, samples)
    expected = (torch.autograd.grad(loss(parameters, s), model.parameters()) for s in samples)
    assert_close(list(actual.values()), stacked(expected))
