"""The general kernels, at the edges of their tiles: products and channelwise passes."""

from functools import partial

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
    laid_out,
    normal,
    sixteenths,
    value_and_gradients,
)

native = partial(halofuse.conv2d, backend="native")


def layer(shape, outputs, kernel, groups=1, dtype=torch.float32, layout="planar"):
    shapes = [shape, (outputs, shape[1] // groups, *kernel), (outputs,)]
    return [laid_out(normal(size, seed, dtype), layout) for seed, size in enumerate(shapes)]


def check(backend, shape, outputs, kernel, dtype=torch.float32, layout="planar", **options):
    tensors = layer(shape, outputs, kernel, options.get("groups", 1), dtype, layout)
    check_conv2d(backend, tensors, layout, **options)


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize(
    ("shape", "outputs"),
    [((1, 2, 3, 4), 131), ((2, 2, 13, 12), 17), ((1, 33, 3, 4), 17)],
    ids=["tall", "wide", "deep"],
)
def test_a_product_of_several_tiles(backend, shape, outputs, layout):
    """What is wide in one pass is deep in another, and there it falls into several parts."""
    check(backend, shape, outputs, (3, 3), layout=layout, padding=1)


@pytest.mark.large
@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_a_product_of_several_tiles_each_way_at_once(backend, layout):
    check(backend, (2, 33, 13, 12), 131, (3, 3), layout=layout, padding=1)


@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_a_product_in_other_dtypes(backend, layout, dtype):
    check(backend, (1, 9, 5, 7), 35, (2, 2), dtype, layout, padding=1)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("inputs", "outputs"), [(8, 16), (17, 49), (1, 2)])
def test_groups_with_a_stride(backend, inputs, outputs, layout):
    shape = (1, 2 * inputs, 3, 21)
    check(backend, shape, 2 * outputs, (3, 2), layout=layout, stride=(2, 1), padding=2, groups=2)


@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize(
    ("side", "stride", "dilation"), [(1, 2, 1), (4, 4, 1), (3, 4, 2), (3, 6, 4), (2, 17, 1)]
)
def test_phases_of_the_input_s_gradient(backend, side, stride, dilation, groups):
    """Some phases meet no tap. The last stride is too long for a channelwise pass."""
    options = {"stride": stride, "dilation": dilation, "padding": (1, 0), "groups": groups}
    check(backend, (1, 3, 21, 23), 3, (side, side), **options)


@given(data=st.data())
def test_channelwise_parameters_together(backend, data):
    kernel, stride, dilation, padding, spare = (
        data.draw(st.tuples(*[st.integers(*bounds)] * 2))
        for bounds in [(1, 8), (1, 5), (1, 4), (0, 6), (0, 24)]
    )
    size = [
        max(1, step * (taps - 1) + 1 - 2 * zeros) + more
        for taps, step, zeros, more in zip(kernel, dilation, padding, spare, strict=True)
    ]
    images, channels = data.draw(st.integers(0, 2)), data.draw(st.sampled_from([1, 3, 17]))
    dtype = data.draw(st.sampled_from(FLOATS[:3] if backend.is_metal else FLOATS))
    layout = data.draw(st.sampled_from(LAYOUTS))
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": channels}
    check(backend, (images, channels, *size), channels, kernel, dtype, layout, **options)


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_a_channelwise_pass_of_several_tiles_each_way(backend, layout):
    check(backend, (2, 83, 19, 71), 83, (3, 4), layout=layout, stride=2, padding=1, groups=83)


def test_a_dilation_too_wide_for_the_cpu_s_window(backend):
    check(backend, (1, 2, 5, 6), 2, (3, 3), dilation=200, padding=200, groups=2)


@pytest.mark.parametrize("groups", [1, 3])
def test_a_nan_reaches_only_what_reads_it(backend, groups):
    tensors = layer((1, 3, 20, 21), 3, (3, 3), groups)
    upstream = normal((1, 3, 10, 11), 3)
    tensors[0][0, 1, 8, 19] = upstream[0, 2, 9, 4] = torch.nan
    options = {"stride": 2, "padding": 1, "groups": groups}
    wide = [tensor.double() for tensor in tensors]
    expected = value_and_gradients(partial(F.conv2d, **options), wide, upstream.double())
    placed = [backend.put(tensor) for tensor in tensors]
    actual = value_and_gradients(partial(native, **options), placed, backend.put(upstream))
    for index in (0, 1, 3):
        assert torch.equal(actual[index].isnan().cpu(), expected[index].isnan())


@pytest.mark.parametrize(("groups", "stride"), [(1, 2), (24, 2), (24, 1)])
def test_bits_do_not_depend_on_the_number_of_threads(groups, stride):
    tensors = layer((4, 24, 40, 40), 24, (3, 3), groups)
    upstream = normal((4, 24, 40 // stride, 40 // stride), 3)
    function = partial(native, stride=stride, padding=1, groups=groups)
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(value_and_gradients(function, tensors, upstream))
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, *results))


@pytest.mark.large
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("axis", range(4))
def test_offsets_past_2_to_the_31(backend, axis, groups):
    """The input and the upstream gradient, spread over memory that is otherwise never touched."""

    def spread(tensor):
        strides = list(tensor.stride())
        strides[axis] = 2**31 // (tensor.shape[axis] - 1) + 64
        room = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=backend.device)
        return room.copy_(tensor)

    shapes = [(2, 2, 3, 3), (2, 2 // groups, 3, 3), (2,), (2, 2, 2, 2)]
    values = [sixteenths(shape, seed, torch.bfloat16) for seed, shape in enumerate(shapes)]
    *wide, wide_upstream = (tensor.double() for tensor in values)
    options = {"stride": 2, "padding": 1, "groups": groups}
    expected = value_and_gradients(partial(F.conv2d, **options), wide, wide_upstream)
    placed = [spread(values[0]), *map(backend.put, values[1:3])]
    actual = value_and_gradients(partial(native, **options), placed, spread(values[3]))
    for mine, exact in zip(actual, expected, strict=True):
        assert_near(mine, exact)


@pytest.mark.large
@pytest.mark.parametrize("groups", [1, 2])
def test_a_gradient_of_more_than_2_to_the_31_elements(cuda, groups):
    """All the images are the same, so one of them gives every result."""
    if torch.cuda.mem_get_info()[0] < 10 * 2**30:
        pytest.skip("needs 10 GiB on the GPU")
    images, options = 2**14 + 1, {"stride": 2, "padding": 1, "groups": groups}
    tensors = layer((1, 2, 256, 256), 2, (3, 3), groups, torch.bfloat16)
    tensors.append(normal((1, 2, 128, 128), 3, torch.bfloat16))
    input, weight, bias, upstream = map(cuda.put, tensors)
    output, grad_input, *others = value_and_gradients(
        partial(native, **options),
        [input.expand(images, -1, -1, -1), weight, bias],
        upstream.expand(images, -1, -1, -1),
    )
    *wide, wide_upstream = (tensor.double() for tensor in tensors)
    expected = value_and_gradients(partial(F.conv2d, **options), wide, wide_upstream)
    assert_near(output[-1:], expected[0])
    assert_near(grad_input[-1:], expected[1])
    for mine, exact in zip(others, expected[2:], strict=True):
        assert_near(mine, images * exact)
