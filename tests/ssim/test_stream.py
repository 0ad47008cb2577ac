"""The streaming kernel: its windows, and the seams between its strips."""

import math

import pytest
import torch

import halofuse
from support import reference
from support.compare import FLOAT64, assert_matches
from support.images import LAYOUTS, as_dtype, noise, pair

PADDINGS = ["zeros", "reflect", "replicate", "valid"]


def check(backend, x, y, wrt="x", **options):
    """A map with its gradients. The loss has no map if the padding is valid."""
    name = "ssim" if options["padding"] == "valid" else "l1_ssim_loss"
    ours, theirs = getattr(halofuse, name), getattr(reference, name)
    assert_matches(backend, ours, theirs, x, y, wrt=wrt, reduction="none", **options)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("window", [3, 5, 7, 9, 11, 13, 15, 19, 21, 25])
def test_every_window(backend, window, masked):
    """The plane is two strips of the full width, once its padding is folded."""
    x, y = pair((1, 1, max(window, 21), 510 - 3 * (window - 1)))
    mask = noise(x.shape, 5) * (noise(x.shape, 6) > 0.3) if masked else None
    taps = (0.5 + noise((window,), window)).tolist()  # lopsided, so that no flip goes unnoticed
    check(backend, x, y, "xy", window=taps, mask=mask, padding=PADDINGS[(window // 2 + masked) % 4])
    options = {"window": taps, "mask": mask, "padding": "replicate"}
    assert_matches(backend, halofuse.l1_ssim_loss, reference.l1_ssim_loss, x, y, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("window", "padding"), [(11, "zeros"), (13, "reflect"), (3, "valid")])
def test_a_float64_target(backend, dtype, window, padding):
    x, y = pair((1, 2, 21, 300))
    y = y.double() + 1e-9 * noise(y.shape, 5)
    check(backend, x.to(dtype), y, "xy", window=window, padding=padding, tolerance=FLOAT64)


# A strip has 255 columns for a value, and 245 for a gradient, of which repeated padding takes 10.
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("width", [235, 236, 245, 246, 255, 256, 481, 511])
def test_widths_around_the_seams(backend, padding, width):
    check(backend, *pair((1, 1, 12, width)), "xy", padding=padding)


@pytest.mark.parametrize("padding", ["zeros", "reflect", "valid"])
@pytest.mark.parametrize("window", [3, 11])
@pytest.mark.parametrize("shape", [(2, 2, 13, 11), (1, 1, 45, 256), (1, 1, 12, 520)], ids=str)
def test_maps_that_the_tuned_kernel_takes_over(backend, shape, window, padding):
    check(backend, *pair(shape), padding=padding, window=window)


@pytest.mark.parametrize("padding", ["zeros", "reflect", "valid"])
@pytest.mark.parametrize("window", [3, 5])
def test_small_windows_that_the_tuned_kernel_takes_over(backend, window, padding):
    ours, theirs = halofuse.l1_ssim_loss, reference.l1_ssim_loss
    for shape in ((2, 1, 5, 6), (1, 1, 23, 511)):
        assert_matches(backend, ours, theirs, *pair(shape), wrt="x", window=window, padding=padding)


@pytest.mark.parametrize("padding", ["reflect", "replicate"])
def test_tall_strips(backend, padding):
    """So many planes that strips are not cut into the shortest pieces."""
    planes = 3 if backend.name == "cuda-emulated" else 21 if backend.is_metal else 140
    check(backend, *pair((planes, 1, 37, 9)), padding=padding, window=5)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "dtypes",
    [(torch.float16, torch.uint8), (torch.bfloat16, torch.float16), (torch.float32, torch.uint16)],
    ids=str,
)
def test_types_and_layouts(backend, dtypes, layout):
    images = zip(pair((2, 3, 9, 14)), dtypes, strict=True)
    x, y = (LAYOUTS[layout](as_dtype(image, dtype)) for image, dtype in images)
    check(backend, x, y, "xy", padding="reflect", window=3, mask=noise((9, 14), 5) > 0.2)


@pytest.mark.parametrize("padding", PADDINGS)
def test_what_is_hidden_reaches_nothing(backend, padding):
    """Not even a NaN in the images, or an infinity in the upstream map."""
    x, y = pair((1, 1, 14, 30))
    visible = (torch.arange(30) < 17).expand(14, 30)

    def gradient(pixel, upstream):
        image = backend.put(x.where(visible, pixel)).requires_grad_()
        result = halofuse.ssim(
            image,
            backend.put(y),
            mask=backend.put(visible),
            window=5,
            padding=padding,
            reduction="none",
        )
        centres = visible[2:-2, 2:-2] if padding == "valid" else visible
        result.backward(backend.put(torch.where(centres, 1.0, upstream)).expand_as(result))
        return image.grad.cpu()

    expected = gradient(0.0, 0.0)
    assert expected[..., :17].all()
    assert not expected[..., 17:].any()
    assert torch.equal(gradient(math.nan, math.inf), expected)
