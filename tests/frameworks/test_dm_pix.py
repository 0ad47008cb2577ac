"""The drop-ins have dm_pix's arguments and results."""

import inspect

import numpy as np
import pytest

from support.images import pair

jax = pytest.importorskip("jax", "0.10")
theirs = pytest.importorskip("dm_pix")
ours = pytest.importorskip("halofuse.compat.dm_pix")

A, B = (image.movedim(1, -1).numpy() for image in pair((2, 3, 20, 23)))
CALLS = {
    "ssim": ("ssim", {}),
    "its options": ("ssim", {"max_val": 2.0, "filter_size": 5, "filter_sigma": 0.9, "k1": 0.05}),
    "the map": ("ssim", {"return_map": True, "k2": 0.1}),
    "an even filter": ("ssim", {"filter_size": 4}),
    "a filter of its own": ("ssim", {"filter_fn": lambda z: (z[..., 1:, :] + z[..., :-1, :]) / 2}),
    "psnr": ("psnr", {}),
}


@pytest.mark.parametrize("name", ours.__all__)
def test_signatures(name):
    def described(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, p.kind, p.default) for p in parameters]

    assert described(ours) == described(theirs)


@pytest.mark.parametrize("images", [(A, B), (A[0], B[0])], ids=["batch", "image"])
@pytest.mark.parametrize(("name", "options"), CALLS.values(), ids=CALLS)
def test_values_and_gradients(images, name, options):
    def both(module):
        def total(a, b):
            scores = getattr(module, name)(a, b, **options)
            return scores.sum(), scores

        return jax.jit(jax.grad(total, has_aux=True))(*images)

    (gradient, scores), (their_gradient, their_scores) = both(ours), both(theirs)
    assert (scores.shape, scores.dtype) == (their_scores.shape, their_scores.dtype)
    np.testing.assert_allclose(scores, their_scores, rtol=0, atol=4e-4 if scores.ndim > 1 else 1e-5)
    assert np.linalg.norm(gradient - their_gradient) < 1e-3 * np.linalg.norm(their_gradient)


@pytest.mark.parametrize("name", ours.__all__)
@pytest.mark.parametrize("ignore_nans", [False, True])
def test_nans(name, ignore_nans):
    a = np.concatenate([A, np.full_like(A[:1], np.nan)])
    a[0, 3, 4, 1] = np.nan
    b = np.concatenate([B, B[:1]])
    scores = [getattr(module, name)(a, b, ignore_nans=ignore_nans) for module in (ours, theirs)]
    np.testing.assert_allclose(*scores, rtol=0, atol=1e-5)


def test_a_range_that_is_traced():
    scores = [jax.jit(module.ssim)(A, B, max_val=2.0) for module in (ours, theirs)]
    np.testing.assert_allclose(*scores, rtol=0, atol=1e-5)


def test_bad_input():
    with pytest.raises(ValueError, match="ssim: b must have the shape of a"):
        ours.ssim(A, B[0])
    with pytest.raises(TypeError, match="psnr: a and b must be floating point"):
        ours.psnr(A.astype(np.uint8), B)
    with pytest.raises(ValueError, match="ssim: filter_size must be from 1 to each of the sides"):
        ours.ssim(A, B, filter_size=22)
