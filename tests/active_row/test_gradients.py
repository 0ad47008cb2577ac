"""The three gradients against the dense float64 result, on both routes."""

import pytest
import torch
from torch.testing import assert_close

import halofuse
from halofuse._torch import active_row_backward
from halofuse.compat import sparse_linear
from support.active_row import (
    DTYPES,
    ROUTES,
    assert_gradients,
    check,
    gradients,
    mask_of,
    normal,
    operands,
)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("count", [0, 1, 19, 45])
@pytest.mark.parametrize("inputs", [37, 40], ids=["odd", "aligned"])
def test_no_rows_to_all_rows(backend, route, dtype, count, inputs):
    check(backend, route, *operands((71,), inputs, 45, dtype), mask_of(45, count))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("samples", "inputs", "outputs", "count"),
    [
        (1, 1, 1, 1),
        (3, 8, 2, 1),
        (197, 200, 301, 197),  # several tiles each way, and several stages deep
        (193, 131, 211, 65),
        (1031, 24, 40, 9),  # split along the samples
        (530, 136, 150, 131),
        (9, 1040, 20, 11),  # rows longer than a piece
        (5, 8, 1000, 333),
    ],
)
def test_sizes(backend, route, dtype, samples, inputs, outputs, count):
    check(backend, route, *operands((samples,), inputs, outputs, dtype), mask_of(outputs, count))


@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize("count", [0, 133])
@pytest.mark.parametrize(("samples", "inputs"), [(33, 48), (2311, 48), (523, 139)])
def test_prepared_rows_with_either_products(backend, monkeypatch, small, count, samples, inputs):
    monkeypatch.setattr(active_row_backward, "is_small_for_vendor", lambda *_: small)
    outputs = 141 + small  # so that neither finds the other's plan
    tensors = operands((samples,), inputs, outputs, torch.bfloat16)
    check(backend, "prepared", *tensors, mask_of(outputs, count))


@pytest.mark.large
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("samples", "inputs", "outputs", "count"),
    [
        (70001, 8, 12, 5),  # long parts, and the most splits
        (520, 776, 800, 599),  # too many tiles for the CPU to split
        (2, 8, 140001, 140000),  # more tasks than the gather has groups
    ],
)
def test_larger_sizes(hardware, route, dtype, samples, inputs, outputs, count):
    check(hardware, route, *operands((samples,), inputs, outputs, dtype), mask_of(outputs, count))


def test_any_byte_but_zero_is_true(backend, route):
    mask = mask_of(300, 130)
    any_bytes = (mask * (1 + torch.arange(300) % 255)).byte().view(torch.bool)
    x, weight, bias, grad_y = operands((9,), 8, 300)
    active = ROUTES[route](backend.put(any_bytes))
    actual = gradients(*map(backend.put, (x, weight, bias, grad_y)), active)
    assert_gradients(actual, x, weight, grad_y, mask)
    if route == "prepared":
        assert active.indices.tolist() == mask.nonzero().view(-1).tolist()


@pytest.mark.parametrize("shape", [(0, 8, 6), (5, 0, 6), (5, 8, 0)], ids=str)
def test_an_empty_axis(backend, route, shape):
    samples, inputs, outputs = shape
    check(backend, route, *operands((2, samples), inputs, outputs), mask_of(outputs, 3))


@pytest.mark.parametrize("batch", [(), (3, 5), (2, 1, 3, 2), (2,) * 7], ids=str)
def test_leading_axes(backend, route, batch):
    check(backend, route, *operands(batch, 16, 11), mask_of(11, 4))


def reversed_axes(tensor):
    axes = tuple(reversed(range(tensor.ndim)))
    return tensor.permute(axes).contiguous().permute(axes)


