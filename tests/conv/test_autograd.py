"""What both operators owe autograd, autocast and CUDA, and the choice that "auto" makes."""

from functools import partial
from unittest import mock

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import halofuse
from halofuse._base.operators import CONV2D
from halofuse._torch.conv_choice import lack_for_auto
from halofuse._torch.tensors import spec
from support.conv import (
    depthwise_tensors,
    integrated_tensors,
    laid_out,
    normal,
    value_and_gradients,
)

native = partial(halofuse.conv2d, backend="native")


def case(name, shape):
    """An operator, its tensors, and an upstream gradient."""
    channels = shape[1]
    if name == "integrated":
        return halofuse.integrated_conv, integrated_tensors(shape, (3, 5)), normal(shape, 4)
    input, weight, bias = depthwise_tensors(shape, (7, 7))
    if name == "dense":
        weight = normal((channels, channels, 3, 3), 2)
    function = partial(native, padding="same", groups=1 if name == "dense" else channels)
    return function, [input, weight, bias], normal(shape, 4)


def step_on(backend, name, shape):
    function, tensors, upstream = case(name, shape)
    placed = [backend.put(t) for t in tensors]
    return placed, partial(value_and_gradients, function, placed, backend.put(upstream))


each_case = pytest.mark.parametrize("name", ["depthwise", "dense", "integrated"])


@each_case
def test_gradients_repeat_bit_for_bit(backend, name):
    tensors, step = step_on(
        backend, name, (2, 2, 12, 20) if backend.is_emulated else (5, 6, 70, 110)
    )
    before, first = [t.clone() for t in tensors], step()
    threads = torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            assert_close(step(), first, rtol=0, atol=0)
    finally:
        torch.set_num_threads(threads)
    assert_close(tensors, before, rtol=0, atol=0)


@each_case
def test_only_the_inputs_are_saved(name):
    function, tensors, _ = case(name, (1, 2, 8, 8))
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        function(*(t.requires_grad_() for t in tensors))
    assert [t.data_ptr() for t in saved] == [t.data_ptr() for t in tensors]


@each_case
def test_the_output_may_be_changed_in_place(name):
    function, tensors, upstream = case(name, (1, 2, 8, 8))
    expected = value_and_gradients(lambda *t: function(*t).relu(), tensors, upstream)
    assert_close(value_and_gradients(lambda *t: function(*t).relu_(), tensors, upstream), expected)


@pytest.mark.parametrize("choice", ["auto", "native"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64], ids=str)
def test_autocast_is_pytorchs(tuned, dtype, choice):
    input, *parameters = depthwise_tensors(
        (2, 4, 9, 9), (7, 7), torch.promote_types(dtype, torch.float32)
    )
    tensors = [tuned.put(t) for t in (input.to(dtype), *parameters)]

    def step(function):
        def forward(*tensors):
            with torch.autocast(tuned.device, torch.bfloat16):
                return function(*tensors, padding=3, groups=4)

        return value_and_gradients(forward, tensors, tuned.put(normal(input.shape, 4)))

    ours = step(partial(halofuse.conv2d, backend=choice))
    for actual, expected in zip(ours, step(F.conv2d), strict=True):
        assert_close(actual, expected, rtol=0, atol=0.02 * expected.abs().max().item())


