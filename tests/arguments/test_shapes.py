"""Shapes and windows that could mean two things."""

import numpy as np
import pytest
import torch
from pytorch_msssim import ssim as their_ssim
from torch._dynamo.testing import CompileCounter

import halofuse
from halofuse import nn
from halofuse.compat import fused_ssim, gaussian_splatting, pytorch_msssim, skimage, torchmetrics
from support import reference
from support.images import pair

X, Y = pair((1, 3, 32, 32))
AXIS = "channel_axis must be given for the shape .* pass channel_axis=-1"

TAKE_IMAGES = {
    "ssim": lambda x, y: halofuse.ssim(x, y, padding="zeros"),
    "l1_ssim_loss_and_grad": lambda x, y: halofuse.l1_ssim_loss_and_grad(x, y, padding="zeros"),
    "psnr": lambda x, y: halofuse.psnr(x, y, reduction="channel"),
    "gaussian_blur": lambda x, _: halofuse.gaussian_blur(x),
    "separable_filter": lambda x, _: halofuse.separable_filter(x, [1.0], [1.0]),
    "fused_ssim": lambda x, y: fused_ssim.fused_ssim(x, y),  # noqa: PLW0108 - a frame of its own
}


@pytest.mark.parametrize("shape", [(1, 32, 32, 3), (200, 200, 31)], ids=str)
@pytest.mark.parametrize("name", TAKE_IMAGES)
def test_channels_that_look_last_need_their_axis(backend, staged, name, shape):
    x = torch.zeros((), device=backend.device).expand(shape)
    with pytest.raises(ValueError, match=f"^{name}: {AXIS}"):
        staged(TAKE_IMAGES[name], fullgraph=False)(x, x)


def test_arrays_and_volumes_need_it_too():
    with pytest.raises(ValueError, match=AXIS):
        halofuse.gaussian_blur(np.zeros((20, 30, 4)))
    with pytest.raises(ValueError, match=f"{AXIS}.* pass channel_axis=-4"):
        halofuse.ssim3d(*pair((1, 9, 9, 9, 1)), padding="zeros")


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1, 64, 4, 4), 1),
        ((1, 21, 21, 5), -3),
        ((1, 4, 40, 2), None),
        ((1, 20, 40, 5), None),
        ((1, 90, 20, 5), None),
    ],
    ids=str,
)
def test_feature_maps_and_narrow_images(backend, shape, axis):
    x, y = pair(shape)
    value = halofuse.ssim(backend.put(x), backend.put(y), padding="zeros", channel_axis=axis)
    assert value.item() == pytest.approx(reference.ssim(x, y, padding="zeros").item(), abs=1e-6)


def test_a_mean_psnr_needs_no_axis():
    x, y = pair((2, 13, 19, 3))
    assert halofuse.psnr(x, y) == pytest.approx(halofuse.psnr(x, y, channel_axis=-1))


def test_a_graph_for_any_size_serves_all_sound_shapes_and_no_other():
    counter = CompileCounter()
    blur = torch.compile(nn.GaussianBlur(0.5), backend=counter, dynamic=True)
    for shape in ((2, 3, 9, 10), (3, 64, 8, 7), (2, 3, 50, 2)):
        assert blur(torch.zeros(shape)).shape == shape
    assert counter.frame_count == 1
    with pytest.raises(ValueError, match=AXIS):
        blur(torch.zeros(2, 9, 10, 3))


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_of_many_channels_keeps_its_sides_free(strict):
    sides = ({2: torch.export.Dim("height", min=2), 3: torch.export.Dim("width", min=2)},)
    blur, features = nn.GaussianBlur(0.5), pair((1, 32, 9, 10))[0]
    program = torch.export.export(blur, (features,), dynamic_shapes=sides, strict=strict).module()
    narrow = features[..., :4].contiguous()
    assert torch.equal(program(narrow), halofuse.gaussian_blur(narrow, 0.5, channel_axis=1))


