"""What local correlation refuses, and its module."""

import copy
import inspect
import pickle
import re

import pytest
import torch
from torch.testing import assert_close

import halofuse
from halofuse import nn
from halofuse._api.lncc import correlation
from halofuse._base import core, operators
from support.images import noise, pair
from support.operators import weights_of

X, Y = pair((2, 3, 12, 14))
MASK = weights_of((12, 14))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"eps": 0}, ValueError, "eps must be positive and finite; got 0"),
        ({"eps": float("nan")}, ValueError, "eps must be positive and finite; got nan"),
        ({"eps": 1e-20}, ValueError, "eps must be from 1e-18 to 1e+18, for its square to fit"),
        ({"eps": "small"}, TypeError, "eps must be a number; got str"),
        ({"window": 8}, ValueError, "window must have an odd size from 3 to 63; got 8"),
        ({"window": (9, 9, 9)}, ValueError, "window must be one value, or one for each of the 2"),
        ({"window": 13, "padding": "valid"}, ValueError, "at least the window's size, 13"),
        ({"window": (25, 3), "padding": "reflect"}, ValueError, "the window's radius, (12, 1)"),
        ({"y": Y[..., 1:]}, ValueError, "y must have the shape of x"),
        ({"y": Y > 0.5}, TypeError, "y must be floating point or an integer type"),
        ({"y": Y.numpy()}, TypeError, "y must be a tensor"),
        ({"mask": MASK[1:]}, ValueError, "mask must have the shape (12, 14)"),
        ({"mask": MASK.clone().requires_grad_()}, ValueError, "or as the pixel_weight of lncc"),
        ({"pixel_weight": MASK.byte()}, TypeError, "pixel_weight must be floating point or bool"),
        ({"reduction": "sum"}, ValueError, "reduction must be one of"),
        ({"spatial_dims": 1}, ValueError, "spatial_dims must be 2 or 3; got 1"),
        ({"x": X.movedim(1, -1), "y": Y.movedim(1, -1)}, ValueError, "channel_axis must be given"),
        ({"numerator_eps": -1.0}, ValueError, "numerator_eps must be finite and not negative"),
        ({"least_variance": 1.0, "squared": False}, ValueError, "least_variance needs squared"),
        ({"least_variance": 1e-20, "eps": 0}, ValueError, "eps + least_variance must be from"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors(options, error, words):
    with pytest.raises(error, match=f"^lncc: .*{re.escape(words)}"):
        correlation("lncc", **{"x": X, "y": Y, **options})


def test_lncc3d_takes_only_volumes():
    with pytest.raises(ValueError, match=r"^lncc3d: spatial_dims must be 3; got 2"):
        halofuse.lncc3d(X, Y, spatial_dims=2)
    with pytest.raises(ValueError, match=r"^lncc3d: x must be \(D, H, W\)"):
        halofuse.lncc3d(X[0, 0], Y[0, 0])


def test_faint_images_are_refused_on_every_back_end(backend):
    core.forget_plans()
    x, y = (backend.put(3e-4 * image) for image in pair((1, 1, 11, 19)))
    with pytest.raises(ValueError, match=r"^lncc: eps must be given .* under 1/255"):
        halofuse.lncc(x, y)


def test_no_other_values_are_refused():
    usual = halofuse.lncc(X, Y).item()
    assert halofuse.lncc(3e-4 * X, 3e-4 * Y, eps=9e-13).item() == pytest.approx(usual, abs=1e-6)
    assert halofuse.lncc(3e-4 * X, 3e-4 * Y, eps=1e-5) < 1e-5
    assert halofuse.lncc(3e-4 * X, Y) < 0.01
    assert halofuse.lncc(0 * X, 0 * Y) == 0
    assert halofuse.lncc(-4000 * X, (4000 * Y).short()).item() == pytest.approx(usual, abs=1e-3)


def test_faint_images_are_refused_beside_a_learned_mask():
    mask = MASK.clone().requires_grad_()
    with pytest.raises(ValueError, match="eps must be given"):
        halofuse.lncc(3e-4 * X, 3e-4 * Y, mask=mask, mask_mode="multiply")


def test_every_form_has_the_defaults_of_the_core():
    defaults, images = halofuse.lncc.__kwdefaults__, {"x": X, "y": Y}
    options_of = operators.LNCC.options_of
    assert options_of("lncc", images | defaults) == options_of("lncc", images)
    assert halofuse.lncc3d.__kwdefaults__ == defaults | {"spatial_dims": 3}
    assert {k: p.default for k, p in inspect.signature(nn.LNCCLoss).parameters.items()} == defaults
    assert halofuse.lncc(X, Y) == halofuse.lncc(X, Y, eps=operators.LNCC_EPS)


@pytest.mark.parametrize("reduction", ["mean", "channel", "none"])
def test_the_loss_is_one_less_the_score(hardware, reduction):
    x, y, mask, weight = map(hardware.put, (X, Y, MASK, noise((12, 14), 3)))
    sources = x.requires_grad_(), weight.requires_grad_()
    options = {
        **{"window": (3, 5), "sigma": 2.0, "eps": 0.01, "squared": False},
        **{"padding": "reflect", "reduction": reduction},
    }
    loss = nn.LNCCLoss(**options)(x, y, mask, pixel_weight=weight)
    expected = 1 - halofuse.lncc(x, y, mask=mask, pixel_weight=weight, **options)
    assert_close(loss, expected)
    assert_close(*(torch.autograd.grad(result.sum(), sources) for result in (loss, expected)))


def test_an_option_that_is_assigned_is_checked_and_takes_effect():
    loss = nn.LNCCLoss(mask=MASK, mask_mode="multiply")
    loss.window, loss.squared, loss.spatial_dims = 3, False, 3
    loss.mask = mask = MASK.expand(3, 12, 14)
    with pytest.raises(ValueError, match=r"^LNCCLoss: eps must be positive"):
        loss.eps = -1.0
    with pytest.raises(ValueError, match=r"^LNCCLoss: window must have an odd size"):
        nn.LNCCLoss(window=4)
    assert repr(loss) == "LNCCLoss(mask_mode='multiply', window=3, squared=False, spatial_dims=3)"
    assert not loss.state_dict()
    expected = 1 - halofuse.lncc3d(X, Y, window=3, squared=False, mask=mask, mask_mode="multiply")
    for same in (loss, copy.deepcopy(loss), pickle.loads(pickle.dumps(loss))):
        assert_close(same(X, Y), expected)


def test_the_module_compiles_and_exports():
    loss, x = nn.LNCCLoss(window=([1.0, 2.0, 1.0], [1.0] * 5)), X.clone().requires_grad_()
    expected = torch.autograd.grad(loss(x, Y), x)
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    for staged in (compiled, torch.export.export(loss, (X, Y)).module()):
        assert_close(torch.autograd.grad(staged(x, Y), x), expected)
