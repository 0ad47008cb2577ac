"""However a layer is wrapped, split or cleared, its inactive rows stay, or the step is refused."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune, skip_init
from torch.testing import assert_close

import halofuse
from halofuse.nn import ActiveRowLinear, TopRows
from halofuse.optim import ActiveRowAdamW
from support.active_row import ROUTES, mask_of, normal, train

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")


def rows_of(layer):
    """The weight and the bias side by side, as a forward pass sees them."""
    with torch.no_grad():
        layer.eval()(torch.zeros(8, device=layer.bias.device))
        return torch.cat((layer.weight, layer.bias[:, None]), 1)


def backward(layer, seed=0):
    layer(normal((4, 8), seed).to(layer.bias.device)).relu().square().sum().backward()


@pytest.mark.parametrize("order", [1, -1], ids=["weight first", "bias first"])
@pytest.mark.parametrize("gradients", ["computed", "assigned"])
def test_two_optimisers_do_what_one_does(hardware, order, gradients):
    whole = ActiveRowLinear(8, 12, device=hardware.device, policy=TopRows(0.25, refresh_every=1))
    split = copy.deepcopy(whole)
    one, two = [ActiveRowAdamW(whole.parameters())], [ActiveRowAdamW([split.weight])]
    two.append(ActiveRowAdamW([split.bias]))
    for step in range(9):
        for layer, optimisers in ((whole, one), (split, two[::order])):
            if gradients == "computed":
                backward(layer, step)
            else:
                for parameter in layer.parameters():
                    parameter.grad = hardware.put(normal(parameter.shape, step))
            for optimiser in optimisers:
                optimiser.step()
            layer.zero_grad()
    assert_close(split.state_dict(), whole.state_dict())
    assert split.rows_state_dict()["policy"]["steps"] == 9


def test_optimisers_on_different_schedules_each_keep_their_rows():
    layer, masks = ActiveRowLinear(8, 12), [mask_of(12, 3, seed) for seed in range(2)]
    often, seldom = ActiveRowAdamW([layer.weight]), ActiveRowAdamW([layer.bias])
    for layer.active in masks:
        often.zero_grad()
        layer(normal((4, 8), 0)).sum().backward()
        often.step()
    seldom.step()
    assert torch.equal(often.state[layer.weight]["row_steps"], sum(masks))
    assert torch.equal(seldom.state[layer.bias]["row_steps"], (masks[0] | masks[1]).long())


@pytest.mark.parametrize("order", [1, -1])
def test_step_policy_beside_a_step_advances_the_policy_once(order):
    layer = ActiveRowLinear(8, 12, policy=TopRows(0.25, refresh_every=1))
    optimiser, mask = ActiveRowAdamW([layer.bias]), layer.active.mask
    backward(layer)
    for act in (optimiser.step, layer.step_policy)[::order]:
        act()
    assert layer.rows_state_dict()["policy"]["steps"] == 1
    assert torch.equal(optimiser.state[layer.bias]["row_steps"], mask.long())


@pytest.mark.parametrize("discarded", ["dense", "sparse"])
@pytest.mark.parametrize("is_used_again", [False, True])
def test_a_gradient_that_was_zeroed_in_place_is_gone(hardware, route, discarded, is_used_again):
    layer = ActiveRowLinear(8, 12, device=hardware.device)
    optimiser, before = ActiveRowAdamW(layer.parameters()), rows_of(layer)
    first, second = (hardware.put(torch.arange(12) % 3 == rest) for rest in range(2))
    layer.active = ROUTES[route](first) if discarded == "sparse" else None
    backward(layer)
    layer.zero_grad(set_to_none=False)
    layer.active = ROUTES[route](second)
    if is_used_again:
        backward(layer)
    optimiser.step()
    moved = (rows_of(layer) != before).any(1)
    assert not moved[~second].any()
    assert moved[second].all() or not is_used_again


@pytest.mark.parametrize("owner", ["optimiser", "model"])
def test_a_layer_that_sits_steps_out_trains_alike_however_it_is_cleared(owner):
    def trained(set_to_none):
        torch.manual_seed(0)
        layer = ActiveRowLinear(8, 12, policy=TopRows(0.25, refresh_every=1))
        optimiser = ActiveRowAdamW(layer.parameters())
        for step in range(12):
            (layer if owner == "model" else optimiser).zero_grad(set_to_none)
            if step % 3 == 0:
                backward(layer, step)
            optimiser.step()
        return layer.state_dict(), layer.rows_state_dict()["policy"]["scores"]

    assert_close(trained(False), trained(True), rtol=0, atol=0)


@pytest.mark.parametrize(
    "wrap",
    [
        nn.utils.weight_norm,
        parametrizations.weight_norm,
        lambda layer: copy.deepcopy(parametrizations.weight_norm(layer)),
        lambda layer: prune.l1_unstructured(layer, "weight", 0.1),
    ],
    ids=["hook", "parametrization", "copied", "pruned"],
)
def test_parameters_that_keep_rows_apart_train_by_rows(hardware, wrap):
    layer = wrap(ActiveRowLinear(8, 12, policy=TopRows(0.25, refresh_every=1))).to(hardware.device)
    optimiser = ActiveRowAdamW(layer.parameters())
    for step in range(5):
        before, mask = rows_of(layer), layer.active.mask
        train(layer, optimiser, [step])
        assert torch.equal((rows_of(layer) != before)[:, :-1].any(1), mask)
    assert layer.rows_state_dict()["policy"]["scores"].isfinite().all()


def softplus(layer):
    return parametrize.register_parametrization(layer, "weight", nn.Softplus())


@pytest.mark.parametrize(
    ("wrap", "cause"),
    [
        (lambda layer: nn.utils.weight_norm(layer, dim=1), "WeightNorm"),
        (lambda layer: parametrizations.weight_norm(layer, dim=None), "WeightNorm"),
        (nn.utils.spectral_norm, "SpectralNorm"),
        (parametrizations.spectral_norm, "SpectralNorm"),
        (softplus, "Softplus"),
    ],
)
def test_rows_that_may_be_coupled_are_refused_before_anything_changes(wrap, cause):
    model = nn.Sequential(nn.Linear(8, 8), wrap(ActiveRowLinear(8, 12)))
    optimiser = ActiveRowAdamW(model.parameters())
    train(model, optimiser, [0])  # With all rows active there is nothing to keep still.
    model[1].active = mask_of(12, 3)
    before = copy.deepcopy([*model.parameters(), *optimiser.state.values()])
    with pytest.raises(RuntimeError, match=f"has the parametrization {cause}"):
        train(model, optimiser, [1])
    assert_close([*model.parameters(), *optimiser.state.values()], before, rtol=0, atol=0)


def test_naming_the_rows_lifts_the_refusal():
    layer = softplus(ActiveRowLinear(8, 12, active=(mask := mask_of(12, 3))))
    before = rows_of(layer)
    backward(layer)
    ActiveRowAdamW(layer.parameters()).step(active=dict.fromkeys(layer.parameters(), mask))
    assert torch.equal((rows_of(layer) != before).any(1), mask)


def test_skip_init(hardware, route):
    active = ROUTES[route](hardware.put(mask_of(12, 3)))
    layer = skip_init(ActiveRowLinear, 8, 12, active=active, device=hardware.device)
    assert layer.active is active
    layer.reset_parameters()
    before = rows_of(layer)
    train(layer, ActiveRowAdamW(layer.parameters()), [0])
    assert torch.equal((rows_of(layer) != before).any(1).cpu(), mask_of(12, 3))
    for kind in (halofuse.nn.Conv2d, halofuse.nn.IntegratedConv):
        sizes = (3, 3, 3) if kind is halofuse.nn.Conv2d else (3, 3)
        assert not any(parameter.is_meta for parameter in skip_init(kind, *sizes).parameters())
