import numpy as np
import pytest
import torch

import halofuse
from halofuse import nn
from support import reference
from support.compare import assert_gradient, assert_matches
from support.images import noise, pair, photograph


def test_the_least_size_for_five_scales(backend):
    x, y = pair((1, 1, 161, 161))
    value = halofuse.ms_ssim(backend.put(x), backend.put(0.7 * y))
    assert value.item() == pytest.approx(0.8662853, abs=1e-6)
    with pytest.raises(
        ValueError, match=r"ms_ssim: with 5 weights .* at least 161; got \(161, 160\)"
    ):
        halofuse.ms_ssim(backend.put(x[..., 1:]), backend.put(y[..., 1:]))


def test_fewer_weights_serve_smaller_images(backend):
    x, y = pair((1, 3, 64, 64))
    assert_matches(backend, halofuse.ms_ssim, reference.ms_ssim, x, y, weights=(0.2, 0.3, 0.5))


def test_a_photograph_of_odd_size(backend):
    x = photograph(200)[:, :2, :171, :185]
    assert_matches(backend, halofuse.ms_ssim, reference.ms_ssim, x, x + 0.1 * noise(x.shape, 1))


def test_a_black_image_against_a_photograph(backend):
    """A network's first output. The coarsest scale's mean is 2e-5, and its root still counts."""
    y = photograph(256)
    assert reference.ms_ssim(0 * y, y).item() == pytest.approx(0.0708456, abs=1e-7)
    assert_matches(backend, halofuse.ms_ssim, reference.ms_ssim, 0 * y, y, wrt="x")


def test_unrelated_images_whose_finest_mean_is_almost_zero(backend):
    x, y = noise((1, 1, 60, 70), 0), noise((1, 1, 60, 70), 1)
    y = y - 0.0117 * x
    assert 0 < reference.ssim(x, y, k1=1e6) < 3e-4
    assert_matches(backend, halofuse.ms_ssim, reference.ms_ssim, x, y, weights=(0.1, 0.9))


def test_opposite_images_have_a_finite_value_and_gradient(backend):
    x = backend.put(noise((1, 1, 190, 190), 0)).requires_grad_()
    value = halofuse.ms_ssim(x, 1 - x.detach())
    value.backward()
    assert value == 0
    assert not x.grad.any()


def ms_ssim_loss(x, y, **options):
    return nn.MSSSIMLoss(**options)(x, y)


@pytest.mark.parametrize("weights", [(0.2, 0.3, 0.5), (0.5, 0.0, 0.5)])
@pytest.mark.parametrize("reduction", ["mean", "channel"])
def test_the_loss_has_no_dead_channel(backend, reduction, weights):
    """One channel has a luminance below 0, one is opposite at every scale, and one is sound."""
    y = photograph(64)
    x = torch.stack([y[:, 0] - 1, 1 - y[:, 1], 0.9 * y[:, 2]], 1)
    options = {"weights": weights, "data_range": 1.0}
    assert (reference.ms_ssim(x, y, reduction="channel", **options) == 0).tolist() == [[1, 1, 0]]
    assert_matches(
        backend, ms_ssim_loss, reference.ms_ssim_loss, x, y, reduction=reduction, **options
    )


def test_the_loss_of_dead_channels_has_a_forward_derivative():
    y = photograph(64).double()
    x, tangent, options = y - 1, noise(y.shape, 1).double(), {"weights": (0.4, 0.6)}
    actual, expected = (
        torch.func.jvp(lambda x, loss=loss: loss(x, y, **options), (x,), (tangent,))
        for loss in (ms_ssim_loss, reference.ms_ssim_loss)
    )
    torch.testing.assert_close(actual, expected)
    assert actual[0] > 1


@pytest.mark.large
@pytest.mark.parametrize("seed", range(8))
def test_a_small_network_recovers_every_colour(seed):
    torch.manual_seed(seed)
    target = photograph(256)[..., 64:160, 80:176].contiguous()
    small = torch.nn.functional.avg_pool2d(target, 2)
    layers = torch.nn.Conv2d(3, 16, 3, padding=1), torch.nn.Conv2d(16, 12, 3, padding=1)
    network = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.PixelShuffle(2))
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    loss = nn.MSSSIMLoss(window=5, data_range=1)
    for _ in range(150):
        optimiser.zero_grad()
        loss(network(small), target).backward()
        optimiser.step()
    with torch.no_grad():
        assert halofuse.ms_ssim(network(small), target, window=5, reduction="channel").min() > 0.9


def test_identical_images_are_exact(backend):
    x = backend.put(noise((1, 2, 45, 47), 0)).requires_grad_()
    value = halofuse.ms_ssim(x, x.detach(), weights=(0.2, 0.3, 0.5))
    value.backward()
    assert value == 1
    assert not x.grad.any()


def test_a_nan_survives_the_clip_unless_it_is_hidden(backend):
    x, y = pair((1, 2, 45, 47))
    x[0, 1, 7, 8] = float("nan")
    options = {"weights": (0.2, 0.3, 0.5), "reduction": "channel"}
    values = halofuse.ms_ssim(backend.put(x), backend.put(y), **options)
    assert values.isnan().tolist() == [[False, True]]
    assert_matches(backend, halofuse.ms_ssim, reference.ms_ssim, x, y, mask=~x.isnan(), **options)


@pytest.mark.large
def test_float16_gradients_survive_until_a_grad_scaler_reaches_them(hardware):
    x, y = (image.half() for image in pair((1, 1, 1080, 1920)))
    ours, exact = hardware.put(x).requires_grad_(), x.double().requires_grad_()
    (65536 * halofuse.ms_ssim(ours, hardware.put(y))).backward()
    (65536 * reference.ms_ssim(exact, y.double())).backward()
    assert_gradient(ours.grad, exact.grad)


def test_numpy_arrays_with_channels_last():
    x, y = pair((1, 3, 170, 165))
    value = halofuse.ms_ssim(*(t[0].permute(1, 2, 0).numpy() for t in (x, y)), channel_axis=-1)
    assert type(value) is np.float32
    assert value == pytest.approx(reference.ms_ssim(x, y).item(), abs=1e-6)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"reduction": "none"}, ValueError, "there is no one map"),
        ({"weights": []}, ValueError, "weights must have from 1 to 16 elements; got 0"),
        ({"weights": [1, -1]}, ValueError, "weights must be finite, and none negative; got -1"),
        ({"weights": 3}, TypeError, "weights must be a sequence of numbers; got int"),
    ],
)
def test_bad_arguments(options, error, words):
    with pytest.raises(error, match=f"^ms_ssim: .*{words}"):
        halofuse.ms_ssim(*pair((200, 200)), **options)
