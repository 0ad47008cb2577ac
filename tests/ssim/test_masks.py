"""Masks at their limits: bools of any byte, vanishing weights, and infinities at hidden pixels."""

import functools

import pytest
import torch

import halofuse
from support import reference
from support.compare import assert_matches
from support.images import noise

X, Y = noise((1, 3, 32, 32), 0), noise((1, 3, 32, 32), 1)
LEFT_HALF = (torch.arange(32) < 16).repeat(32, 1)

METRICS = {
    "ssim": halofuse.ssim,
    "window-7": functools.partial(halofuse.ssim, window=7),
    "window-21": functools.partial(halofuse.ssim, window=21),
    "map": functools.partial(halofuse.ssim, reduction="none"),
    "loss": functools.partial(halofuse.l1_ssim_loss, padding="zeros"),
    "loss-by-channel": functools.partial(halofuse.l1_ssim_loss, reduction="channel"),
    "loss-map": functools.partial(halofuse.l1_ssim_loss, padding="reflect", reduction="none"),
    "ms_ssim": functools.partial(halofuse.ms_ssim, weights=(0.4, 0.6)),
    "ssim3d": lambda x, y, mask: halofuse.ssim3d(x, y, mask=mask[None, None], window=3),
    "psnr": halofuse.psnr,
}


def value_and_gradient(backend, metric, mask, upstream=torch.ones_like):
    x = backend.put(0.5 * (X + Y)).requires_grad_()
    value = METRICS[metric](x, backend.put(Y), mask=backend.put(mask))
    (gradient,) = torch.autograd.grad(value, x, upstream(value))
    return value.detach().cpu(), gradient.detach().cpu()


def test_a_mask_from_pillow(backend):
    """Its 1-bit images arrive as bools whose true byte is 255."""
    mask = backend.put((LEFT_HALF.byte() * 255).view(torch.bool))
    value = halofuse.ssim(backend.put(X), backend.put(Y), padding="zeros", mask=mask)
    assert value.item() == pytest.approx(0.1266193, abs=1e-6)


@pytest.mark.parametrize("metric", METRICS)
def test_any_byte_but_zero_is_true(backend, metric):
    any_bytes = (LEFT_HALF * (1 + 255 * noise((32, 32), 2))).byte().view(torch.bool)
    actual, expected = (value_and_gradient(backend, metric, m) for m in (any_bytes, LEFT_HALF))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("data_range", [1.0, 1e-3, 1e-7, 1e6])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_weights_that_all_but_vanish(backend, reduction, data_range):
    options = {"mask": torch.where(LEFT_HALF, 1, 1e-35), "reduction": reduction}
    x, y = data_range * X, data_range * Y
    assert_matches(backend, halofuse.ssim, reference.ssim, x, y, data_range=data_range, **options)


@pytest.mark.parametrize("metric", METRICS)
def test_the_least_weight(backend, metric):
    masks = (torch.where(LEFT_HALF, weight, 0) for weight in (1e-35, 1e-15))
    actual, expected = (value_and_gradient(backend, metric, mask) for mask in masks)
    assert actual[1].isfinite().all()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("poison", [torch.inf, torch.nan])
@pytest.mark.parametrize("metric", METRICS)
def test_hidden_pixels_get_zero_from_any_upstream_gradient(backend, metric, poison):
    upstream = functools.partial(torch.full_like, fill_value=poison)
    _, gradient = value_and_gradient(backend, metric, LEFT_HALF, upstream)
    assert not gradient[..., 16:].any()
    assert not gradient[..., :16].isfinite().any()


@pytest.mark.parametrize("metric", ["map", "loss-map"])
def test_an_infinite_upstream_at_hidden_centres_changes_nothing(backend, metric):
    """The map is 1 there, so the root or the logarithm of `1 − map` sends one."""

    def infinite_where_hidden(the_map):
        upstream = torch.ones_like(the_map)
        upstream[..., the_map.shape[-1] // 2 :] = torch.inf
        return upstream

    actual = value_and_gradient(backend, metric, LEFT_HALF, infinite_where_hidden)
    expected = value_and_gradient(backend, metric, LEFT_HALF)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
