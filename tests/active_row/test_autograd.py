"""The operator among PyTorch's machinery, and what it refuses."""

import copy
import itertools
import pickle
import re
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import halofuse
from halofuse import ActiveRows, active_row_grad_input, active_row_grad_weight, active_row_linear
from support.active_row import ROUTES, assert_gradients, gradients, mask_of, operands, reference


@pytest.mark.parametrize("count", [5, 12])
@pytest.mark.parametrize("exact", [False, True])
def test_any_subset_of_the_gradients(backend, route, exact, count):
    *tensors, grad_y = (backend.put(t) for t in operands((2, 9), 8, 12))
    mask = mask_of(12, count)
    active = ROUTES[route](backend.put(mask))
    expected = list(reference(*tensors[:2], grad_y, mask))
    if exact:
        expected[0] = reference(*tensors[:2], grad_y, torch.ones_like(mask))[0]
    for wanted in itertools.product([False, True], repeat=3):
        leaves = [t.detach().requires_grad_(w) for t, w in zip(tensors, wanted, strict=True)]
        y = active_row_linear(*leaves, active, exact_input_grad=exact)
        assert torch.equal(y, F.linear(*tensors))
        assert y.requires_grad == any(wanted)
        if any(wanted):
            y.backward(grad_y)
        for leaf, gradient in zip(leaves, expected, strict=True):
            if leaf.requires_grad:
                assert_close(leaf.grad.cpu(), gradient.float())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("count", [7, 20])
def test_autocast(backend, route, dtype, count):
    x, weight, bias, grad_y = (backend.put(t) for t in operands((3, 11), 16, 20))
    mask, grad_y = backend.put(mask_of(20, count)), grad_y.to(dtype)
    with torch.autocast(backend.device, dtype):
        y = active_row_linear(x, weight.requires_grad_(), bias, mask)
        assert_close(y, F.linear(x, weight, bias), rtol=0, atol=0)
        actual = gradients(x, weight, bias, grad_y, ROUTES[route](mask))
    assert all(gradient.dtype is torch.float32 for gradient in actual)
    assert_gradients(actual, x.to(dtype), weight.to(dtype), grad_y, mask)


def test_autocast_spares_float64_and_the_gradient_functions(route):
    x, weight, bias, grad_y = operands((9,), 8, 12)
    mask = mask_of(12, 5)
    with torch.autocast("cpu"):
        wide = gradients(*(t.double() for t in (x, weight, bias, grad_y)), ROUTES[route](mask))
        grad_x = active_row_grad_input(grad_y, weight, ROUTES[route](mask))
    assert_gradients(wide, x.double(), weight, grad_y, mask)
    assert_gradients((grad_x, None, None), x, weight, grad_y, mask)


@pytest.mark.parametrize("batch", [(), (4,), (2, 3)], ids=str)
def test_an_in_place_activation_and_no_bias(route, batch):
    x, weight, _, _ = operands(batch, 8, 12)
    mask = mask_of(12, 5)
    y = active_row_linear(x, weight.requires_grad_(), None, ROUTES[route](mask)).relu_()
    y.sum().backward()
    assert_gradients((None, weight.grad, None), x, weight, (y > 0).float(), mask)


def test_a_mask_that_changes_before_the_backward_pass():
    x, weight, bias, grad_y = operands((4,), 8, 12)
    mask = mask_of(12, 5)
    bare, prepared = (
        active_row_linear(x, weight.requires_grad_(), bias, active)
        for active in (mask, ActiveRows(mask))
    )
    mask.logical_not_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        bare.backward(grad_y)
    prepared.backward(grad_y)
    assert_gradients((None, weight.grad, None), x, weight, grad_y, ~mask)


def test_active_rows_is_a_value(backend):
    mask = backend.put(torch.tensor([False, True, True, False, True]))
    with torch.inference_mode():
        rows = ActiveRows(mask)
    rows.mask.zero_()
    rows.indices.zero_()
    grad_y = backend.put(torch.ones(2, 5))
    for same in (rows, copy.deepcopy(rows), pickle.loads(pickle.dumps(rows))):
        assert (same.count, same.indices.tolist()) == (3, [1, 2, 4])
        assert torch.equal(same.mask, mask)
        assert active_row_grad_weight(grad_y, grad_y, same)[1].tolist() == [0, 2, 2, 0, 2]


X, WEIGHT, BIAS, GRAD_Y = operands((4,), 8, 12)
MASK = mask_of(12, 5)
CALLS = {
    "active_row_linear": lambda active: active_row_linear(X, WEIGHT, BIAS, active),
    "active_row_grad_weight": lambda active: active_row_grad_weight(X, GRAD_Y, active),
    "active_row_grad_input": lambda active: active_row_grad_input(GRAD_Y, WEIGHT, active),
}


@pytest.mark.parametrize("op", CALLS)
@pytest.mark.parametrize(
    ("active", "error", "message"),
    [
        (MASK[:11], ValueError, "have an element for each output, (12,); got (11,)"),
        (ActiveRows(MASK[:11]), ValueError, "have an element for each output, (12,); got (11,)"),
        (MASK[None], ValueError, "have an element for each output, (12,); got (1, 12)"),
        (MASK.float(), TypeError, "be bool, a mask of the rows; got torch.float32"),
        (torch.arange(3), TypeError, "be bool, a mask of the rows; got torch.int64"),
        (MASK.to("meta"), ValueError, "be on the operands' device, cpu; got meta"),
        (MASK.tolist(), TypeError, "be a bool tensor or ActiveRows; got list"),
        (None, TypeError, "be a bool tensor or ActiveRows; got None"),
    ],
)
def test_a_bad_mask(op, active, error, message):
    with pytest.raises(error, match=re.escape(f"{op}: active must {message}")):
        CALLS[op](active)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (active_row_linear, (X.numpy(), WEIGHT, BIAS, MASK), TypeError, "x must be a tensor"),
        (active_row_linear, (X.long(), WEIGHT, BIAS, MASK), TypeError, "x must be floating point"),
        (active_row_linear, (X[0, 0], WEIGHT, BIAS, MASK), ValueError, "x must have at least one"),
        (active_row_linear, (X, WEIGHT.t(), BIAS, MASK), ValueError, "weight must have the shape"),
        (
            active_row_linear,
            (X, WEIGHT.half(), BIAS, MASK),
            TypeError,
            "weight must have the dtype",
        ),
        (active_row_linear, (X, WEIGHT, BIAS[:1], MASK), ValueError, "bias must have the shape"),
        (active_row_linear, (X, WEIGHT, BIAS.half(), MASK), TypeError, "bias must have the dtype"),
        (active_row_grad_weight, (X[:3], GRAD_Y, MASK), ValueError, "grad_y must have the leading"),
        (active_row_grad_weight, (X, GRAD_Y.half(), MASK), TypeError, "grad_y must have the dtype"),
        (active_row_grad_input, (GRAD_Y, WEIGHT[1:], MASK), ValueError, "weight must have the"),
        (ActiveRows, (MASK.byte(),), TypeError, "mask must be bool; got torch.uint8"),
        (ActiveRows, (MASK[None],), ValueError, "mask must have one axis"),
        (ActiveRows, ([True],), TypeError, "mask must be a tensor; got list"),
    ],
)
def test_other_bad_arguments(function, arguments, error, message):
    with pytest.raises(error, match=f"{function.__name__}: {message}"):
        function(*arguments)


def test_the_names_come_without_torch():
    assert "ActiveRows" in halofuse.__all__
    code = "import sys; from halofuse import ActiveRows; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
