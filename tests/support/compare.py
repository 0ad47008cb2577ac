"""Runs an operator beside its reference, and compares values and gradients element by element."""

from dataclasses import dataclass

import torch

from support import reference
from support.images import noise


@dataclass(frozen=True)
class Tolerance:
    """Absolute for results; relative to the norm, and to the largest element, for gradients."""

    mean: float = 1e-6
    map: float = 4e-4
    gradient: float = 1e-4
    element: float = 1e-3


IN_RANGE = Tolerance()
BEYOND_RANGE = Tolerance(mean=1e-5, gradient=1e-3, element=1e-2)
FLOAT64 = Tolerance(mean=1e-12, map=1e-10, gradient=1e-10, element=1e-10)


def assert_gradient(actual, expected, tolerance=IN_RANGE):
    # Storing a gradient rounds it, and the backward pass's scaling rounds it again.
    stored = torch.finfo(actual.dtype)
    rounding = stored.eps if stored.bits == 16 else 0
    least = stored.smallest_normal * stored.eps if stored.bits == 16 else 0
    error = (actual.cpu().double() - expected).abs()
    assert actual.shape == expected.shape
    assert error.max() <= (tolerance.element + rounding) * expected.abs().max() + least
    assert (
        error.norm()
        <= (tolerance.gradient + rounding) * expected.norm() + least * error.numel() ** 0.5
    )


def assert_matches(backend, ours, theirs, x, y, *, wrt="xy", tolerance=IN_RANGE, **options):
    """`wrt` names the images that get gradients, if they are floating point."""
    wanted = [name in wrt and t.is_floating_point() for name, t in zip("xy", (x, y), strict=True)]
    images = [backend.put(t).requires_grad_(w) for t, w in zip((x, y), wanted, strict=True)]
    placed = {k: backend.put(v) if torch.is_tensor(v) else v for k, v in options.items()}
    actual = ours(*images, **placed)

    is_double = torch.float64 in (x.dtype, y.dtype)
    *wide, options["data_range"] = reference.in_range(x, y, options.get("data_range"))
    wide = [t.detach().requires_grad_(w) for t, w in zip(wide, wanted, strict=True)]
    expected = theirs(*wide, **options)

    assert actual.dtype is (torch.float64 if is_double else torch.float32)
    assert actual.shape == expected.shape
    limit = tolerance.map if options.get("reduction") == "none" else tolerance.mean
    # A mean distance between bright images can be so large that its dtype has no such digits.
    limit = limit + 2 * torch.finfo(actual.dtype).eps * (expected.detach().abs() - 2).clamp(min=0)
    assert ((actual.detach().cpu().double() - expected.detach()).abs() <= limit).all()
    if not any(wanted):
        return

    upstream = 0.5 + noise((expected.numel(),), 7).view(expected.shape)
    actual.backward(upstream.to(actual))
    expected.backward(upstream.double())
    for image, exact in zip(images, wide, strict=True):
        if exact.requires_grad:
            assert image.grad.dtype is image.dtype
            narrow = is_double and image.dtype is not torch.float64
            assert_gradient(image.grad, exact.grad, IN_RANGE if narrow else tolerance)