@pytest.mark.parametrize(
    ("weight", "options", "layout", "is_ours"),
    [
        ((8, 1, 13, 13), {"groups": 8}, "planar", True),
        ((8, 1, 5, 5), {"groups": 8, "stride": 2}, "interleaved", True),
        ((8, 1, 5, 5), {"groups": 8, "stride": (1, 3)}, "planar", False),
        ((8, 1, 3, 3), {"groups": 8, "dilation": 2}, "interleaved", True),
        ((8, 1, 3, 3), {"groups": 8, "dilation": 32, "padding": 32}, "planar", False),
        ((8, 1, 3, 3), {"groups": 8}, "planar", True),
        ((8, 1, 3, 3), {"groups": 8}, "interleaved", False),
        ((8, 1, 1, 7), {"groups": 8}, "planar", False),
        ((16, 1, 7, 7), {"groups": 8}, "planar", False),
        ((8, 8, 3, 3), {}, "planar", False),
    ],
    ids=str,
)
def test_autos_rule_on_the_cpu(weight, options, layout, is_ours):
    tensors = [laid_out(normal((1, 8, 14, 14), 1), layout), normal(weight, 2)]
    with mock.patch.object(torch, "conv2d", wraps=torch.conv2d) as vendor:
        output = halofuse.conv2d(*tensors, **options)
    assert vendor.called != is_ours
    assert torch.equal(output, (native if is_ours else F.conv2d)(*tensors, **options))


@pytest.mark.parametrize(
    ("device", "images", "side", "stride", "dilation", "dtype", "channels_last", "is_ours"),
    [
        ("cuda", 64, 3, 1, 1, torch.float32, False, True),
        ("cuda", 64, 3, 1, 1, torch.float32, True, False),
        ("cuda", 64, 3, 1, 1, torch.float16, False, False),
        ("cuda", 64, 5, 1, 1, torch.bfloat16, True, True),
        ("cuda", 64, 7, 1, 1, torch.float64, False, False),
        ("cuda", 4, 7, 1, 1, torch.float32, False, False),
        ("cuda", 1, 7, 1, 1, torch.float32, True, True),
        ("cuda", 64, 3, 2, 1, torch.float16, False, True),
        ("cuda", 64, 3, 2, 1, torch.float32, True, True),
        ("cuda", 64, 7, 2, 1, torch.bfloat16, True, False),
        ("cuda", 64, 7, 3, 1, torch.float32, True, False),
        ("cuda", 64, 3, 1, 2, torch.bfloat16, True, True),
        ("cuda", 4, 3, 1, 2, torch.bfloat16, False, False),
        ("mps", 64, 7, 1, 1, torch.float32, False, False),
    ],
)
def test_autos_rule_on_gpus(device, images, side, stride, dilation, dtype, channels_last, is_ours):
    shapes = (images, 96, 56, 56), (96, 1, side, side)
    input, weight = (spec(torch.empty(shape, dtype=dtype, device="meta")) for shape in shapes)
    options = CONV2D.named([(stride,) * 2, (side // 2 * dilation,) * 2, (dilation,) * 2, 96])
    (output,) = CONV2D.native.prepare([input, weight, None], options).outputs
    assert (not lack_for_auto(output, weight, options, device, channels_last)) == is_ours


def test_auto_still_checks_a_call_that_resembles_one_it_handed_over():
    input, weight = normal((1, 4, 9, 9), 1), normal((4, 4, 3, 3), 2)
    for _ in range(2):
        assert torch.equal(halofuse.conv2d(input, weight), F.conv2d(input, weight))
    with pytest.raises(ValueError, match="weight must be on the first argument's device"):
        halofuse.conv2d(input, weight.to("meta"))
    with pytest.raises(ValueError, match="conv2d: bias must"):
        halofuse.conv2d(input, weight, normal((5,), 3))
    with mock.patch.object(torch, "conv2d") as vendor:
        halofuse.conv2d(input, weight, backend="native")
    assert not vendor.called


def test_auto_hands_over_a_device_without_kernels():
    input, weight = torch.empty(1, 2, 9, 9, device="meta"), torch.empty(2, 1, 7, 7, device="meta")
    assert halofuse.conv2d(input, weight, groups=2).shape == (1, 2, 3, 3)


@each_case
def test_graph_capture(cuda, name):
    """Capture fails on another stream, on any host sync, and on memory that is not torch's."""
    tensors, step = step_on(cuda, name, (2, 6, 40, 50))
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    tensors[0].mul_(2)
    graph.replay()
    assert_close(captured, step(), rtol=0, atol=0)
