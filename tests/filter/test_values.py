"""Results and gradients against the definition, with lopsided taps so that no flip can hide."""

import numpy as np
import pytest
import scipy.ndimage
import torch

import halofuse
import halofuse.nn
from support import filter_reference, reference
from support.images import LAYOUTS, as_dtype, noise

PADDINGS = ["valid", "zeros", "reflect", "replicate"]


def taps(size, seed=3):
    return ((noise((size,), seed).double() - 0.3) / size**0.5).tolist()


def assert_close(actual, expected, taps=1):
    """The rounding of a long sum grows as the root of its length."""
    summed = 2e-6 * max(1, taps / 1000) ** 0.5
    limit = {16: torch.finfo(actual.dtype).eps, 32: summed, 64: 1e-13}[8 * actual.element_size()]
    assert actual.shape == expected.shape
    assert (actual.detach().cpu().double() - expected).abs().max() <= limit * expected.abs().max()


def check(backend, x, sizes, padding):
    both = taps(sizes[0]), taps(sizes[1], 4)
    image = backend.put(x).requires_grad_(x.is_floating_point())
    exact = x.double().detach().requires_grad_()
    actual = halofuse.separable_filter(image, *both, padding=padding)
    expected = filter_reference.separable_filter(exact, *both, padding)
    assert actual.dtype is (x.dtype if x.is_floating_point() else torch.float32)
    assert_close(actual, expected, max(sizes))
    if not x.is_floating_point():
        return
    upstream = noise(expected.shape, 5).to(x.dtype)
    (gradient,) = torch.autograd.grad(actual, image, backend.put(upstream))
    assert gradient.stride() == torch.empty_like(x).stride()
    assert_close(gradient, torch.autograd.grad(expected, exact, upstream.double())[0], max(sizes))


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("size", [3, 5, 7, 9, 11, 13, 15])
@pytest.mark.parametrize("layout", ["planar", "interleaved"])
def test_square_windows(tuned, layout, size, padding):
    """The last band is lower than most radii, so a fold spans two tiles."""
    shape = (1, 1, 35, 244) if layout == "planar" else (1, 3, 35, 116)
    check(tuned, LAYOUTS[layout](noise(shape, 0)), (size, size), padding)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("sizes", [(1, 1), (1, 9), (5, 1), (11, 11), (3, 21), (63, 41)], ids=str)
def test_any_window(backend, sizes, padding):
    check(backend, noise((2, 1, 67, 131), 0), sizes, padding)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("size", [17, 33, 49, 65, 127, 129])
def test_windows_between_small_and_wide(backend, size, padding):
    """A band in the middle meets no padding. At 65 taps, one just has some folded onto it."""
    check(backend, noise((1, 1, size + 70, 140), 0), (size, size), padding)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("layout", ["planar", "interleaved"])
@pytest.mark.parametrize(("shape", "size"), [((5, 31, 14, 14), 3), ((45, 3, 8, 11), 7)], ids=str)
def test_many_small_planes(backend, shape, size, layout, padding):
    """They share tiles, whose edges fall at every distance from theirs."""
    check(backend, LAYOUTS[layout](noise(shape, 0)), (size, size), padding)


@pytest.mark.parametrize("padding", ["valid", "reflect"])
@pytest.mark.parametrize(("channels", "size"), [(2, 11), (16, 11), (31, 11), (64, 11), (13, 31)])
def test_many_interleaved_channels(backend, channels, size, padding):
    x = LAYOUTS["interleaved"](noise((2, channels, 34, 41), 0))
    check(backend, x, (size, size), padding)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_wide_windows(backend, dtype, padding):
    shape = {"valid": (257, 260), "reflect": (128, 131)}.get(padding, (20, 140))
    check(backend, noise((1, 1, *shape), 0).to(dtype), (255, 255), padding)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("sizes", [(4095, 3), (1, 4095), (601, 301)], ids=str)
