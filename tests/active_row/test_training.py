"""The layer, its policy and the optimiser."""

import copy
import functools
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import halofuse
from halofuse.nn import ActiveRowLinear, TopRows
from halofuse.optim import ActiveRowAdamW
from support.active_row import ROUTES, mask_of, normal, train

SETTINGS = {"lr": 0.01, "betas": (0.8, 0.99), "eps": 1e-6, "weight_decay": 0.1}


def moved_rows(layer, act):
    before = layer.weight.detach().clone()
    act()
    return (layer.weight != before).any(1)


@pytest.mark.parametrize("rows", [*ROUTES, "unset", "policy"])
@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_all_rows_train_as_linear_with_adamw(hardware, rows, dtype, limit):
    def network(linear):
        torch.manual_seed(0)
        return nn.Sequential(linear(8, 12), nn.ReLU(True), nn.LayerNorm(12), linear(12, 5, False))

    like = hardware.put(torch.zeros((), dtype=dtype))
    ours, theirs = network(ActiveRowLinear).to(like), network(nn.Linear).to(like)
    for layer in ours[::3]:
        if rows in ROUTES:
            layer.active = ROUTES[rows](like.new_ones(layer.out_features, dtype=torch.bool))
        elif rows == "policy":
            layer.policy = TopRows(1.0, refresh_every=3)
    train(ours, ActiveRowAdamW(ours.parameters(), **SETTINGS), range(20))
    train(theirs, torch.optim.AdamW(theirs.parameters(), **SETTINGS), range(20))
    assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=limit)


def test_each_row_has_an_adamw_of_its_own(hardware, route):
    weight = hardware.put(normal((6, 4), 0)).requires_grad_()
    rows = [row.clone().requires_grad_() for row in weight.detach()]
    ours, theirs = ActiveRowAdamW([weight], **SETTINGS), torch.optim.AdamW(rows, **SETTINGS)
    counts = torch.zeros(6, dtype=torch.int64)
    for step in range(15):
        mask = mask_of(6, step % 4, step)
        weight.grad = hardware.put(normal((6, 4), step + 1).masked_fill(~mask[:, None], torch.nan))
        for row, gradient, active in zip(rows, weight.grad, mask, strict=True):
            row.grad = gradient if active else None
        ours.step(active={weight: ROUTES[route](hardware.put(mask))})
        theirs.step()
        counts += mask
    assert_close(weight, torch.stack(rows))
    assert torch.equal(ours.state[weight]["row_steps"].cpu(), counts)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_inactive_rows_and_their_moments_do_not_move(hardware, route, dtype):
    layer = ActiveRowLinear(8, 12, device=hardware.device, dtype=dtype)
    optimiser = ActiveRowAdamW(layer.parameters(), **SETTINGS)
    train(layer, optimiser, range(3))
    mask = hardware.put(mask_of(12, 5))
    layer.active = ROUTES[route](mask)

    def stored():
        moments = ("exp_avg", "exp_avg_sq")
        each = ((p, *(optimiser.state[p][name] for name in moments)) for p in layer.parameters())
        return [tensor.detach().clone() for tensors in each for tensor in tensors]

    before = stored()
    train(layer, optimiser, range(3, 7))
    for old, new in zip(before, stored(), strict=True):
        assert torch.equal(old[~mask], new[~mask])
        assert not torch.equal(old[mask], new[mask])
    assert torch.equal(optimiser.state[layer.bias]["row_steps"], 3 + 4 * mask)