def test_an_export_is_judged_by_its_example():
    sides = ({1: torch.export.Dim("height", min=2), 2: torch.export.Dim("width", min=2)},)
    with pytest.raises(ValueError, match=AXIS):
        torch.export.export(
            nn.GaussianBlur(), (torch.zeros(1, 9, 10, 3),), dynamic_shapes=sides, strict=False
        )


def test_drop_ins_whose_originals_fix_the_axis_keep_their_numbers():
    x, y = pair((1, 60, 60, 12))
    expected = pytest.approx(their_ssim(x, y, data_range=1).item(), abs=1e-5)
    assert pytorch_msssim.ssim(x, y, data_range=1).item() == expected
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}
    assert (
        skimage.structural_similarity(x[0].numpy(), y[0].numpy(), data_range=1, **options)
        == expected
    )
    value = torchmetrics.structural_similarity_index_measure(x, y, data_range=1.0)
    assert value.item() == pytest.approx(reference.ssim(x, y, padding="reflect").item(), abs=1e-6)
    ratios = torchmetrics.peak_signal_noise_ratio(x, y, 1.0, reduction="none", dim=(2, 3))
    torch.testing.assert_close(ratios, -10 * (x - y).square().mean((2, 3)).log10())


def sizes_for_each_axis(x, y):
    image = halofuse.ssim(x, y, window=(7, 7), sigma=(1.0, 1.0))
    return image, halofuse.ssim3d(x[None], y[None], window=[3, 3, 3])


def test_integers_are_sizes(backend, staged):
    image, volume = staged(sizes_for_each_axis)(backend.put(X), backend.put(Y))
    assert image.item() == pytest.approx(reference.ssim(X, Y, window=7, sigma=1.0).item(), abs=1e-6)
    assert volume.item() == pytest.approx(
        reference.ssim(X[None], Y[None], window=3).item(), abs=1e-6
    )


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_floats_are_taps_in_any_sequence(kind):
    assert halofuse.ssim3d(X, Y, window=kind([3, 3, 3])) == halofuse.ssim3d(X, Y, window=3)
    box = halofuse.ssim3d(X, Y, window=3, sigma=None)
    assert halofuse.ssim3d(X, Y, window=kind([3.0, 3.0, 3.0])) == box


def flat_window(x, y):
    return halofuse.ssim3d(x, y, window=(1, 11, 11))


def test_sizes_that_differ_are_not_read_as_taps(hardware, staged):
    value = staged(flat_window)(hardware.put(X), hardware.put(Y))
    assert value.item() == pytest.approx(0.9521557, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"window": (1, 2, 1)}, "window must be one value, or one for each of the 2 .* as floats"),
        ({"window": [11]}, "window must be one value, or one for each of the 2 spatial axes"),
        ({"window": (4, 4)}, "window must have an odd size"),
        ({"sigma": (1.5, 1.5, 1.5)}, "sigma must be one value, or one for each of the 2"),
        ({"window": (3, 65)}, "window must have an odd size from 1 to 63; got 65"),
        ({"window": ([1.0, 2.0], [1.0])}, "window must have an odd size from 1 to 63; got 2"),
        ({"window": (1, 33)}, r".* at least the window's size, \(1, 33\); got \(32, 32\)"),
        ({"sigma": (1.0, 0)}, "sigma must be positive"),
    ],
    ids=str,
)
def test_other_sequences(options, words):
    with pytest.raises(ValueError, match=f"^ssim: {words}"):
        halofuse.ssim(X, Y, **options)


def each_image(x, y):
    return gaussian_splatting.ssim(x, y, size_average=False)


def test_the_splatting_drop_in_has_no_value_for_each_image_of_no_batch(staged):
    assert staged(each_image, fullgraph=False)(X, Y).shape == (1,)
    with pytest.raises(ValueError, match='reduction="none"'):
        staged(each_image, fullgraph=False)(X[0], Y[0])
