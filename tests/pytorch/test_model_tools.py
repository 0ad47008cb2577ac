"""Our layers under the tools that people point at a whole model."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close

from halofuse import nn
from halofuse.optim import ActiveRowAdamW
from support.active_row import mask_of, train
from support.images import noise


def plain_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 1),
        torch.nn.Conv2d(4, 4, 7, padding=3, groups=4),
        torch.nn.Conv2d(4, 8, (3, 5), stride=2, dilation=(2, 1), groups=4, bias=False),
        torch.nn.Conv2d(8, 8, 5, padding="same", groups=8, padding_mode="reflect"),
    )


def other_layers():
    return torch.nn.Sequential(
        nn.GaussianBlur((0.8, 1.5)),
        torch.nn.Conv2d(3, 4, 1),
        nn.IntegratedConv(2, 3),
        torch.nn.AdaptiveAvgPool2d(1),
        torch.nn.Flatten(),
        nn.ActiveRowLinear(2, 6, active=mask_of(6, 2)),
    )


MODELS = {
    "auto": lambda: nn.convert(plain_model()),
    "native": lambda: nn.convert(plain_model(), backend="native"),
    "others": other_layers,
}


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
