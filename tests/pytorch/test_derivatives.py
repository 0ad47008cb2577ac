"""Second derivatives and forward mode, against finite differences of the kernels."""

from functools import partial
from unittest import mock

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.testing import assert_close

import halofuse
from halofuse._torch import ssim_formula
from halofuse.compat import pytorch_msssim
from support import reference
from support.compare import assert_gradient
from support.images import noise, pair, photograph
from support.operators import DIFFERENTIABLE, OPERATORS, Case, each, step, volumes, weights_of

# A gradient that leaves rows out is no derivative of the result, so those have tests of their own.
# cuDNN's gradients do not repeat, as gradcheck requires.
TRUE_GRADIENTS = {
    name: case
    for name, case in DIFFERENTIABLE.items()
    if not name.startswith(("active_row_linear", "conv2d-vendor"))
}
TIGHT = {"fast_mode": True, "atol": 1e-7, "rtol": 1e-5}


def results_of(case):
    """Without the loss's terms and map, which are detached."""
    has_more = case in (OPERATORS["l1_ssim_loss"], OPERATORS["l1_ssim_loss-extras"])
    return lambda *tensors: case(*tensors)[: 1 if has_more else None]


@each(TRUE_GRADIENTS | {"active_row_linear": OPERATORS["active_row_linear"]})
def test_second_derivatives(device, case):
    tensors = case.tensors(0, torch.float64, device)
    checks = {"check_batched_grad": True, "check_fwd_over_rev": case in TRUE_GRADIENTS.values()}
    assert gradgradcheck(results_of(case), tensors, **checks, **TIGHT)


@each(TRUE_GRADIENTS)
def test_forward_mode(device, case):
    tensors, function = case.tensors(0, torch.float64, device), results_of(case)
    assert gradcheck(function, tensors, check_forward_ad=True, check_batched_grad=True, **TIGHT)


def with_tangents(function):
    """Under forward mode, the function is its formula."""

    def dual(*tensors):
        with forward_ad.dual_level():
            first = forward_ad.make_dual(tensors[0], torch.ones_like(tensors[0]))
            return [forward_ad.unpack_dual(t).primal for t in function(first, *tensors[1:])]

    return dual


def assert_formula_is_the_kernel(case, device):
    tensors = case.tensors(1, torch.float64, device)
    assert_close(step(with_tangents(case), tensors), step(case, tensors), rtol=1e-9, atol=1e-11)


@each(DIFFERENTIABLE)
def test_the_formula_is_the_kernel(device, case):
    assert_formula_is_the_kernel(case, device)


@pytest.mark.parametrize("padding", ["valid", "zeros", "reflect", "replicate"])
@pytest.mark.parametrize("reduction", ["mean", "image", "channel", "none"])
@pytest.mark.parametrize("channel_axis", [None, -1])
def test_the_formula_with_hidden_nans(device, padding, reduction, channel_axis):
    def inputs(_):
        (x, y), mask = pair((2, 3, 11, 12)), weights_of((11, 12))
        mask[:5, :6] = 0
        x = torch.where(mask > 0, x, torch.nan)
        return *(t if channel_axis is None else t.movedim(1, -1) for t in (x, y)), mask

    def family(x, y, mask):
        options = {"mask": mask, "reduction": reduction, "channel_axis": channel_axis}
        windowed = {"padding": padding, "window": 3, "data_range": 2, **options}
        results = [halofuse.ssim(x, y, **windowed)]
        if (padding, reduction) != ("valid", "none"):
            results.append(halofuse.l1_ssim_loss(x, y, **windowed))
        if reduction != "none":
            results.append(halofuse.ms_ssim(x, y, weights=(0.2, 0.0, 0.5), **windowed))
            results.append(halofuse.psnr(x, y, **options))
        return results

    assert_formula_is_the_kernel(Case(family, inputs, 2), device)


def test_the_formula_for_odd_volumes_at_several_scales(device):
    function = partial(pytorch_msssim.ms_ssim, data_range=1, win_size=3, weights=(0.4, 0.6))
    assert_formula_is_the_kernel(Case(function, lambda n: pair((1, 2, 7, 8, 9)), 2), device)
    assert_formula_is_the_kernel(Case(partial(halofuse.ssim3d, window=3), volumes, 2), device)


def penalty_gradient(function, x, y):
    x = x.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(function(x, y), x, create_graph=True)
    return torch.autograd.grad(gradient.square().sum(), x)[0]


@pytest.mark.parametrize("offset", [0, 1000])
def test_a_gradient_penalty_in_float32(hardware, offset):
    """Metal leaves the formula to the CPU, which the executor has taken the place of."""
    x = photograph(24)
    x, y = x + offset, 0.9 * x + 0.1 * noise(x.shape, 1) + offset
    actual = penalty_gradient(partial(halofuse.ssim, data_range=1), *map(hardware.put, (x, y)))
    assert_gradient(actual, penalty_gradient(reference.ssim, x.double(), y.double()))


@pytest.mark.parametrize("function", [halofuse.psnr, partial(halofuse.ms_ssim, weights=(1, 1))])
def test_second_derivatives_stay_finite_where_the_result_is_clipped(function):
    x = noise((1, 1, 24, 24), 0)
    assert not penalty_gradient(function, x, x if function is halofuse.psnr else 1 - x).any()


def test_third_derivatives():
    x, y = (image.double().requires_grad_() for image in pair((1, 1, 5, 6)))

    def gradient(x, y):
        return torch.autograd.grad(halofuse.ssim(x, y, window=3), (x, y), create_graph=True)

    assert gradgradcheck(gradient, (x, y), **TIGHT)


def test_the_formula_waits_until_it_is_needed():
    x, y = pair((1, 1, 12, 12))
    with mock.patch.object(ssim_formula, "formula", wraps=ssim_formula.formula) as formula:
        torch.func.grad(halofuse.ssim)(x, y)
        (gradient,) = torch.autograd.grad(
            halofuse.ssim(x.requires_grad_(), y), x, create_graph=True
        )
        assert not formula.called
        gradient.sum().backward()
        assert formula.called


def test_forward_mode_still_checks_its_arguments():
    x, y = pair((2, 3, 12, 12))
    with pytest.raises(ValueError, match="ssim: mask must have the shape"):
        torch.func.jvp(lambda x: halofuse.ssim(x, y, mask=y[0]), (x,), (y,))


@pytest.mark.parametrize("prepare", [torch.clone, halofuse.ActiveRows])
@pytest.mark.parametrize("exact", [False, True])
def test_inactive_rows_are_constants_to_every_order(device, prepare, exact):
    x, weight, bias, mask = OPERATORS["active_row_linear"].tensors(0, torch.float64, device)

    def ours(x, weight, bias):
        return halofuse.active_row_linear(x, weight, bias, prepare(mask), exact_input_grad=exact)

    def dense(x, weight, bias):
        frozen = (x if exact else x.detach()) @ weight.detach().t() + bias.detach()
        return torch.where(mask, x @ weight.t() + bias, frozen)

    def derivatives(layer):
        first = torch.autograd.grad(layer(*sources).sin().sum(), sources, create_graph=True)
        second = torch.autograd.grad(sum(g.square().sum() for g in first), sources)
        return first, second, torch.func.jvp(layer, sources, sources)

    sources = (x, weight, bias)
    assert_close(derivatives(ours), derivatives(dense))