LAYOUTS = {
    "reversed": reversed_axes,
    "spaced": lambda t: torch.stack((t, t), -1)[..., 1],
    "offset": lambda t: torch.cat((t[..., :1], t), -1)[..., 1:],
    "aligned slice": lambda t: torch.cat((t, t), -1)[..., t.shape[-1] :],
    "cropped": lambda t: torch.cat((t, t), 1)[:, : t.shape[1]] if t.ndim > 1 else t,
    "expanded": lambda t: t[:1].expand(t.shape) if t.ndim > 1 else t,
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("batch", [(136,), (133,), (3, 40), (3, 44), (528,)], ids=str)
def test_x_with_its_samples_innermost(backend, batch, dtype):
    """As a sequence model's is after `transpose(1, 2)`. Runs of 8 samples load as vectors."""
    x, *others = operands(batch, 140, 24, dtype)
    check(backend, "mask", x.mT.contiguous().mT, *others, mask_of(24, 7))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_strides(backend, route, layout, dtype):
    tensors = [LAYOUTS[layout](t) for t in (*operands((3, 5, 6), 16, 24, dtype), mask_of(24, 7))]
    actual = check(backend, route, *tensors)
    if layout == "reversed":
        assert [t.stride() for t in actual] == [t.stride() for t in tensors[:3]]


def test_the_exact_gradient_of_a_transposed_x(hardware, route):
    x, weight, bias, grad_y = map(hardware.put, operands((9,), 16, 24))
    active = ROUTES[route](hardware.put(mask_of(24, 7)))
    by_x, *_ = gradients(x.t().contiguous().t(), weight, bias, grad_y, active, True)
    assert by_x.stride() == (1, 9)
    assert_gradients([by_x, None, None], x, weight, grad_y, mask_of(24, 24))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tuned_product_takes_any_x(backend, layout):
    if backend.name not in ("cuda-tuned", "cuda-emulated"):
        pytest.skip("needs the tuned CUDA kernels")
    x, _, _, grad_y = operands((3, 5, 6), 15, 24, torch.float16)
    tensors = map(backend.put, (LAYOUTS[layout](x), grad_y, mask_of(24, 7)))
    assert halofuse.explain(halofuse.active_row_grad_weight, *tensors).ran(
        "active_row_tuned_product"
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_inactive_columns_and_rows_change_nothing(backend, route, dtype, poison):
    x, weight, bias, grad_y = operands((70,), 24, 45, dtype)
    mask = mask_of(45, 13)
    clean = check(backend, route, x, weight, bias, grad_y, mask)
    grad_y[:, ~mask] = weight[~mask] = poison
    placed = map(backend.put, (x, weight, bias, grad_y))
    assert_close(gradients(*placed, ROUTES[route](backend.put(mask))), clean, rtol=0, atol=0)


def test_nan_reaches_just_what_depends_on_it(backend, route):
    x, weight, bias, grad_y = operands((20,), 16, 12)
    mask = torch.arange(12) % 3 == 0
    x[4, 5] = grad_y[7, 3] = torch.nan
    placed = map(backend.put, (x, weight, bias, grad_y))
    grad_x, grad_weight, grad_bias = (
        t.cpu() for t in gradients(*placed, ROUTES[route](backend.put(mask)))
    )
    row = torch.arange(12) == 3
    assert torch.equal(grad_x.isnan(), (torch.arange(20) == 7)[:, None].expand(20, 16))
    assert torch.equal(grad_weight.isnan(), row[:, None] | mask[:, None] & (torch.arange(16) == 5))
    assert torch.equal(grad_bias.isnan(), row)
    assert not grad_weight[~mask].any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_sums_in_float32(backend, route, dtype):
    ones = backend.put(torch.ones(4096, 8, dtype=dtype))  # In its own dtype a sum would stall.
    active = ROUTES[route](backend.put(mask_of(8, 3)))
    for gradient in halofuse.active_row_grad_weight(ones, ones, active):
        assert gradient.max() == 4096


def test_the_functions_alone_and_their_drop_ins(backend, route):
    x, weight, _, grad_y = (backend.put(t) for t in operands((30,), 16, 21))
    mask = backend.put(mask_of(21, 6))
    before = [t.clone() for t in (x, weight, grad_y, mask)]
    active = ROUTES[route](mask)
    ours = (
        halofuse.active_row_grad_input(grad_y, weight, active),
        *halofuse.active_row_grad_weight(x, grad_y, active),
    )
    assert_gradients(ours, x, weight, grad_y, mask)
    theirs = (
        sparse_linear.sparse_linear_grad_x(grad_y, weight.requires_grad_(), active),
        *sparse_linear.sparse_linear_grad_wb(x.requires_grad_(), grad_y, active),
    )
    assert not any(t.requires_grad for t in theirs)
    assert_close(theirs, ours, rtol=0, atol=0)
    assert_close([x, weight, grad_y, mask], before, rtol=0, atol=0)


def test_threads_do_not_change_the_bits(hardware):
    tensors = [hardware.put(t) for t in (*operands((2100,), 200, 90), mask_of(90, 50))]
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(gradients(*tensors))
    finally:
        torch.set_num_threads(threads)
    assert_close(*results, rtol=0, atol=0)


@pytest.mark.large
def test_offsets_past_32_bits(hardware, route):
    """Only three rows of the storage are ever touched."""
    storage = torch.zeros(0, dtype=torch.float16, device=hardware.device).resize_(2**31 + 64)
    x, grad_y = (storage.as_strided((3, 16), (2**30, 1), start) for start in (0, 16))
    x.copy_(normal((3, 16), 0))
    grad_y.copy_(normal((3, 16), 1))
    mask, weight = mask_of(16, 5), normal((16, 16), 2, torch.float16)
    active = ROUTES[route](hardware.put(mask))
    grad_x = halofuse.active_row_grad_input(grad_y, hardware.put(weight), active)
    if route == "prepared":
        x = x.contiguous()  # Such a stride is beyond the vendors' interfaces.
    actual = grad_x, *halofuse.active_row_grad_weight(x, grad_y, active)
    assert_gradients(actual, x, weight, grad_y, mask)
