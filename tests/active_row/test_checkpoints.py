"""Stored formats, and exact resumption."""

import io

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn, tensor
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.testing import assert_close

from halofuse import ActiveRows
from halofuse.nn import ActiveRowLinear, TopRows
from halofuse.optim import ActiveRowAdamW
from support.active_row import mask_of, train


def through_a_file(value, device="cpu"):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, weights_only=True, map_location=device)


def assert_same(actual, expected):
    if isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_same(actual[key], expected[key])
    elif isinstance(expected, torch.Tensor):
        assert_close(actual, expected, rtol=0, atol=0, check_device=False)
    else:
        assert actual == expected


@pytest.mark.parametrize("bias", [False, True])
def test_the_state_dict_is_that_of_linear(bias):
    ours, theirs = ActiveRowLinear(8, 12, bias, policy=TopRows(0.5)), nn.Linear(8, 12, bias)
    theirs.load_state_dict(through_a_file(ours.state_dict()))
    assert_same(ours.state_dict(), theirs.state_dict())
    theirs.reset_parameters()
    ours.load_state_dict(through_a_file(theirs.state_dict()))
    assert_same(ours.state_dict(), theirs.state_dict())


def network(device="cpu", dtype=torch.float32, seed=0):
    torch.manual_seed(seed)
    model = nn.Sequential(
        ActiveRowLinear(8, 20, policy=TopRows(0.3, refresh_every=3, seed=seed)),
        nn.LayerNorm(20),
        ActiveRowLinear(20, 20, False, active=mask_of(20, 7, seed)),
        ActiveRowLinear(20, 20, False, active=ActiveRows(mask_of(20, 5, seed + 1))),
        ActiveRowLinear(20, 4),
    ).to(device, dtype)
    model[3].weight = model[2].weight
    return model, ActiveRowAdamW(model.parameters(), lr=0.01)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("pause", [0, 6, 14])
def test_resuming_is_exact(hardware, dtype, pause):
    model, optimiser = network(hardware.device, dtype)
    train(model, optimiser, range(pause))
    saved = through_a_file([model.state_dict(), optimiser.state_dict()], hardware.device)
    resumed, resumed_optimiser = network(hardware.device, dtype, seed=1)
    resumed.load_state_dict(saved[0])
    resumed_optimiser.load_state_dict(saved[1])
    train(model, optimiser, range(pause, 22))
    train(resumed, resumed_optimiser, range(pause, 22))
    assert_same(resumed.state_dict(), model.state_dict())
    assert_same(resumed_optimiser.state_dict(), optimiser.state_dict())


@pytest.mark.parametrize("flatten", [False, True])
@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_resuming_through_a_distributed_checkpoint_is_exact(tmp_path, flatten):
    options = StateDictOptions(flatten_optimizer_state_dict=flatten)

    def made(seed):
        model, _ = network(seed=seed)
        model[3].weight = nn.Parameter(model[3].weight.detach().clone())
        groups = [{"params": part.parameters()} for part in (model[1:], model[0])]
        return model, ActiveRowAdamW(groups, lr=0.01)

    def state_of(*both):
        return dict(zip(("model", "optim"), get_state_dict(*both, options=options), strict=True))

    original, resumed = made(0), made(1)
    train(*original, range(7))
    dcp.save(state_of(*original), checkpoint_id=tmp_path)
    dcp.load(state := state_of(*resumed), checkpoint_id=tmp_path)
    set_state_dict(
        *resumed, model_state_dict=state["model"], optim_state_dict=state["optim"], options=options
    )
    for both in (original, resumed):
        train(*both, range(7, 15))
    assert_same([part.state_dict() for part in resumed], [part.state_dict() for part in original])


def test_resuming_with_another_optimiser():
    def run(layer, steps):
        for step in steps:
            train(layer, torch.optim.SGD(layer.parameters(), lr=0.1), [step])
            layer.step_policy()

    layer = ActiveRowLinear(8, 12, policy=TopRows(0.25, refresh_every=2))
    run(layer, range(9))
    resumed = ActiveRowLinear(8, 12)
    resumed.load_state_dict(layer.state_dict())
    resumed.load_rows_state_dict(through_a_file(layer.rows_state_dict()))
    for each in (layer, resumed):
        run(each, range(9, 20))
    assert_same(resumed.state_dict(), layer.state_dict())