@pytest.mark.parametrize("clear", [None, "optimiser", "model"])
def test_a_step_updates_the_rows_that_its_gradient_came_from(route, clear):
    layer = ActiveRowLinear(8, 12)
    optimiser = ActiveRowAdamW(layer.parameters())
    first, second, later = (mask_of(12, 3, seed) for seed in range(3))
    for mask in (first, second):
        if clear == "optimiser":
            optimiser.zero_grad(set_to_none=False)
        elif clear == "model":
            layer.zero_grad()
        layer.active = ROUTES[route](held := mask.clone())
        layer(normal((4, 8), 0)).sum().backward()
        held.copy_(later)
    layer.active = later
    assert torch.equal(moved_rows(layer, optimiser.step), second if clear else first | second)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant):
    layer = ActiveRowLinear(8, 12, policy=TopRows(0.25, refresh_every=1))
    optimiser = ActiveRowAdamW(layer.parameters())
    for step in range(3):
        optimiser.zero_grad()
        mask, x = layer.active.mask, normal((4, 8), step).requires_grad_()
        checkpoint(layer, x, use_reentrant=reentrant).square().sum().backward()
        assert torch.equal(moved_rows(layer, optimiser.step), mask)


def assigned(layer):
    with torch.device("meta"):
        empty = ActiveRowLinear(8, 12, policy=layer.policy)
    empty.load_state_dict(layer.state_dict(), assign=True)
    return empty


@pytest.mark.parametrize(
    "remake", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), nn.Module.double, assigned]
)
def test_the_optimiser_finds_a_layer_however_it_was_made(remake):
    layer = remake(ActiveRowLinear(8, 12, policy=TopRows(0.25)))
    optimiser = ActiveRowAdamW(layer.parameters())
    moved = moved_rows(layer, lambda: train(layer, optimiser, range(2)))
    assert layer.active.count == 3
    assert torch.equal(moved, layer.active.mask)


def masks_under(policy, norms, steps, optimiser=ActiveRowAdamW):
    """The masks of a layer whose rows have these gradient norms."""
    layer = ActiveRowLinear(1, len(norms), policy=policy)
    stepper, masks = optimiser(layer.parameters(), lr=0.1), []
    for _ in range(steps):
        masks.append(layer.active.mask)
        stepper.zero_grad()
        layer(torch.ones(1)).backward(norms)
        stepper.step()
        if optimiser is not ActiveRowAdamW:
            layer.step_policy()
    return torch.stack(masks)


@pytest.mark.parametrize("optimiser", [ActiveRowAdamW, torch.optim.SGD])
def test_the_policy_keeps_the_top_rows_and_visits_the_rest_in_turn(optimiser):
    policy = TopRows(0.25, explore=0.4, refresh_every=2)
    masks = masks_under(policy, torch.arange(20.0), 40, optimiser)
    assert (masks.sum(1) == 5).all()
    assert torch.equal(masks[::2], masks[1::2])
    assert (masks[:8:2].sum(0) == 1).all()  # First it measures every row.
    assert masks[8:, 17:].all()
    assert masks[8:26].any(0).all()


def test_the_running_norm_leaves_out_an_overflow():
    layer = ActiveRowLinear(2, 2, policy=TopRows(1.0, decay=0.75))
    for gradient in ([[3.0, 4], [torch.nan, 0]], [[torch.inf, 0], [0, 2]], [[0.0, 1], [6, 8]]):
        layer.weight.grad = torch.tensor(gradient)
        layer.step_policy()
    assert layer.rows_state_dict()["policy"]["scores"].tolist() == [4, 4]


def test_the_policy_depends_on_nothing_but_its_state():
    def masks(global_seed, seed):
        torch.manual_seed(global_seed)
        return masks_under(TopRows(0.2, refresh_every=1, seed=seed), torch.ones(30), 12)

    assert torch.equal(masks(0, seed=5), masks(1, seed=5))
    assert not torch.equal(masks(0, seed=5), masks(0, seed=6))
    after_ours = torch.get_rng_state()
    torch.manual_seed(0)
    nn.Linear(1, 30)
    assert torch.equal(torch.get_rng_state(), after_ours)


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("set_to_none", [True, False])
def test_training_without_stepping_the_policy_is_refused(hardware, set_to_none, is_compiled):
    layer = ActiveRowLinear(8, 12, policy=TopRows(0.5)).to(hardware.device)
    model = torch.compile(layer, backend="aot_eager", fullgraph=True) if is_compiled else layer
    optimiser = torch.optim.AdamW(layer.parameters(), fused=True)
    optimiser.zero_grad = functools.partial(optimiser.zero_grad, set_to_none)
    with pytest.raises(RuntimeError, match=r"last 50 gradients.* call step_policy\(\)"):
        train(model, optimiser, range(50))

    layer.policy = None
    assert torch.equal(
        moved_rows(layer, lambda: train(model, torch.optim.SGD(layer.parameters()), range(60))),
        layer.active.mask,
    )