def test_the_widest_windows(backend, sizes, padding):
    """Each long side holds several tiles. Where it can be, it is shorter than its window."""
    sides = (size + 1 if padding == "valid" else size // 5 + 2 for size in sizes)
    check(backend, LAYOUTS["interleaved"](noise((1, 2, *sides), 0)), sizes, padding)


@pytest.mark.parametrize("padding", PADDINGS)
def test_a_wide_window_inside_a_wider_image(backend, padding):
    check(backend, noise((1, 1, 35, 700), 0), (3, 301), padding)
    check(backend, noise((1, 1, 700, 35), 0).half(), (301, 3), padding)


@pytest.mark.parametrize("padding", PADDINGS)
def test_every_small_size(backend, padding):
    least = 7 if padding == "valid" else 1
    for extra in range(10):
        check(backend, noise((1, 1, least + extra, least + 9 - extra), 0), (7, 7), padding)
        check(backend, noise((1, 1, least + extra, 56 + extra), 0), (7, 7), padding)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(("channels", "width"), [(1, 2100), (3, 701)])
def test_across_tiles(hardware, channels, width, padding):
    check(hardware, LAYOUTS["interleaved"](noise((2, channels, 131, width), 0)), (11, 11), padding)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("channels", [3, 4, 18])
def test_layouts(backend, layout, channels):
    check(backend, LAYOUTS[layout](noise((2, channels, 9, 52), 0)), (5, 5), "reflect")


@pytest.mark.parametrize("padding", ["valid", "reflect"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "uint8", "uint16"])
def test_dtypes(backend, dtype, padding):
    check(backend, as_dtype(noise((1, 2, 40, 70), 0), getattr(torch, dtype)), (11, 11), padding)


def test_an_expanded_image_and_upstream(backend):
    x = backend.put(noise((1, 1, 1, 60), 0)).expand(2, 3, 20, 60).requires_grad_()
    exact = x.detach().cpu().double().requires_grad_()
    actual = halofuse.separable_filter(x, taps(5), taps(5))
    expected = filter_reference.separable_filter(exact, taps(5), taps(5))
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(y.sum(), t)[0] for y, t in ((actual, x), (expected, exact))))


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("channel_axis", [None, -1])
@pytest.mark.parametrize("sizes", [(5, 5), (1, 3), (41, 301)], ids=str)
def test_tensors_of_taps_get_gradients(backend, sizes, channel_axis, padding):
    shape = (
        (2, 3, 9, 52)
        if max(sizes) < 9
        else (1, 1, *((42, 303) if padding == "valid" else (4, 135)))
    )
    inputs = [noise(shape, 0), noise((2 * sizes[0],), 1)[::2], noise(sizes[1:], 2)]
    ours = [backend.put(t).requires_grad_() for t in inputs]
    exact = [t.double().requires_grad_() for t in inputs]
    axis = channel_axis or 1
    actual = halofuse.separable_filter(
        ours[0].movedim(1, axis), *ours[1:], padding=padding, channel_axis=channel_axis
    ).movedim(axis, 1)
    expected = filter_reference.separable_filter(*exact, padding)
    upstream = noise(expected.shape, 5)
    actual.backward(backend.put(upstream))
    expected.backward(upstream.double())
    assert_close(actual, expected)
    for tensor, wide in zip(ours, exact, strict=True):
        assert_close(tensor.grad, wide.grad)


@pytest.mark.parametrize("padding", PADDINGS)
def test_second_derivatives(padding):
    shapes = (4, 6), (3 if padding == "valid" else 15,), (5,)
    inputs = [noise(shape, 0).double().requires_grad_() for shape in shapes]
    assert torch.autograd.gradgradcheck(
        lambda *tensors: halofuse.separable_filter(*tensors, padding=padding), inputs
    )


