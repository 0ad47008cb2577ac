"""Manners on a GPU, and sizes that only a GPU has time for."""

import copy

import pytest
import torch
from torch.testing import assert_close

import halofuse
from halofuse.nn import ActiveRowLinear, TopRows
from halofuse.optim import ActiveRowAdamW
from support.active_row import ROUTES, assert_gradients, gradients, mask_of, normal, operands


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_mask_changes_inside_a_graph(cuda, dtype):
    """Capture also fails on any host sync, and on any allocation that is not torch's."""
    x, weight, bias, grad_y = (cuda.put(t) for t in operands((600,), 136, 300, dtype))
    mask = cuda.put(mask_of(300, 5))
    gradients(x, weight, bias, grad_y, mask)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = gradients(x, weight, bias, grad_y, mask)
    for count in (300, 0, 131, 1):
        mask.copy_(mask_of(300, count))
        graph.replay()
        assert_gradients(captured, x, weight, grad_y, mask)


def test_a_side_stream_and_no_sync(cuda, route):
    x, weight, bias, grad_y = (cuda.put(t) for t in operands((600,), 136, 300))
    active = ROUTES[route](cuda.put(mask_of(300, 40)))
    expected = gradients(x, weight, bias, grad_y, active)
    late = torch.zeros_like(grad_y)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)  # A kernel on any other stream would read the zeros.
        torch.cuda.set_sync_debug_mode("error")
        try:
            actual = gradients(x, weight, bias, late.copy_(grad_y), active)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("samples", "kernel"), [(2048, "active_row_tuned_product"), (8192, "torch.mm")]
)
def test_only_a_large_layer_is_worth_the_vendor_s_products(cuda, samples, kernel):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("our products have no tensor cores here")
    *leaves, _ = (cuda.put(t) for t in operands((samples,), 768, 400, torch.bfloat16))
    active = halofuse.ActiveRows(cuda.put(mask_of(400, 307)))
    account = halofuse.explain(
        halofuse.active_row_linear,
        *(t.requires_grad_() for t in leaves),
        active,
        exact_input_grad=False,
    )
    ran = [choice.kernel for choice in account.choices if choice.ran]
    is_forced = cuda.name == "cuda-general" and kernel != "torch.mm"
    products = ["active_row_input_product", "active_row_weight_product"] if is_forced else [kernel]
    assert ran == ["active_row_gather", *products, "active_row_scatter"]


def test_a_whole_training_step_in_a_graph(cuda):
    layer = ActiveRowLinear(16, 24, device="cuda", active=cuda.put(mask_of(24, 5)))
    x = cuda.put(normal((9, 16), 0))

    def stepper(layer):
        optimiser = ActiveRowAdamW(layer.parameters(), capturable=True)

        def step():
            optimiser.zero_grad()
            layer(x).square().sum().backward()
            optimiser.step()

        step()
        return step

    twin = copy.deepcopy(layer)
    step, eager_step = stepper(layer), stepper(twin)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    for seed in range(1, 5):
        for each in (layer, twin):
            each.active.copy_(mask_of(24, 3 * seed, seed))
        graph.replay()
        eager_step()
    assert_close(layer.state_dict(), twin.state_dict(), rtol=0, atol=0)


def test_the_rows_follow_the_layer_to_its_device(cuda):
    layer = ActiveRowLinear(8, 12, policy=TopRows(0.5))
    mask = layer.active.mask
    layer(torch.ones(2, 8)).sum().backward()
    layer.cuda()(torch.ones(2, 8, device="cuda")).sum().backward()
    assert torch.equal(layer.bias.grad.cpu(), 4.0 * mask)
    (optimiser := ActiveRowAdamW(layer.parameters())).step()
    assert torch.equal(optimiser.state[layer.bias]["row_steps"].cpu(), mask.long())
    with pytest.raises(ValueError, match="active must be on the operands' device, cuda:0; got cpu"):
        halofuse.active_row_grad_input(layer.bias, layer.weight, mask)


@pytest.mark.large
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("count", [41, 410, 2048, 4000])
def test_a_large_layer_is_exact_on_small_integers(cuda, route, dtype, count):
    x, weight, grad_y = (
        torch.randint(-2, 3, shape, device="cuda").to(dtype)
        for shape in ((2000, 4096), (4096, 4096), (2000, 4096))
    )
    mask = cuda.put(mask_of(4096, count))
    actual = gradients(x, weight, weight[0], grad_y, ROUTES[route](mask))
    kept = grad_y.double() * mask
    expected = kept @ weight.double(), kept.t() @ x.double(), kept.sum(0)
    assert_close(actual, [t.to(dtype) for t in expected], rtol=0, atol=0)
