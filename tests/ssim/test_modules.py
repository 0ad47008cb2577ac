import copy
import pickle

import pytest
import torch

import halofuse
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
    with pytest.raises(TypeError, match="unexpected keyword argument 'window_size'"):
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


@pytest.mark.parametrize("is_compiled", [False, True])
def test_assigning_to_an_option_takes_effect(backend, is_compiled):
    x, y = (backend.put(image) for image in pair((1, 3, 32, 32)))
    loss = nn.L1SSIMLoss(0.2)
    run = torch.compile(loss, backend="aot_eager", fullgraph=True) if is_compiled else loss
    assert (loss.ssim_weight, loss.data_range, loss.window) == (0.2, None, 11)
    assert run(x, y).item() == pytest.approx(0.063069, abs=1e-6)
    loss.ssim_weight, loss.data_range = 0.8, 2.0
    assert run(x, y).item() == pytest.approx(0.044196, abs=1e-6)
    assert repr(loss) == "L1SSIMLoss(ssim_weight=0.8, data_range=2.0)"


def test_an_option_may_change_its_kind():
    loss = nn.SSIMLoss(mask=MASK)
    loss.mask = None
    for span in (torch.tensor(2.0), torch.nn.Parameter(torch.tensor(3.0)), 4.0, None):
        loss.data_range = span
        assert loss.data_range is span
        assert list(loss.state_dict()) == ["data_range"] * isinstance(span, torch.nn.Parameter)
        expected = 1 - reference.ssim(
            X, Y, data_range=span.item() if torch.is_tensor(span) else span
        )
        for twin in (loss, copy.deepcopy(loss), pickle.loads(pickle.dumps(loss))):
            assert twin(X, Y).item() == pytest.approx(expected.item(), abs=1e-6)


def test_a_copy_has_its_own_options_and_reads_them_as_the_original_does():
    loss = nn.MSSSIMLoss([0.4, 0.6], window=(5, 5))
    twin = pickle.loads(pickle.dumps(loss))
    assert twin.options == loss.options
    twin.weights = torch.tensor([0.5, 0.5])
    assert twin(X, Y) == 1 - halofuse.ms_ssim(X, Y, weights=[0.5, 0.5], window=5)
    assert loss.weights == (0.4, 0.6)


@pytest.mark.parametrize(
    ("kind", "name", "value", "error", "words"),
    [
        (nn.L1SSIMLoss, "ssim_weight", 1.5, ValueError, "from 0 to 1"),
        (nn.L1SSIMLoss, "data_range", "255", TypeError, "a number"),
        (nn.SSIMLoss, "padding", "circular", ValueError, "one of"),
        (nn.SSIMLoss, "window", (1, 2, 1), ValueError, "write them as floats"),
        (nn.SSIMLoss, "channel_axis", 1.0, TypeError, "an integer"),
        (nn.MSSSIMLoss, "weights", [-1.0], ValueError, "none negative"),
    ],
)
def test_an_assignment_is_checked_as_the_constructor_is(kind, name, value, error, words):
    loss, refusal = kind(), f"^{kind.__name__}: {name} must .*{words}"
    with pytest.raises(error, match=refusal):
        kind(**{name: value})
    with pytest.raises(error, match=refusal):
        setattr(loss, name, value)
    assert loss.options == kind().options


def test_options_that_require_gradients_get_them():
    learned = {
        "mask": torch.nn.Parameter(noise((30, 33), 4)),
        "data_range": torch.tensor(2.0, requires_grad=True),
        "pixel_weight": noise((30, 33), 5).requires_grad_(),
    }
    loss = nn.L1SSIMLoss(mask_mode="multiply", **learned)
    values = loss(X, Y), halofuse.l1_ssim_loss(X, Y, mask_mode="multiply", **learned)
    torch.testing.assert_close(*(torch.autograd.grad(v, [*learned.values()]) for v in values))
    assert [name for name, _ in loss.named_parameters()] == ["mask"]
