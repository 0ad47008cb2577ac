"""integrated_conv against its formula in float64, and against the original's outputs."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import halofuse
from halofuse.compat.integrated_conv import integrated_conv_backward_cuda, integrated_conv_cuda
from support import conv
from support.conv import FLOATS, LAYOUTS, assert_near, check_integrated, integrated_tensors, normal

VECTORS = Path(__file__).parents[1] / "data" / "original_kernels.npz"


@given(data=st.data())
def test_all_parameters_together(backend, data):
    draw = data.draw
    rank = draw(st.sampled_from([2, 1]))
    kernel = [2 * draw(st.integers(0, 2 if backend.is_emulated else 6)) + 1 for _ in range(rank)]
    channels = draw(st.sampled_from([1, 2, 3] if backend.is_metal else [1, 2, 3, 17]))
    shape = (draw(st.integers(0, 3)), channels, *(draw(st.integers(1, 20)) for _ in kernel))
    dtype = draw(st.sampled_from(FLOATS[:3] if backend.is_metal else FLOATS))
    check_integrated(backend, shape, kernel, dtype, draw(st.sampled_from(LAYOUTS)))


@pytest.mark.parametrize(
    ("shape", "kernel"),
    [
        ((2, 2, 4, 4), (9, 9)),
        ((1, 1, 20, 35), (33, 33)),
        ((1, 1, 5, 6), (63, 63)),
        ((2, 2, 9, 10), (7, 15)),
        ((2, 1, 70, 270), (3, 5)),
        ((70, 2, 300), (31,)),
    ],
    ids=str,
)
def test_sizes(backend, shape, kernel):
    check_integrated(backend, shape, kernel)


@pytest.mark.parametrize("shape", [(1, 2, 3, 4), (2, 2, 5)], ids=str)
def test_gradcheck(tuned, shape):
    sizes = [(shape[0], 2 * shape[1], *shape[2:]), *[(shape[1], *[3] * (len(shape) - 2))] * 2]
    tensors = [tuned.put(normal(size, seed).double()) for seed, size in enumerate(sizes)]
    assert torch.autograd.gradcheck(halofuse.integrated_conv, [t.requires_grad_() for t in tensors])


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
def test_the_originals_outputs(backend, dtype):
    with np.load(VECTORS) as file:
        known = {key[6:]: torch.from_numpy(file[key]) for key in file if key.startswith("iconv.")}
    names = ("input", "pos_add", "pos_mul", "grad_output")
    *tensors, upstream = (backend.put(known[name].to(dtype)) for name in names)
    native = conv.value_and_gradients(halofuse.integrated_conv, tensors, upstream)
    drop_in = [integrated_conv_cuda(*tensors), *integrated_conv_backward_cuda(*tensors, upstream)]
    for output, _, grad_add, grad_mul in (native, drop_in):
        assert_near(output, known["output"])
        assert_near(grad_add, known["grad_pos_add"])
        assert_near(grad_mul, known["grad_pos_mul"])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("shift", [0, -1, 0.75])
def test_on_the_corner_the_slope_is_0_and_the_drop_ins_is_1(backend, shift, dtype):
    """With src at 0 like its padding, every term sits on the corner."""
    input = torch.zeros(1, 4, 5, 6, dtype=dtype)
    input[:, 2:] = -shift
    tensors = [input, torch.full((2, 3, 3), shift, dtype=dtype), normal((2, 3, 3), 1, dtype)]
    upstream = normal((1, 2, 5, 6), 2, dtype)
    placed = [backend.put(t) for t in tensors]
    results = conv.value_and_gradients(halofuse.integrated_conv, placed, backend.put(upstream))
    assert not any(result.any() for result in results)

    _, *expected = conv.value_and_gradients(
        lambda *wide: conv.integrated_conv(*wide, relu=lambda inner: inner),
        [t.double() for t in tensors],
        upstream.double(),
    )
    actual = integrated_conv_backward_cuda(*placed, backend.put(upstream))
    for mine, exact in zip(actual, expected, strict=True):
        assert_near(mine, exact)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("shift", [1, -1, 1.9999, -1.9999, 3e-7])
def test_the_numbers_beside_the_corner(backend, shift, dtype):
    pos_add = torch.full((1, 1), shift, dtype=dtype)
    corner = -pos_add[0]
    dest = torch.cat([corner.nextafter(corner - 1), corner, corner.nextafter(corner + 1)])
    input = torch.stack([torch.zeros_like(dest), dest])[None]
    tensors = [backend.put(t) for t in (input, pos_add, torch.ones_like(pos_add))]
    upstream = backend.put(torch.ones(1, 1, 3, dtype=dtype))
    native = conv.value_and_gradients(halofuse.integrated_conv, tensors, upstream)[1]
    assert native.tolist() == [[[0, 0, 1]] * 2]
    assert integrated_conv_backward_cuda(*tensors, upstream)[0].tolist() == [[[0, 1, 1]] * 2]


@pytest.mark.parametrize("index", range(3))
def test_relu_hides_no_nan(backend, index):
    tensors = integrated_tensors((1, 2, 9, 9), (3, 3))
    tensors[index].view(-1)[4] = torch.nan
    actual = halofuse.integrated_conv(*(backend.put(t) for t in tensors))
    assert actual.isnan().any()
    assert torch.equal(actual.isnan().cpu(), conv.integrated_conv(*tensors).isnan())


@pytest.mark.parametrize("index", range(3))
def test_one_gradient_alone_with_float32_parameters(backend, index):
    input, *parameters = integrated_tensors((2, 2, 6, 7), (3, 3))
    tensors, wanted = [input.bfloat16(), *parameters], [i == index for i in range(3)]
    conv.assert_matches(
        backend, halofuse.integrated_conv, conv.integrated_conv, tensors, wanted=wanted
    )


@pytest.mark.parametrize("shape", [(2, 0, 4, 4), (2, 2, 0, 4), (2, 2, 4, 0)], ids=str)
def test_empty_images(backend, shape):
    tensors = [backend.put(t) for t in integrated_tensors(shape, (3, 3))]
    upstream = backend.put(torch.ones(shape))
    output, *gradients = conv.value_and_gradients(halofuse.integrated_conv, tensors, upstream)
    assert output.shape == shape
    assert not any(gradient.any() for gradient in gradients)


def test_the_output_follows_the_inputs_layout():
    output = halofuse.integrated_conv(
        *integrated_tensors((2, 3, 4, 5), (3, 3), layout="interleaved")
    )
    assert output.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("offset", [0, 1, 4])
def test_rows_of_whole_quads_at_any_alignment(tuned, offset):
    input, *parameters = integrated_tensors((2, 3, 13, 44), (3, 5))
    shifted = torch.empty(offset + input.numel())[offset:].view_as(input).copy_(input)
    conv.assert_matches(
        tuned, halofuse.integrated_conv, conv.integrated_conv, [shifted, *parameters]
    )


def test_a_relu_that_is_off_hides_no_nan_upstream(backend):
    tensors = [torch.zeros(1, 4, 9), -torch.ones(2, 3), torch.ones(2, 3)]
    upstream = torch.ones(1, 2, 9)
    upstream[0, 1, 4] = torch.nan
    expected = conv.value_and_gradients(conv.integrated_conv, tensors, upstream)
    placed = [backend.put(t) for t in tensors]
    actual = conv.value_and_gradients(halofuse.integrated_conv, placed, backend.put(upstream))
    assert expected[3][1].isnan().all()
    torch.testing.assert_close(actual, expected, equal_nan=True, check_device=False)


def test_a_shift_of_minus_infinity_switches_a_tap_off(backend):
    tensors = integrated_tensors((1, 2, 5, 6), (3, 3))
    tensors[1][:, 0] = -torch.inf
    conv.assert_matches(backend, halofuse.integrated_conv, conv.integrated_conv, tensors)
