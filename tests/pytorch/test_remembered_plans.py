"""An eager call runs what an earlier one planned, so all that a plan depends on must be its key."""

import gc
import weakref
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

import halofuse
from halofuse._base import core, plan
from halofuse._torch import operator
from halofuse._torch.ssim import SSIM
from support.host import host_with
from support.images import LAYOUTS, pair
from support.operators import CASES, OPERATORS, each, step, upstream_like

X, Y = pair((2, 3, 14, 15))
PLACES = {"x": 0}


@each(OPERATORS)
def test_a_second_call_is_neither_checked_nor_planned_again(device, case):
    first = step(case, case.tensors(device=device))
    with mock.patch.object(operator.Entry, "remembered") as planned:
        assert_close(step(case, case.tensors(device=device)), first, rtol=0, atol=0)
    assert not planned.called


@pytest.mark.parametrize(
    "name", ["l1_ssim_loss", "ssim-map", "conv2d-depthwise", "active_row_linear"]
)
def test_a_usual_backward_pass_looks_nothing_up(device, name):
    case = OPERATORS[name]
    expected = step(case, case.tensors(device=device))[1]
    tensors = case.tensors(device=device)
    result = case(*tensors)[0]
    with mock.patch.object(operator.Entry, "__call__", side_effect=AssertionError):
        gradients = torch.autograd.grad(result, tensors[: case.sources], upstream_like(result))
    assert_close(gradients, expected, rtol=0, atol=0)


@each(CASES)
def test_a_plan_keeps_no_tensor_alive(case):
    tensors = case.tensors(3)
    references = [weakref.ref(tensor) for tensor in tensors]
    step(case, tensors)
    del tensors
    if any(reference() is not None for reference in references):
        gc.collect()  # A first import within the call leaves its frames in a cycle.
    assert [reference() for reference in references] == [None] * len(references)


@each(CASES)
def test_tensors_read_by_their_attributes_as_before_torch_2_10(device, case):
    tensors = case.tensors(device=device)
    with host_with(exchange_api=None):
        by_attributes = step(case, tensors)
    assert_close(by_attributes, step(case, tensors), rtol=0, atol=0)


@pytest.mark.skipif(not hasattr(torch.Tensor, "const_data_ptr"), reason="torch has no way")
@pytest.mark.parametrize("lent", [{}, {"exchange_api": None}], ids=["exchange", "attributes"])
@each(OPERATORS)
def test_copy_on_write_inputs_stay_shared(device, case, lent):
    if case is OPERATORS["conv2d-vendor"]:
        pytest.skip("PyTorch runs it")
    originals = case.tensors(device=device)
    lazy = [t.detach()._lazy_clone().requires_grad_(t.requires_grad) for t in originals]
    with host_with(**lent):
        actual = step(case, lazy)
    assert all(map(torch._C._is_cow_tensor, lazy))
    assert_close(actual, step(case, originals), rtol=0, atol=0)


def test_calls_that_differ_have_different_fingerprints():
    tensors = [X, X[:1], X.half(), LAYOUTS["interleaved"](X), X.clone().requires_grad_(), None]
    values = [
        1,
        1.0,
        True,
        "1",
        (1,),
        ((1,),),
        (1, 1),
        None,
        torch.half,
        0.0,
        -0.0,
    ]
    calls = [(tensor, value) for tensor in [*tensors, X.numpy()] for value in values]
    named = [{"x": x, name: value} for x, value in calls for name in ("k1", "k2")]
    keys = [core.fingerprint(PLACES, call) for call in (*calls, *named)]
    assert all(keys)
    assert len(set(keys)) == len(keys)
    assert core.fingerprint(PLACES, (X, 1)) == core.fingerprint(PLACES, (Y, 1))


@pytest.mark.parametrize("value", [torch.ones(3), 2**70, object(), [[[[[[1]]]]]]], ids=type)
def test_a_value_that_could_change_unseen_is_never_a_key(value):
    assert core.fingerprint(PLACES, (X, value)) is None
    assert core.fingerprint(PLACES, {"x": X, "window": value}) is None


def test_taps_that_change_in_place():
    for taps in (
        [1.0, 2.0, 1.0],
        torch.tensor([1.0, 2.0, 1.0]),
        torch.tensor([1.0, 2.0, 1.0]).numpy(),
    ):
        halofuse.ssim(X, Y, window=taps)
        taps[0] = 5.0
        assert halofuse.ssim(X, Y, window=taps) == halofuse.ssim(X, Y, window=(5.0, 2.0, 1.0))


def test_grad_mode_is_part_of_the_key():
    x = X.clone().requires_grad_()
    for is_enabled in (True, False, True):
        with torch.set_grad_enabled(is_enabled):
            assert halofuse.ssim(x, Y).requires_grad == is_enabled


def test_ever_new_options_take_no_more_memory():
    with mock.patch.object(plan, "_MOST_REMEMBERED", 8):
        for index in range(30):
            halofuse.l1_ssim_loss(X, Y, ssim_weight=index / 31)
        assert 0 < len(SSIM._runners) <= 8


def test_a_data_set_of_many_sizes_is_planned_once():
    canvas = torch.zeros(60, 60)
    images = [canvas[:rows, :columns] for rows in range(11, 51) for columns in range(11, 51)]
    SSIM._runners.clear()
    for image in images:
        halofuse.ssim(image, image)
    with mock.patch.object(operator.Entry, "remembered") as planned:
        for image in images:
            halofuse.ssim(image, image)
    assert not planned.called