def test_any_number_of_passes_may_come_between_a_policys_steps():
    layer = ActiveRowLinear(8, 12, policy=TopRows(0.5))
    optimiser, x = torch.optim.SGD(layer.parameters()), normal((6, 8), 0).requires_grad_()
    for _ in range(2):
        for _ in range(60):
            torch.autograd.grad(layer(x).sum(), x)
        for _ in range(60):
            layer(x).sum().backward()
        optimiser.step()
        layer.step_policy()
        optimiser.zero_grad()
    assert layer.rows_state_dict()["policy"]["steps"] == 2


def test_a_grad_scaler_changes_neither_the_rows_nor_the_result():
    plain = ActiveRowLinear(8, 12, policy=TopRows(0.25, refresh_every=2))
    scaled = copy.deepcopy(plain)
    train(plain, ActiveRowAdamW(plain.parameters()), range(12))
    optimiser, scaler = ActiveRowAdamW(scaled.parameters()), torch.amp.GradScaler("cpu")
    for step in range(12):
        for factor in (torch.inf, 1):  # Every other step overflows, and is skipped.
            optimiser.zero_grad()
            loss = (scaled(normal((6, 8), step)) - 1).square().mean()
            scaler.scale(loss * factor).backward()
            scaler.step(optimiser)
            scaler.update()
    assert_close(scaled.state_dict(), plain.state_dict(), rtol=0, atol=0)


def test_bad_arguments():
    layer, mask = ActiveRowLinear(8, 12), mask_of(12, 3)
    for active, error in (
        (mask[1:], ValueError),
        (halofuse.ActiveRows(mask[1:]), ValueError),
        (mask.to("meta"), ValueError),
        (mask.float(), TypeError),
    ):
        with pytest.raises(error, match="ActiveRowLinear: active must"):
            layer.active = active
        with pytest.raises(error, match="ActiveRowAdamW: active must"):
            ActiveRowAdamW(layer.parameters()).step(active={layer.weight: active})
    with pytest.raises(ValueError, match="must be one of this optimiser's parameters"):
        ActiveRowAdamW([layer.bias]).step(active={layer.weight: mask})
    with pytest.raises(ValueError, match="set policy to None first"):
        ActiveRowLinear(8, 12, active=mask, policy=TopRows(0.5))
    with pytest.raises(TypeError, match="policy must be TopRows or None; got float"):
        layer.policy = 0.5
    for name, value in {
        "share": 0,
        "explore": 2,
        "refresh_every": 0,
        "decay": 1,
        "seed": -1,
    }.items():
        with pytest.raises(ValueError, match=f"TopRows: {name} must be"):
            TopRows(**{"share": 0.5, name: value})
    for name, value in {"lr": -1, "eps": torch.nan, "betas": (0.9, 1), "weight_decay": -1}.items():
        with pytest.raises(ValueError, match=f"ActiveRowAdamW: .*{name} must be"):
            ActiveRowAdamW(layer.parameters(), **{name: value})


def test_training_needs_no_operator_that_mps_lacks_in_torch_2_7():
    seen = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.add(function.overloadpacket.__name__.rstrip("_"))
            return function(*args, **kwargs or {})

    layer = ActiveRowLinear(8, 12)
    layer.policy = TopRows(0.5, refresh_every=1)
    optimiser = ActiveRowAdamW(layer.parameters())
    layer(normal((6, 8), 0).float()).sum().backward()
    with Recorder():
        optimiser.step()
    assert "index_select" in seen
    assert "index_copy" not in seen