def test_a_run_of_linear_and_adamw_can_be_taken_over():
    theirs, ours = nn.Linear(8, 12), ActiveRowLinear(8, 12, active=(mask := mask_of(12, 5)))
    adamw, optimiser = torch.optim.AdamW(theirs.parameters()), ActiveRowAdamW(ours.parameters())
    train(theirs, adamw, range(5))
    ours.load_state_dict(theirs.state_dict())
    optimiser.load_state_dict(through_a_file(adamw.state_dict()))
    train(theirs, adamw, [5])
    train(ours, optimiser, [5])
    assert_close(ours.weight[mask], theirs.weight[mask])
    assert torch.equal(optimiser.state[ours.weight]["row_steps"], 5 + mask)


def version_1():
    """Users hold checkpoints like this one. Never edit it: add the next version beside it."""
    moments = {name: torch.ones(6, 8, dtype=torch.bfloat16) for name in ("exp_avg", "exp_avg_sq")}
    group = {"lr": 0.5, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0}
    policy = {
        "kind": "top_rows",
        "settings": {"share": 0.5, "explore": 0.25, "refresh_every": 2, "decay": 0.9, "seed": 7},
        "steps": 1001,
        "scores": tensor([100.0, 1, 1, 1, 1, 1]),
        "chosen_at": tensor([1000, 1000, 1000, 998, 990, 998]),
    }
    rows = {"version": 1, "mask": torch.arange(6) < 3, "prepared": True, "policy": policy}
    return {
        "state": {0: {"row_steps": tensor([1001, 777, 301, 257, 3, 0]), **moments}},
        "param_groups": [{**group, "capturable": False, "params": [0]}],
        "active_rows": {"version": 1, "layers": {"0.0": rows}},
    }


def version_2():
    """Never edit this either."""
    state = version_1()
    state["param_groups"][0]["active_rows"] = 2, state["active_rows"]["layers"]
    return {**state, "active_rows": {"version": 2}}


def small_layer():
    layer = ActiveRowLinear(8, 6, False, dtype=torch.bfloat16, policy=TopRows(0.1))
    return layer, ActiveRowAdamW(layer.parameters())


@pytest.mark.parametrize("saved", [version_1, version_2])
def test_each_version_opens_and_goes_on_as_it_always_has(saved):
    layer, optimiser = small_layer()
    optimiser.load_state_dict(saved())
    assert_same(optimiser.state_dict(), version_2())
    layer.weight.grad = torch.zeros_like(layer.weight)
    optimiser.step()
    assert optimiser.state[layer.weight]["row_steps"].tolist() == [1002, 778, 302, 257, 3, 0]
    assert layer.active.indices.tolist() == [0, 4, 5]  # The seed breaks the tie of 3 and 5.
    assert ActiveRowLinear(1, 40, policy=TopRows(0.1)).active.indices.tolist() == [0, 15, 24, 28]


def rows_in(state):
    return state["active_rows"]["layers"]["0.0"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: state["active_rows"].update(version=3), "upgrade halofuse"),
        (lambda state: rows_in(state).update(version=2), "upgrade halofuse"),
        (lambda state: state.pop("active_rows"), "must have its 'active_rows' entry"),
        (lambda state: state["active_rows"]["layers"].update({"3.0": {}}), r"rows for \['3.0'\]"),
        (lambda state: rows_in(state).update(mask=mask_of(5, 1)), r"\(6,\); got \(5,\)"),
        (lambda state: rows_in(state)["policy"].update(kind="other"), "must be 'top_rows'"),
        (lambda state: rows_in(state)["policy"].update(scores=tensor([1.0])), "scores must have"),
        (lambda state: state["state"][0].update(row_steps=tensor([1])), "row_steps must have"),
        (lambda state: state["param_groups"][0].update(amsgrad=True), "amsgrad must be False"),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(spoil, message):
    _, optimiser = small_layer()
    before = optimiser.state_dict()
    spoil(state := version_1())
    with pytest.raises(ValueError, match=message):
        optimiser.load_state_dict(state)
    assert_same(optimiser.state_dict(), before)