@pytest.mark.parametrize(
    ("sigma", "window", "sizes"),
    [(1.5, None, (11, 11)), ((0.1, 2.0), None, (1, 15)), (3.0, (5, None), (5, 23))],
)
def test_gaussian_blur(backend, sigma, window, sizes):
    x = noise((1, 2, 30, 50), 0)
    both = map(reference.taps_of, sizes, np.broadcast_to(sigma, 2))
    expected = filter_reference.separable_filter(x.double(), *both)
    assert_close(halofuse.gaussian_blur(backend.put(x), sigma, window), expected)
    assert_close(halofuse.nn.GaussianBlur(sigma, window)(backend.put(x)), expected)


def test_a_vanishing_sigma_changes_nothing_in_forward_mode():
    x, tangent = noise((2, 5, 6), 0)
    both = torch.func.jvp(lambda image: halofuse.gaussian_blur(image, 1e-200, 3), (x,), (tangent,))
    assert torch.equal(torch.stack(both), torch.stack([x, tangent]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
@pytest.mark.parametrize(
    ("padding", "mode"), [("reflect", "mirror"), ("replicate", "nearest"), ("zeros", "constant")]
)
def test_numpy_agrees_with_scipy(padding, mode, dtype):
    x = (255 * noise((30, 40, 3), 0).numpy()).astype(dtype)[::-1, ::-1]
    actual = halofuse.gaussian_blur(x, (1.0, 2.5), padding=padding, channel_axis=-1)
    expected = scipy.ndimage.gaussian_filter(x.astype(float), (1, 2.5, 0), mode=mode, truncate=3.5)
    assert isinstance(actual, np.ndarray)
    assert_close(torch.from_numpy(actual), torch.from_numpy(expected))


@pytest.mark.parametrize(
    ("shape", "sigma", "radius"),
    [((3, 78), 1.0, 3), ((350, 500), 50.0, 175), ((1, 40), 584.0, 2044)],
)
def test_a_short_side_is_mirrored_again_and_again(hardware, shape, sigma, radius):
    x = noise(shape, 0)
    expected = scipy.ndimage.gaussian_filter(
        x.double().numpy(), sigma, mode="mirror", radius=radius
    )
    actual = halofuse.gaussian_blur(hardware.put(x), sigma, 2 * radius + 1)
    assert_close(actual, torch.from_numpy(expected))


def test_a_nan_spreads_over_its_window_and_no_further(backend):
    x = noise((40, 70), 0)
    x[17, 33] = torch.nan
    expected = torch.zeros(40, 70, dtype=torch.bool)
    expected[12:23, 28:39] = True
    assert torch.equal(halofuse.gaussian_blur(backend.put(x)).isnan().cpu(), expected)


@pytest.mark.parametrize("layout", ["planar", "interleaved"])
def test_a_nan_stays_in_its_plane(backend, layout):
    x = LAYOUTS[layout](noise((3, 5, 6, 6), 0))
    x[1, 2] = torch.nan
    x = backend.put(x).requires_grad_()
    blurred = halofuse.gaussian_blur(x, window=7)
    assert torch.equal(blurred.isnan(), x.isnan())
    assert torch.equal(torch.autograd.grad(blurred, x, x)[0].isnan(), x.isnan())


def test_an_empty_batch(backend):
    x = torch.zeros(0, 3, 16, 16, device=backend.device, requires_grad=True)
    blurred = halofuse.gaussian_blur(x, padding="valid")
    assert blurred.shape == (0, 3, 6, 6)
    assert torch.autograd.grad(blurred.sum(), x)[0].shape == x.shape


@pytest.mark.large
def test_more_than_65535_planes(hardware):
    x = noise((1, 70_000, 2, 5), 0)
    check(hardware, x, (3, 3), "reflect")


@pytest.mark.large
def test_more_than_2_to_the_31_elements(cuda):
    plane = cuda.put(noise((1, 1, 2048, 2048), 0).half())
    blurred = halofuse.gaussian_blur(plane.expand(1, 513, -1, -1).contiguous())
    assert torch.equal(blurred[:, -1:], halofuse.gaussian_blur(plane))
