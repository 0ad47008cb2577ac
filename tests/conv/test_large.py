"""More planes than a grid's second axis holds, and offsets that 32 bits do not."""

import pytest
import torch
from torch.nn import functional as F

import halofuse
from support import conv
from support.conv import assert_near, check_depthwise, check_integrated, normal

pytestmark = pytest.mark.large


def test_more_than_65535_planes(hardware):
    check_depthwise(hardware, (22000, 3, 2, 3), (3, 3))
    check_integrated(hardware, (1, 66000, 1, 2), (1, 3))


@pytest.mark.parametrize("axis", range(4))
def test_offsets_past_2_to_the_31(backend, axis):
    """A small image, spread over memory that is otherwise never touched."""
    input = conv.sixteenths((2, 2, 3, 3), 1, torch.bfloat16)
    strides = list(input.stride())
    strides[axis] = 2**31 // (input.shape[axis] - 1) + 64
    spread = torch.empty_strided(input.shape, strides, dtype=input.dtype, device=backend.device)
    spread.copy_(input)
    for ours, theirs, shapes in [
        (
            lambda *t: halofuse.conv2d(*t, padding=1, groups=2, backend="native"),
            lambda *t: F.conv2d(*t, padding=1, groups=2),
            [(2, 1, 3, 3), (2,)],
        ),
        (halofuse.integrated_conv, conv.integrated_conv, [(1, 3, 3)] * 2),
    ]:
        others = [conv.sixteenths(shape, 2, input.dtype) for shape in shapes]
        wide = [t.double() for t in (input, *others)]
        upstream = normal(theirs(*wide).shape, 3, input.dtype)
        placed = [spread, *(backend.put(t) for t in others)]
        actual = conv.value_and_gradients(ours, placed, backend.put(upstream))
        expected = conv.value_and_gradients(theirs, wide, upstream.double())
        for mine, exact in zip(actual, expected, strict=True):
            assert_near(mine, exact)


def test_an_output_of_more_than_2_to_the_31_elements(cuda):
    """All the images are the same, so one of them gives every result."""
    if torch.cuda.mem_get_info()[0] < 10 * 2**30:
        pytest.skip("needs 10 GiB on the GPU")
    images, shape = 2**14 + 1, (1, 2, 256, 256)
    tensors = [*conv.depthwise_tensors(shape, (3, 3), torch.bfloat16), normal(shape, 4).bfloat16()]
    input, weight, bias, upstream = (cuda.put(t) for t in tensors)
    output, grad_input, *others = conv.value_and_gradients(
        lambda *t: halofuse.conv2d(*t, padding=1, groups=2, backend="native"),
        [input.expand(images, -1, -1, -1), weight, bias],
        upstream.expand(images, -1, -1, -1),
    )
    *wide, wide_upstream = (t.double() for t in tensors)
    expected = conv.value_and_gradients(
        lambda *t: F.conv2d(*t, padding=1, groups=2), wide, wide_upstream
    )
    assert_near(output[-1:], expected[0])
    assert_near(grad_input[-1:], expected[1])
    for mine, exact in zip(others, expected[2:], strict=True):
        assert_near(mine, images * exact)
