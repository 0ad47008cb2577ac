"""Operands for the active-row operators, and the dense float64 result, masked."""

import torch

import halofuse

DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
ROUTES = {"mask": lambda mask: mask, "prepared": halofuse.ActiveRows}


def normal(shape, seed, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def mask_of(rows, count, seed=0):
    return torch.randperm(rows, generator=torch.Generator().manual_seed(seed)) < count


def operands(batch, inputs, outputs, dtype=torch.float32):
    """x, weight, bias and grad_y."""
    shapes = (*batch, inputs), (outputs, inputs), (outputs,), (*batch, outputs)
    return [normal(shape, seed, dtype) for seed, shape in enumerate(shapes)]


def reference(x, weight, grad_y, mask):
    """The gradients of x, weight and bias, by autograd through a dense layer."""
    leaves = [t.detach().cpu().double().requires_grad_() for t in (x, weight, mask)]
    upstream = torch.where(mask.cpu(), grad_y.detach().cpu().double(), 0)
    return torch.autograd.grad(leaves[0] @ leaves[1].t() + leaves[2], leaves, upstream)


def assert_gradients(actual, x, weight, grad_y, mask, dtype=None):
    """Each element may be off by its own rounding, and a few roundings of the sum of its terms'
    sizes. An inactive row has no terms, so it must be exactly zero."""
    stored = torch.finfo(dtype or x.dtype)
    summed = torch.finfo(torch.promote_types(x.dtype, torch.float32))
    expected = reference(x, weight, grad_y, mask)
    sizes = reference(x.abs(), weight.abs(), grad_y.abs(), mask)
    for name, ours, exact, size in zip(
        ("x", "weight", "bias"), actual, expected, sizes, strict=True
    ):
        if ours is None:
            continue
        assert ours.shape == exact.shape
        least = (size > 0) * stored.smallest_normal * stored.eps
        limit = stored.eps * exact.abs() + 8 * summed.eps * size + least
        assert ((ours.detach().cpu().double() - exact).abs() <= limit).all(), name


def gradients(x, weight, bias, grad_y, active, exact_input_grad=False):
    """By default, all three from the active rows alone."""
    leaves = [t.detach().requires_grad_() for t in (x, weight, bias)]
    y = halofuse.active_row_linear(*leaves, active, exact_input_grad=exact_input_grad)
    return torch.autograd.grad(y, leaves, grad_y)


def check(backend, route, x, weight, bias, grad_y, mask):
    placed = [backend.put(t) for t in (x, weight, bias, grad_y)]
    actual = gradients(*placed, ROUTES[route](backend.put(mask)))
    assert all(gradient.dtype is x.dtype for gradient in actual)
    assert_gradients(actual, x, weight, grad_y, mask)
    return actual


def train(model, optimiser, steps):
    """Each step's batch of 8 features depends on its number alone."""
    like = next(model.parameters())
    for step in steps:
        optimiser.zero_grad()
        (model(normal((6, 8), step).to(like)) - 1).square().mean().backward()
        optimiser.step()
