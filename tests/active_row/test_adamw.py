"""The kernel of ActiveRowAdamW's step, against the formula in float64."""

import pytest
import torch
from torch.testing import assert_close

import halofuse
from halofuse.optim import ActiveRowAdamW
from support.active_row import DTYPES, mask_of, normal

SETTINGS = {"lr": 0.1, "betas": (0.8, 0.999), "eps": 1e-6, "weight_decay": 0.3}


def reference(value, first, second, gradient, steps, lr, betas, eps, weight_decay):
    value, first, second, gradient = (t.double() for t in (value, first, second, gradient))
    age = steps.double().view(-1, *[1] * (value.ndim - 1))
    first = betas[0] * first + (1 - betas[0]) * gradient
    second = betas[1] * second + (1 - betas[1]) * gradient**2
    spread = (second / (1 - betas[1] ** age)).sqrt() + eps
    change = float(lr) * first / (1 - betas[0] ** age) / spread
    return value * (1 - float(lr) * weight_decay) - change, first, second


def tensors_of(shape, dtype=torch.float32):
    """The parameter, its moments and its gradient."""
    value, first, second, gradient = (normal(shape, seed) for seed in range(4))
    return [t.to(dtype) for t in (value, first, second.square() + 0.1, gradient)]


def optimiser_of(backend, tensors, steps, **settings):
    value, first, second, gradient = map(backend.put, tensors)
    value.requires_grad_().grad = gradient
    optimiser = ActiveRowAdamW([value], **SETTINGS | settings)
    optimiser.state[value].update(exp_avg=first, exp_avg_sq=second, row_steps=backend.put(steps))
    return optimiser, value


def check_step(backend, tensors, mask, steps=None, **settings):
    steps = torch.arange(len(tensors[0])) % 7 if steps is None else steps
    optimiser, value = optimiser_of(backend, tensors, steps, **settings)
    optimiser.step(active=None if mask is None else {value: backend.put(mask)})

    state, moved = optimiser.state[value], torch.ones_like(steps).bool() if mask is None else mask
    assert torch.equal(state["row_steps"].cpu(), steps + moved)
    actual = (t.detach().cpu() for t in (value, state["exp_avg"], state["exp_avg_sq"]))
    expected = reference(*tensors, steps + 1, **SETTINGS | settings)
    arithmetic = 1e-12 if value.dtype is torch.float64 else 1e-6
    for ours, exact, before in zip(actual, expected, tensors, strict=False):
        rounding = torch.finfo(ours.dtype).eps / 2
        assert_close(
            ours[moved].double(), exact[moved], rtol=rounding + arithmetic, atol=arithmetic
        )
        assert torch.equal(ours[~moved], before[~moved])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(300,), (37, 9), (9, 300), (3, 2100), (5, 0), (0, 5)], ids=str)
def test_rows_of_any_length(backend, shape, dtype):
    check_step(backend, tensors_of(shape, dtype), mask_of(shape[0], shape[0] * 2 // 3))


def test_counted_rows_go_on_without_a_mask(backend):
    check_step(backend, tensors_of((6, 20)), None)


@pytest.mark.parametrize("odd_one", range(4))
def test_each_tensor_has_its_own_strides(backend, odd_one):
    tensors = tensors_of((6, 3, 4, 5))
    tensors[odd_one] = tensors[odd_one].permute(2, 0, 3, 1).contiguous().permute(1, 3, 0, 2)
    check_step(backend, tensors, mask_of(12, 7)[::2])


def test_moments_wider_than_their_parameter(backend):
    value, first, second, gradient = tensors_of((6, 20))
    check_step(backend, [value.bfloat16(), first, second, gradient.bfloat16()], mask_of(6, 4))


@pytest.mark.parametrize("betas", [(0.0, 0.0), (0.9, 0.99999)], ids=str)
def test_the_bias_correction_at_any_age(backend, betas):
    steps = torch.tensor([0, 1, 2, 999, 65535, 10**6, 2**40])
    check_step(backend, tensors_of((7, 8)), None, steps, betas=betas)


@pytest.mark.parametrize("is_beside", [False, True])
def test_a_learning_rate_in_a_tensor(backend, is_beside):
    lr = torch.tensor([0.25])
    check_step(backend, tensors_of((6, 20)), mask_of(6, 4), lr=backend.put(lr) if is_beside else lr)


def test_a_step_is_one_kernel(backend):
    optimiser, value = optimiser_of(backend, tensors_of((6, 20)), torch.zeros(6, dtype=torch.int64))
    account = halofuse.explain(optimiser.step, active={value: backend.put(mask_of(6, 4))})
    assert [choice.kernel for choice in account.choices if choice.ran] == ["active_row_adamw"]


def test_autograd_sees_the_step(hardware):
    optimiser, value = optimiser_of(
        hardware, tensors_of((6, 20)), torch.zeros(6, dtype=torch.int64)
    )
    loss = value.square().sum()
    optimiser.step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_state_on_another_device_is_refused(hardware):
    optimiser, value = optimiser_of(
        hardware, tensors_of((6, 20)), torch.zeros(6, dtype=torch.int64)
    )
    optimiser.state[value]["exp_avg"] = torch.empty(6, 20, device="meta")
    with pytest.raises(RuntimeError, match=r"must be on its device, .*; got meta"):
        optimiser.step()


def test_a_compiled_step(hardware):
    steps = torch.zeros(6, dtype=torch.int64)
    (eager, expected), (other, actual) = (
        optimiser_of(hardware, tensors_of((6, 20)), steps) for _ in range(2)
    )
    eager.step()
    torch.compile(other.step, backend="aot_eager")()
    assert torch.equal(actual, expected)
