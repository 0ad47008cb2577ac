"""Our layers under the tools that people point at a whole model."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from halofuse import nn
from halofuse.compat import pytorch_msssim, torchmetrics
from halofuse.optim import ActiveRowAdamW
from support.active_row import ROUTES, mask_of, train
from support.images import noise
from support.models import MODELS, plain_model


def flops_of(model, x):
    """Of the forward pass, and of both."""
    with FlopCounterMode(display=False) as counter:
        y = model(x)
        forward = counter.get_total_flops()
        if y.requires_grad:
            y.sum().backward()
    return forward, counter.get_total_flops()


@pytest.mark.parametrize("kind", ["auto", "native"])
@pytest.mark.parametrize("shape", [(2, 3, 20, 21), (3, 20, 21)], ids=str)
def test_a_converted_model_counts_the_operations_of_the_plain_one(device, kind, shape):
    models, x = [MODELS[kind]().to(device), plain_model().to(device)], noise(shape, 0).to(device)
    for model in models:
        model[2].requires_grad_(False)
    forward, both = flops_of(models[1], x)
    assert flops_of(models[0], x) == (forward, both)
    with torch.no_grad():
        assert flops_of(models[0], x) == (forward, forward)


def test_the_operations_of_the_other_layers(device):
    x = noise((2, 4, 10, 12), 0).to(device).requires_grad_()
    blur, integrated = 2 * (3 + 5) * x.numel(), 2 * 3 * 3 * x.numel() // 2
    assert flops_of(nn.GaussianBlur(1.0, (3, 5)), x) == (blur, 2 * blur)
    assert flops_of(nn.IntegratedConv(2, 3, device=device), x) == (integrated, 3 * integrated)
    row = 2 * x.numel()
    for route, rows in (("prepared", 5), ("mask", 20)):  # The host cannot count a bare mask.
        layer = nn.ActiveRowLinear(12, 20, active=ROUTES[route](mask_of(20, 5))).to(device)
        assert flops_of(layer, x) == (20 * row, (20 + 20 + rows) * row)
        layer.exact_input_grad = False
        assert flops_of(layer, x) == (20 * row, (20 + 2 * rows) * row)


@pytest.mark.parametrize("kind", MODELS)
def test_a_symbolic_trace_computes_the_same_bits(device, kind):
    model, x = MODELS[kind]().to(device), noise((2, 3, 20, 21), 0).to(device)
    traced = torch.fx.symbolic_trace(model)
    assert torch.equal(traced(x), model(x))
    assert torch.equal(copy.deepcopy(traced)(x), model(x))
    if kind != "others":
        assert torch.equal(pickle.loads(pickle.dumps(traced))(x), model(x))


def test_a_traced_active_row_layer_trains_as_before():
    model = torch.nn.Sequential(nn.ActiveRowLinear(8, 12, policy=nn.TopRows(0.25, refresh_every=1)))
    traced = torch.fx.symbolic_trace(copy.deepcopy(model))
    for each in (model, traced):
        train(each, ActiveRowAdamW(each.parameters()), range(4))
    assert_close(traced.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("module", "images"),
    [
        (nn.SSIMLoss(), 2),
        (nn.SSIMLoss(reduction="none"), 2),
        (nn.L1SSIMLoss(), 2),
        (nn.MSSSIMLoss(), 2),
        (nn.GaussianBlur(padding="valid"), 1),
        (nn.Conv2d(2, 2, 3), 1),
        (nn.IntegratedConv(2, 3), 1),
        (nn.ActiveRowLinear(8, 6, active=mask_of(6, 2)), 1),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_error_from_a_module_names_the_module(module, images):
    x = noise((1, 3, 5, 5), 0)
    for error, bad in ((ValueError, x), (TypeError, x.cfloat())):
        with pytest.raises(error, match=f"^{type(module).__name__}: "):
            module(*[bad] * images)


@pytest.mark.parametrize(
    "kind",
    [
        pytorch_msssim.SSIM,
        pytorch_msssim.MS_SSIM,
        torchmetrics.StructuralSimilarityIndexMeasure,
        torchmetrics.MultiScaleStructuralSimilarityIndexMeasure,
    ],
)
def test_so_does_one_from_a_drop_in(kind):
    with pytest.raises(ValueError, match=f"^{kind.__name__}: "):
        kind()(torch.ones(9), torch.ones(9))
