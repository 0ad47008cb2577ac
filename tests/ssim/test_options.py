"""What each argument means, where the comparison with the reference does not already show it."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import halofuse
from halofuse.compat.fused_ssim import fused_ssim
from support import reference
from support.compare import FLOAT64, IN_RANGE, assert_matches
from support.images import LAYOUTS, as_dtype, noise, pair

X, Y = pair((2, 3, 21, 26))
DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.uint8, torch.uint16]


@pytest.mark.parametrize("y_dtype", DTYPES, ids=str)
@pytest.mark.parametrize("x_dtype", DTYPES, ids=str)
def test_every_pair_of_dtypes(backend, x_dtype, y_dtype):
    tolerance = FLOAT64 if torch.float64 in (x_dtype, y_dtype) else IN_RANGE
    for layout in ("planar", "interleaved"):
        x, y = LAYOUTS[layout](as_dtype(X, x_dtype)), LAYOUTS[layout](as_dtype(Y, y_dtype))
        assert_matches(
            backend, halofuse.l1_ssim_loss, reference.l1_ssim_loss, x, y, tolerance=tolerance
        )


@pytest.mark.parametrize("window", range(3, 64, 2))
def test_every_window_size(backend, window):
    x, y = pair((1, 1, 37, 70))
    options = {"window": window, "sigma": window / 5, "padding": "reflect"}
    assert_matches(backend, halofuse.ssim, reference.ssim, x, y, **options)
    assert_matches(backend, halofuse.ssim, reference.ssim, x, y, mask=x > 0.2, **options)


@pytest.mark.parametrize("reduction", ["mean", "image", "channel", "none"])
@pytest.mark.parametrize(
    ("view", "channel_axis"),
    [
        (lambda t: t[0, 0], None),
        (lambda t: t[0], None),
        (lambda t: t[0], 0),
        (lambda t: t[0].movedim(0, -1), -1),
        (lambda t: t[0].movedim(0, -1), 2),
        (lambda t: t.movedim(1, -1), -1),
    ],
)
def test_ranks_and_channel_axes(backend, view, channel_axis, reduction):
    """Each gives what the same image does as (N, C, H, W)."""
    x, y = (backend.put(view(image).contiguous()) for image in (X, Y))
    x.requires_grad_()

    def as_batch(image):
        image = image.movedim(-1, -3) if channel_axis in (-1, 2) else image
        return image[(None,) * (4 - image.ndim)]

    actual = halofuse.ssim(x, y, reduction=reduction, channel_axis=channel_axis)
    actual = as_batch(actual) if reduction == "none" else actual
    expected = halofuse.ssim(as_batch(x), as_batch(y), reduction=reduction)
    upstream = backend.put(noise((expected.numel(),), 3).view(expected.shape))
    assert_close(actual, expected, rtol=0, atol=0)
    assert_close(*(torch.autograd.grad(result, x, upstream) for result in (actual, expected)))


@pytest.mark.parametrize("layout", ["planar", "interleaved", "transposed"])
def test_gradients_and_maps_have_their_images_layout(backend, layout):
    x, y = backend.put(LAYOUTS[layout](X)).requires_grad_(), backend.put(Y).requires_grad_()
    grad_x, grad_y = torch.autograd.grad(halofuse.ssim(x, y), (x, y))
    assert (grad_x.stride(), grad_y.stride()) == (x.stride(), y.stride())
    the_map = halofuse.ssim(x, y, reduction="none")
    assert np.argsort(the_map.stride()).tolist() == np.argsort(x.stride()).tolist()


def test_expanded_images(backend):
    x, y = X[:1, :1].expand(2, 3, -1, -1), Y[..., :1].expand(-1, -1, -1, 26)
    assert_matches(backend, halofuse.ssim, reference.ssim, x, y)


def test_a_lazily_negated_view(backend):
    x = torch._neg_view(backend.put(-X))
    assert halofuse.ssim(x, backend.put(Y)) == halofuse.ssim(backend.put(X), backend.put(Y))


def test_inputs_are_not_written(backend):
    mask = noise(X.shape, 2)
    copies = [backend.put(t) for t in (X, Y, mask)]
    x, y = copies[0].requires_grad_(), copies[1].requires_grad_()
    (3 * halofuse.l1_ssim_loss(x, y, mask=copies[2])).backward()
    assert all(torch.equal(a.cpu(), b) for a, b in zip(copies, (X, Y, mask), strict=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.uint8])
def test_data_range_may_be_a_tensor(backend, dtype):
    x, y = (
        (255 * X).to(torch.float16 if dtype is torch.float16 else torch.float32),
        as_dtype(Y, dtype),
    )
    y = y * 255 if y.is_floating_point() else y
    for data_range in (torch.tensor(255.0), torch.tensor([255])):
        assert_matches(
            backend, halofuse.l1_ssim_loss, reference.l1_ssim_loss, x, y, data_range=data_range
        )


@pytest.mark.parametrize("reduction", ["mean", "channel", "none"])
def test_return_terms(backend, reduction):
    options = {"padding": "zeros", "reduction": reduction, "data_range": 2.0}
    x, y = backend.put(X).requires_grad_(), backend.put(Y)
    loss, l1, similarity = halofuse.l1_ssim_loss(x, y, return_terms=True, **options)
    assert (loss.requires_grad, l1.requires_grad, similarity.requires_grad) == (True, False, False)
    assert torch.equal(loss, halofuse.l1_ssim_loss(x, y, **options))
    assert torch.equal(similarity, halofuse.ssim(x, y, **options))
    assert_close(l1.cpu().double(), reference.l1(X, Y, **options), rtol=0, atol=1e-6)


def test_l1_keeps_the_sign_of_a_tiny_difference(backend):
    x, y = torch.full((1, 1, 30, 30), 0.9), torch.full((1, 1, 30, 30), 0.3)
    x[0, 0, 2, 2], y[0, 0, 2, 2] = 1e-12, 0
    assert_matches(backend, halofuse.l1_ssim_loss, reference.l1_ssim_loss, x, y, ssim_weight=0.0)


@pytest.mark.parametrize("padding", ["valid", "zeros", "reflect", "replicate"])
class TestMasks:
    def test_ones_are_no_mask(self, backend, padding):
        x, y, ones = backend.put(X), backend.put(Y), backend.put(torch.ones(21, 26))
        masked = halofuse.l1_ssim_loss(x, y, padding=padding, mask=ones)
        assert_close(masked, halofuse.l1_ssim_loss(x, y, padding=padding), rtol=0, atol=1e-7)

    def test_an_empty_mask(self, backend, padding):
        x, y = backend.put(X).requires_grad_(), backend.put(Y)
        options = {"padding": padding, "mask": backend.put(torch.zeros(21, 26, dtype=torch.bool))}
        assert halofuse.ssim(x, y, **options) == 1
        assert (halofuse.ssim(x, y, reduction="none", **options) == 1).all()
        loss = halofuse.l1_ssim_loss(x, y, **options)
        loss.backward()
        assert loss == 0
        assert not x.grad.any()

    @pytest.mark.parametrize("window", [11, 31])
    def test_hidden_pixels_change_nothing(self, backend, padding, window):
        mask = backend.put(noise((2, 1, 35, 40), 5) > 0.4)
        x, y = (backend.put(image) for image in pair((2, 3, 35, 40)))
        outcomes = []
        for hidden in (0.5, float("nan"), float("inf"), -1e30):
            images = [torch.where(mask, image, hidden).requires_grad_() for image in (x, y)]
            loss = halofuse.l1_ssim_loss(*images, mask=mask, padding=padding, window=window)
            outcomes.append((loss, *torch.autograd.grad(loss, images)))
            assert_close(outcomes[-1], outcomes[0], rtol=0, atol=0)
        assert not outcomes[0][1].masked_select(~mask).any()


def test_an_empty_batch(backend):
    x = backend.put(X)[:0].requires_grad_()
    assert halofuse.ssim(x, x).isnan()
    result = halofuse.ssim(x, x, reduction="channel")
    assert result.shape == (0, 3)
    assert torch.autograd.grad(result.sum(), x)[0].shape == x.shape


def test_the_drop_in_without_training(backend):
    x, y = backend.put(X).requires_grad_(), backend.put(Y)
    value = fused_ssim(x, y, train=False)
    assert not value.requires_grad
    assert value.item() == pytest.approx(reference.ssim(X, Y, padding="zeros").item(), abs=1e-6)


@pytest.mark.parametrize(
    "store",
    [
        lambda a: a,
        np.asfortranarray,
        lambda a: a[:, ::-1, ::-1].copy()[:, ::-1, ::-1],
        lambda a: a.astype(a.dtype.newbyteorder()),
        lambda a: np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    ],
    ids=["plain", "fortran", "reversed", "byte-swapped", "unaligned-and-read-only"],
)
@pytest.mark.parametrize("dtype", [d for d in DTYPES if d is not torch.bfloat16], ids=str)
def test_numpy_arrays(dtype, store):
    x, y, mask = as_dtype(X, dtype), as_dtype(Y, dtype), X > 0.2
    arrays = store(x.numpy()), store(y.numpy())
    value = halofuse.ssim(*arrays, mask=store(mask.numpy()))
    assert type(value) is (np.float64 if dtype is torch.float64 else np.float32)
    assert value == pytest.approx(reference.ssim(x, y, mask=mask).item(), abs=1e-6)
    the_map = halofuse.ssim(*arrays, reduction="none")
    np.testing.assert_allclose(the_map, reference.ssim(x, y, reduction="none"), rtol=0, atol=4e-4)


def test_numpy_callers_do_not_import_torch():
    program = (
        "import sys, numpy, halofuse\n"
        "image = numpy.ones((600, 600), numpy.uint8)\n"
        "assert halofuse.ssim(image, image) == 1 and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
