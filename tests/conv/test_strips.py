"""The CUDA kernels for small channels-last images."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import halofuse
from support.backends import BACKENDS
from support.conv import (
    FLOATS,
    check_conv2d,
    check_depthwise,
    depthwise_tensors,
    laid_out,
    normal,
    value_and_gradients,
)

EMULATED_CORES = 4
KERNELS = ["conv_strip_filter", "conv_strip_correlation", "conv_parts", "conv_strip_filter"]


@pytest.fixture(
    params=[b for b in BACKENDS if b.name in ("cuda-tuned", "cuda-emulated")], ids=lambda b: b.name
)
def strips(request):
    with request.param.activate():
        yield request.param


def enough_images(backend):
    """Four strips for each core, whatever the width and the channels."""
    return 4 * (
        EMULATED_CORES
        if backend.is_emulated
        else torch.cuda.get_device_properties(0).multi_processor_count
    )


def native(input, weight, bias):
    return halofuse.conv2d(
        input, weight, bias, padding="same", groups=len(weight), backend="native"
    )


def account_of(backend, shape, kernel, dtype=torch.bfloat16, layout="interleaved"):
    tensors = [backend.put(t) for t in depthwise_tensors(shape, kernel, dtype, layout)]
    upstream = backend.put(laid_out(normal(shape, 4, dtype), layout))
    return halofuse.explain(partial(value_and_gradients, native, tensors, upstream))


@pytest.mark.parametrize(
    ("side", "kernel", "dtype"),
    [(7, 5, torch.bfloat16), (7, 7, torch.float32), (10, 3, torch.float16), (17, 7, torch.float32)],
    ids=str,
)
def test_they_serve_the_last_stages_of_real_models(strips, side, kernel, dtype):
    shape = (enough_images(strips) // 2, 40, side, side)
    account = account_of(strips, shape, (kernel, kernel), dtype)
    assert [choice.kernel for choice in account.choices if choice.ran] == KERNELS
    check_depthwise(strips, shape, (kernel, kernel), dtype, "interleaved")


@pytest.mark.parametrize(
    ("shape", "kernel", "layout", "reason"),
    [
        ((1, 32, 7, 7), (5, 5), "planar", "channels-last tensors of at least 32 channels"),
        ((1, 8, 7, 7), (5, 5), "interleaved", "channels-last tensors of at least 32 channels"),
        ((1, 32, 7, 7), (9, 5), "interleaved", "a kernel of at most 7 x 7"),
        ((1, 32, 32, 32), (7, 7), "interleaved", "a smaller image"),
        ((1, 32, 7, 7), (5, 5), "interleaved", "more images or channels"),
    ],
    ids=str,
)
def test_they_say_why_they_stand_aside(strips, shape, kernel, layout, reason):
    assert f"conv_strip_filter: needs {reason}" in str(
        account_of(strips, shape, kernel, layout=layout)
    )


@pytest.mark.parametrize(
    ("kernel", "dtype"), list(zip([(4, 7), (3, 1), (1, 2)], FLOATS, strict=False)), ids=str
)
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_sizes_and_paddings_together(strips, kernel, dtype, data):
    padding = [data.draw(st.integers(0, side + 1)) for side in kernel]
    size = [
        max(1, k - 2 * p) + data.draw(st.integers(0, 8))
        for k, p in zip(kernel, padding, strict=True)
    ]
    shape = (
        enough_images(strips) + data.draw(st.integers(0, 2)),
        data.draw(st.sampled_from([32, 33, 70])),
        *size,
    )
    input, weight, bias = depthwise_tensors(shape, kernel, dtype, "interleaved")
    tensors = [input, laid_out(weight, "sliced"), data.draw(st.sampled_from([bias, None]))]
    check_conv2d(strips, tensors, "interleaved", padding=padding, groups=shape[1])


def test_a_warp_takes_strip_after_strip(strips):
    images = 70 if strips.is_emulated else 3000
    check_depthwise(strips, (images, 32, 3, 9), (5, 5), torch.bfloat16, "interleaved")


def test_an_infinity_reaches_only_its_own_terms(strips):
    shape = (enough_images(strips), 32, 7, 7)
    tensors = depthwise_tensors(shape, (5, 5), torch.bfloat16, "interleaved")
    tensors[0][0, 3, 6, 6] = torch.inf
    upstream = strips.put(laid_out(normal(shape, 4, torch.bfloat16), "interleaved"))
    output, _, by_weight, _ = value_and_gradients(native, list(map(strips.put, tensors)), upstream)
    for result, reached in ((output[0], slice(4, 7)), (by_weight[:, 0], slice(2, 5))):
        expected = torch.zeros(result.shape, dtype=torch.bool)
        expected[3, reached, reached] = True
        assert torch.equal(result.isinf().cpu(), expected)
        assert not result.isnan().any()
