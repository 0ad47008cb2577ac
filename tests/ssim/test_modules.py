import pytest
import torch

from halofuse import nn
from support import reference
from support.compare import assert_matches
from support.images import noise, pair

X, Y = pair((2, 3, 30, 33))
MASK = noise((30, 33), 4) > 0.3

LOSSES = [
    (nn.SSIMLoss, {}, lambda x, y, **options: 1 - reference.ssim(x, y, **options)),
    (
        nn.SSIMLoss,
        {"reduction": "none"},
        lambda x, y, **options: 1 - reference.ssim(x, y, **options),
    ),
    (nn.L1SSIMLoss, {"ssim_weight": 0.4, "padding": "zeros"}, reference.l1_ssim_loss),
    (
        nn.MSSSIMLoss,
        {"weights": (0.4, 0.6)},
        lambda x, y, **options: 1 - reference.ms_ssim(x, y, **options),
    ),
]


@pytest.mark.parametrize("mask", [None, MASK], ids=["unmasked", "masked"])
@pytest.mark.parametrize(("module", "options", "expected"), LOSSES)
def test_each_loss(backend, module, options, expected, mask):
    loss = module(**options)
    assert_matches(
        backend, lambda x, y, mask, **_: loss(x, y, mask), expected, X, Y, mask=mask, **options
    )


def test_tensor_options_move_with_the_module_and_are_not_saved(backend):
    loss = nn.SSIMLoss(mask=MASK, data_range=torch.tensor(2.0), window=torch.ones(5)).to(
        backend.device
    )
    expected = 1 - reference.ssim(X, Y, mask=MASK, data_range=2, window=5, sigma=None)
    assert loss(backend.put(X), backend.put(Y)).item() == pytest.approx(expected.item(), abs=1e-6)
    assert not loss.state_dict()


def test_an_unknown_option_is_refused_at_once():
    with pytest.raises(TypeError, match="SSIMLoss: got the unexpected argument 'window_size'"):
        nn.SSIMLoss(window_size=7)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("kind", [nn.SSIMLoss, nn.L1SSIMLoss])
def test_casting_a_model_does_not_round_the_options(hardware, kind, dtype):
    x, y = (hardware.put(65535 * image) for image in pair((1, 2, 20, 21)))
    mask = torch.linspace(0, 1, 20 * 21).view(20, 21)
    loss = kind(data_range=torch.tensor(65535.0), mask=mask).to(hardware.device)
    expected = loss(x, y)
    torch.nn.Sequential(loss.cpu()).to(hardware.device, dtype)
    assert loss.data_range.dtype is torch.float32
    assert torch.equal(loss(x, y), expected)
