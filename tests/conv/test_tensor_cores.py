"""The depthwise kernels for float16 and bfloat16 on CUDA's tensor cores."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

import halofuse
from support.backends import BACKENDS
from support.conv import (
    LAYOUTS,
    assert_near,
    check_conv2d,
    check_depthwise,
    depthwise_tensors,
    laid_out,
    normal,
    value_and_gradients,
)

HALVES = [torch.float16, torch.bfloat16]
KERNELS = ["conv_mma_filter", "conv_mma_correlation", "conv_parts", "conv_mma_filter"]

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.fixture(
    params=[b for b in BACKENDS if b.name in ("cuda-tuned", "cuda-emulated")], ids=lambda b: b.name
)
def cores(request):
    if not request.param.is_emulated and (
        torch.cuda.get_device_capability() < (8, 0)
        or int(os.environ.get("HALOFUSE_CUDA_SHARED_KB", "99")) < 99
    ):
        pytest.skip("needs Ampere's tensor cores and shared memory")
    with request.param.activate():
        yield request.param


def native(*tensors, padding="same"):
    return halofuse.conv2d(*tensors, padding=padding, groups=len(tensors[1]), backend="native")


def account_of(backend, shape, kernel, dtype=torch.bfloat16, layout="planar"):
    tensors = [
        backend.put(t).requires_grad_() for t in depthwise_tensors(shape, kernel, dtype, layout)
    ]
    return halofuse.explain(native, *tensors)


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize(
    ("side", "kernel"),
    [(14, (7, 7)), (28, (7, 7)), (28, (13, 13)), (14, (27, 27)), (32, (31, 31)), (28, (51, 5))],
    ids=str,
)
def test_they_serve_the_layers_of_real_models(cores, side, kernel, layout):
    account = account_of(cores, (1, 8 if side < 20 else 2, side, side), kernel, layout=layout)
    assert [choice.kernel for choice in account.choices if choice.ran] == KERNELS


@pytest.mark.parametrize(
    ("size", "kernel", "dtype", "reason"),
    [
        ((9, 9), (7, 7), torch.float32, "conv_mma_filter: needs float16 or bfloat16"),
        ((9, 40), (1, 31), torch.float16, "conv_mma_filter: needs a kernel of at least 3 x 3"),
        ((4, 40), (5, 5), torch.float16, "conv_mma_filter: needs an image of at least 9 x 9"),
        ((7, 7), (7, 7), torch.float16, "conv_mma_correlation: needs an image of at least 9 x 9"),
    ],
    ids=str,
)
def test_they_say_why_they_stand_aside(cores, size, kernel, dtype, reason):
    account = account_of(cores, (1, 2, *size), kernel, dtype)
    assert reason in str(account)
    assert account.ran("conv_tiled_correlation")


def test_strides_beyond_32_bits_go_to_another_kernel(cores):
    input, weight, bias = depthwise_tensors((1, 2, 9, 9), (5, 5), torch.bfloat16)
    spread = torch.empty_strided(
        input.shape, (0, 2**31, 9, 1), dtype=input.dtype, device=cores.device
    ).copy_(input)
    tensors = spread, cores.put(weight), cores.put(bias)
    assert "conv_mma_filter: needs a tile that fits" in str(halofuse.explain(native, *tensors))
    expected = F.conv2d(input.double(), weight.double(), bias.double(), padding=2, groups=2)
    assert_near(native(*tensors), expected)


def test_turing_gets_the_tiled_kernels(cores):
    if not cores.is_emulated:
        pytest.skip("only the emulator can pose as another GPU")
    program = """if True:
        import torch, halofuse
        from support.host import cpu_tensors_on_cuda
        input, weight = torch.ones(1, 1, 16, 16).half(), torch.ones(1, 1, 5, 5).half()
        with cpu_tensors_on_cuda():
            account = halofuse.explain(halofuse.conv2d, input, weight, backend="native")
        assert "conv_mma_filter: needs a GPU of compute" in str(account), account
        assert account.ran("conv_tiled_filter")
    """
    tests, turing = Path(__file__).parents[1], os.environ | {"HALOFUSE_TEST_CAPABILITY": "75"}
    subprocess.run([sys.executable, "-c", program], cwd=tests, env=turing, check=True)


@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_parameters_together(cores, data):
    draw = data.draw
    kernel = [draw(st.one_of(st.integers(3, 9), st.integers(3, 20))) for _ in range(2)]
    padding = [draw(st.integers(0, side + 2)) for side in kernel]
    size = [
        max(1, k - 2 * p) + draw(st.integers(8, 24)) for k, p in zip(kernel, padding, strict=True)
    ]
    shape = (draw(st.integers(1, 2)), draw(st.sampled_from([1, 2, 3])), *size)
    layouts = st.sampled_from(LAYOUTS)
    input, weight, bias = depthwise_tensors(
        shape, kernel, draw(st.sampled_from(HALVES)), draw(layouts)
    )
    tensors = [input, laid_out(weight, draw(layouts)), draw(st.sampled_from([bias, None]))]
    check_conv2d(cores, tensors, draw(layouts), padding=padding, groups=shape[1])


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize(
    ("shape", "kernel"),
    [
        ((1, 1, 70, 68), (5, 5)),
        ((1, 1, 40, 70), (9, 9)),
        ((1, 1, 70, 40), (13, 13)),
        ((2, 1, 14, 14), (27, 27)),
        ((1, 1, 66, 72), (31, 31)),
        ((1, 1, 56, 40), (51, 5)),
        ((1, 1, 18, 90), (5, 51)),
        ((1, 1, 20, 24), (40, 63)),
    ],
    ids=str,
)
def test_each_kind_of_kernel_across_tiles(cores, shape, kernel, dtype):
    check_depthwise(cores, shape, kernel, dtype)


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize("shape", [(2, 40, 9, 9), (3, 19, 9, 14), (1, 24, 18, 36)], ids=str)
def test_each_way_of_moving_across_groups_of_channels(cores, shape, layout):
    check_depthwise(cores, shape, (7, 7), torch.bfloat16, layout)


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize(("side", "kernel"), [(10, (5, 5)), (18, (3, 9))], ids=str)
def test_a_block_takes_tile_after_tile(cores, side, kernel, layout):
    images = 20 if cores.is_emulated else 700
    check_depthwise(cores, (images, 8, side, side), kernel, torch.float16, layout)


@pytest.mark.parametrize("offset", [1, 2, 4])
@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_storage_that_is_not_aligned(cores, layout, offset):
    input, weight, bias = depthwise_tensors((1, 8, 9, 12), (5, 5), torch.float16, layout)
    room = input.new_full((input.numel() + offset,), torch.nan)
    moved = room.as_strided(input.shape, input.stride(), offset).copy_(input)
    check_conv2d(cores, [moved, weight, bias], layout, padding=2, groups=8)


def test_a_long_sum_of_one_sign_stays_accurate(cores):
    """Tensor cores round toward zero, which shows only when no terms cancel."""
    images = 40 if cores.is_emulated else 4000
    input, weight, bias = depthwise_tensors((1, 1, 8, 8), (9, 9), torch.float16)
    input, upstream = (normal((images, 1, 8, 8), seed).abs().div(4).half() for seed in (1, 2))
    tensors = [input, weight, bias]
    actual = value_and_gradients(native, [cores.put(t) for t in tensors], cores.put(upstream))
    expected = value_and_gradients(
        partial(F.conv2d, padding=4), [t.double() for t in tensors], upstream.double()
    )
    for mine, exact in zip(actual, expected, strict=True):
        assert_near(mine, exact)


def test_bits_repeat(cores):
    shape = (3, 2, 20, 20) if cores.is_emulated else (32, 48, 40, 40)
    for kernel in ((7, 7), (13, 13)):
        tensors = [cores.put(t) for t in depthwise_tensors(shape, kernel, torch.float16)]
        upstream = cores.put(normal(shape, 4, torch.float16))
        first, second = (value_and_gradients(native, tensors, upstream) for _ in range(2))
        assert all(map(torch.equal, first, second))


def by_terms(input, weight, bias):
    """A valid convolution, in which an infinity meets nothing but the numbers of its own terms."""
    windows = input.unfold(2, weight.shape[2], 1).unfold(3, weight.shape[3], 1)
    return (windows * weight[:, None]).sum((-2, -1)) + bias[:, None, None]


@pytest.mark.parametrize("value", [torch.inf, torch.nan])
@pytest.mark.parametrize(
    ("side", "kernel", "dtype"),
    [
        (14, (5, 5), torch.float16),
        (42, (7, 7), torch.bfloat16),
        (20, (13, 13), torch.bfloat16),
        (38, (19, 17), torch.float16),
    ],
    ids=str,
)
def test_what_is_not_finite_reaches_only_its_own_terms(cores, side, kernel, dtype, value):
    input, weight, bias = depthwise_tensors((1, 3, side, side), kernel, dtype)
    upstream = normal(by_terms(input, weight, bias).shape, 4, dtype)
    input[0, 0, side - 3, side - 2] = input[0, 0, 2, 1] = upstream[0, 1, 4, 5] = value
    tensors = [input, weight, bias]
    actual = value_and_gradients(
        partial(native, padding=0), [cores.put(t) for t in tensors], cores.put(upstream)
    )
    expected = value_and_gradients(by_terms, [t.double() for t in tensors], upstream.double())
    for mine, exact in zip(actual, expected, strict=True):
        finite = exact.isfinite()
        assert not finite.all()
        assert_near(mine.cpu()[finite], exact[finite])
        torch.testing.assert_close(mine.cpu()[~finite].double(), exact[~finite], equal_nan=True)
