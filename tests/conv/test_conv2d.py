"""conv2d's own kernels against PyTorch's in float64."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

import halofuse
from support.conv import (
    FLOATS,
    LAYOUTS,
    assert_near,
    check_conv2d,
    check_depthwise,
    depthwise_tensors,
    laid_out,
    normal,
    value_and_gradients,
)

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


def dtypes(backend):
    return st.sampled_from(FLOATS[:3] if backend.is_metal else FLOATS)


@given(data=st.data())
def test_all_parameters_together(backend, data):
    draw = data.draw
    groups, (inputs, outputs) = draw(st.integers(1, 3)), draw(pairs(1, 3))
    kernel, dilation = draw(pairs(1, 6)), draw(pairs(1, 3))
    padding = draw(st.one_of(pairs(0, 8), st.sampled_from(["same", "valid"])))
    stride = (1, 1) if padding == "same" else draw(pairs(1, 3))
    reach = [step * (size - 1) + 1 for step, size in zip(dilation, kernel, strict=True)]
    zeros = {"same": reach, "valid": (0, 0)}.get(padding, padding)
    size = [max(1, r - 2 * z) + draw(st.integers(0, 8)) for r, z in zip(reach, zeros, strict=True)]
    batch = draw(st.sampled_from([(1,), (2,), (3,), (0,), ()]))
    shapes = [(*batch, groups * inputs, *size), (groups * outputs, inputs, *kernel)]
    shapes.append(draw(st.sampled_from([None, (groups * outputs,)])))
    dtype, layouts = draw(dtypes(backend)), st.sampled_from(LAYOUTS)
    tensors = [
        shape and laid_out(normal(shape, seed, dtype), draw(layouts))
        for seed, shape in enumerate(shapes)
    ]
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    check_conv2d(backend, tensors, draw(layouts), **options)


@given(data=st.data())
def test_depthwise_parameters_together(tuned, data):
    draw = data.draw
    kernel, padding = draw(pairs(1, 18)), draw(pairs(0, 10))
    size = [
        max(1, k - 2 * p) + draw(st.integers(0, 20)) for k, p in zip(kernel, padding, strict=True)
    ]
    shape = (draw(st.integers(0, 2)), draw(st.sampled_from([1, 2, 3, 5, 17])), *size)
    layouts = st.sampled_from(LAYOUTS)
    input, weight, bias = depthwise_tensors(shape, kernel, draw(dtypes(tuned)), draw(layouts))
    tensors = [input, laid_out(weight, draw(layouts)), draw(st.sampled_from([bias, None]))]
    check_conv2d(tuned, tensors, draw(layouts), padding=padding, groups=shape[1])


@pytest.mark.parametrize("side", [*range(3, 32, 2), 8, 63, 65])
def test_each_depthwise_kernel(tuned, side):
    check_depthwise(tuned, (1, 2, 11, 19), (side, side))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_depthwise_across_tiles(tuned, layout, dtype):
    check_depthwise(
        tuned,
        (2, 1 if layout == "planar" else 10, 70, 270 if layout == "planar" else 40),
        (7, 7),
        dtype,
        layout,
    )


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_more_channels_than_tasks(hardware, layout):
    check_depthwise(hardware, (2, 531, 5, 6), (4, 3), layout=layout)


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_a_batch_of_single_rows(backend, layout):
    check_depthwise(backend, (11, 9, 1, 40), (1, 6), layout=layout)
    check_depthwise(backend, (3, 2, 1, 9), (3, 3), layout=layout)


@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("index", range(3))
def test_one_gradient_alone(backend, index, groups):
    tensors = [normal((2, 4, 6, 7), 1), normal((4, 4 // groups, 3, 3), 2), normal(4, 3)]
    check_conv2d(backend, tensors, wanted=[i == index for i in range(3)], groups=groups)


def test_broadcast_tensors(backend):
    input = normal((1, 1, 9, 10), 1).expand(2, 3, 9, 10)
    weight = normal((1, 1, 1, 5), 2).expand(3, 1, 5, 5)
    check_conv2d(backend, [input, weight, normal(1, 3).expand(3)], padding=2, groups=3)


@pytest.mark.parametrize("side", [5, 6, 13])
def test_a_nan_reaches_only_the_outputs_that_read_it(backend, side):
    input, weight, bias = depthwise_tensors((1, 3, 30, 30), (side, side))
    input[0, 1, 15, 14] = torch.nan
    expected = F.conv2d(input.double(), weight.double(), groups=3).isnan()
    placed = [backend.put(t) for t in (input, weight, bias)]
    output, _, grad_weight, _ = value_and_gradients(
        lambda *tensors: halofuse.conv2d(*tensors, groups=3, backend="native"),
        placed,
        backend.put(torch.ones(expected.shape)),
    )
    assert torch.equal(output.isnan().cpu(), expected)
    assert grad_weight.isnan().flatten(1).any(1).tolist() == [False, True, False]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("infinite", ["upstream", "input"])
def test_an_infinity_in_a_corner_reaches_only_the_taps_that_it_meets(
    backend, infinite, stride, dtype
):
    input, weight, _ = depthwise_tensors((2, 8, 21, 21), (7, 7), dtype)
    upstream = normal((2, 8, *[20 // stride + 1] * 2), 4, dtype)
    corner = {"upstream": upstream, "input": input}[infinite][1, 2, -1, -1:]
    options = {"stride": stride, "padding": 3, "groups": 8}
    corner.zero_()
    finite = torch.nn.grad.conv2d_weight(input.double(), weight.shape, upstream.double(), **options)
    corner.fill_(1)
    slopes = (
        torch.nn.grad.conv2d_weight(input.double(), weight.shape, upstream.double(), **options)
        - finite
    )
    meets = slopes.abs() > 1e-9
    assert meets.sum() == (4 if (infinite, stride) == ("input", 2) else 16)

    corner.fill_(torch.inf)
    actual = value_and_gradients(
        lambda *tensors: halofuse.conv2d(*tensors, **options, backend="native"),
        [backend.put(input), backend.put(weight), None],
        backend.put(upstream),
    )[2].cpu()
    assert torch.equal(actual[meets].double(), slopes[meets] * torch.inf)
    assert_near(actual[~meets], finite[~meets])


@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("layouts", [(0, 0), (1, 0), (0, 1)], ids=str)
def test_results_are_laid_out_as_pytorchs(layouts, groups):
    formats = [(torch.contiguous_format, torch.channels_last)[i] for i in layouts]
    input = normal((2, 4, 6, 7), 1).to(memory_format=formats[0])
    weight = normal((4, 4 // groups, 3, 3), 2).to(memory_format=formats[1])
    expected = F.conv2d(input, weight, groups=groups)
    results = value_and_gradients(
        lambda *tensors: halofuse.conv2d(*tensors, groups=groups, backend="native"),
        [input, weight, None],
        torch.ones_like(expected),
    )
    assert [t.stride() for t in results] == [t.stride() for t in (expected, input, weight)]
