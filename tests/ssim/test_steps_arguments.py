"""What the steps refuse, `wrt`, and the modules that hold them."""

import math
import pickle
import re

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import halofuse
from halofuse import nn
from support.images import noise, pair
from support.spans import every_step, mixing, opacity

X, Y = pair((2, 3, 24, 25))
A = opacity((2, 1, 24, 25), 2)
FIVE = dict(zip("xy", pair((1, 5, 24, 25)), strict=True))
SCALES = {"multiscale": (0.4, 0.6)}


def learned(tensor):
    return tensor.clone().requires_grad_()


REFUSED = [
    ({"alpha": A}, ValueError, "background"),
    ({"target_alpha": A}, ValueError, "background"),
    ({"background": 0.5}, ValueError, "alpha"),
    ({"background": torch.ones(3)}, ValueError, "alpha"),
    ({"alpha": A[..., 1:], "background": 1}, ValueError, "alpha must"),
    ({"alpha": A.int(), "background": 1}, TypeError, "alpha must"),
    ({"alpha": 0.5, "background": 1}, TypeError, "alpha must be a tensor"),
    ({"target_alpha": X[:, :2], "background": 1}, ValueError, "target_alpha must"),
    ({"target_alpha": learned(A), "background": 1}, ValueError, "target_alpha must not require"),
    ({"alpha": A, "background": [0.1, 0.2]}, ValueError, "background must"),
    ({"alpha": A, "background": []}, ValueError, "background must not be empty"),
    ({"alpha": A, "background": "white"}, TypeError, "background must be an array, or a number"),
    ({"alpha": A, "background": True}, TypeError, "background must be a number"),
    ({"alpha": A, "background": [[0.1] * 3] * 2}, TypeError, "each element of background"),
    ({"alpha": A, "background": np.ones(3)}, TypeError, "background must be a tensor"),
    ({"alpha": A, "background": torch.ones(4)}, ValueError, "background must"),
    ({"alpha": A, "background": torch.ones(3, 3)}, ValueError, "background must"),
    ({"alpha": A, "background": torch.ones(24, 25)}, ValueError, "background must"),
    ({"alpha": A, "background": X[..., 1:]}, ValueError, "background must"),
    ({"color_matrix": torch.eye(4)}, ValueError, "color_matrix must"),
    ({"color_matrix": torch.ones(3, 4)}, ValueError, "color_matrix must"),
    ({"color_matrix": torch.ones(3, 3, 3)}, ValueError, "color_matrix must"),
    ({"color_matrix": torch.eye(3).int()}, TypeError, "color_matrix must"),
    ({"color_matrix": [[1, 0], [0, 1]]}, ValueError, "color_matrix must"),
    (
        {"color_matrix": [[1, 0, 0, 0], [0, 1, 0], [0, 1]]},
        ValueError,
        "color_matrix must be square",
    ),
    ({"color_matrix": [1.0] * 9}, TypeError, "each row of color_matrix must be a sequence"),
    ({"color_matrix": 2.0}, TypeError, "color_matrix must be an array, or a list of rows"),
    ({"color_matrix": torch.eye(5), **FIVE}, ValueError, "color_matrix"),
    ({"color_offset": torch.ones(2)}, ValueError, "color_offset must"),
    ({"color_offset": [0.1, 0.2]}, ValueError, "color_offset must"),
    ({"clamp": 1}, TypeError, "clamp must be True, False or a pair"),
    ({"clamp": (0, 0.5, 1)}, ValueError, "clamp must be True, False or a pair"),
    ({"clamp": (0, None)}, TypeError, "each element of clamp"),
    ({"clamp": (1, 0)}, ValueError, "clamp"),
    ({"clamp": (0, math.nan)}, ValueError, "clamp"),
    ({"pixel_loss": "huber"}, ValueError, "pixel_loss must be one of 'l1', 'l2', 'charbonnier'"),
    ({"pixel_loss": "charbonnier", "pixel_eps": 0}, ValueError, "pixel_eps must"),
    ({"pixel_loss": "charbonnier", "pixel_eps": math.inf}, ValueError, "pixel_eps must"),
    ({"mask": learned(A), "mask_mode": "select"}, ValueError, 'mask_mode="select" gives it none'),
    ({"multiscale": 5}, TypeError, "multiscale must be True, False or a weight"),
    ({"multiscale": ()}, ValueError, "multiscale"),
    ({"multiscale": (0.5, -1)}, ValueError, "multiscale"),
    ({"multiscale": True}, ValueError, "161"),
    ({"pixel_weight": A, **SCALES}, ValueError, "pixel_weight"),
    ({"adjusted": X, "adjust_luminance": True, **SCALES}, ValueError, "adjust_luminance"),
    ({"return_map": True, **SCALES}, ValueError, "map"),
    ({"reduction": "none", "padding": "zeros", **SCALES}, ValueError, "reduction"),
]


@pytest.mark.parametrize(("given", "error", "words"), REFUSED, ids=[case[2] for case in REFUSED])
def test_what_does_not_fit_is_named(given, error, words):
    for function in (halofuse.l1_ssim_loss, halofuse.l1_ssim_loss_and_grad):
        with pytest.raises(error, match=f"^{function.__name__}: .*{re.escape(words)}"):
            function(**{"x": X, "y": Y} | given)


WRT_REFUSED = [
    ({"wrt": ("x", "depth")}, ValueError, "wrt must name some of x, y, "),
    ({"wrt": "target_alpha"}, ValueError, "got 'target_alpha'"),
    ({"wrt": "mask", "mask": A}, ValueError, "l1_ssim_loss gives that one"),
    ({"wrt": ()}, ValueError, "wrt must name at least one"),
    ({"wrt": ("x", "x")}, ValueError, "each once"),
    ({"wrt": {"x", "y"}}, TypeError, "wrt must be a name, or a tuple"),
    ({"wrt": (0, 1)}, TypeError, "wrt must be a name, or a tuple"),
    ({"wrt": "alpha"}, ValueError, "alpha must be an array, since wrt names it; got None"),
    (
        {"wrt": "color_offset", "color_offset": [0, 0, 0]},
        ValueError,
        "color_offset must be an array",
    ),
    ({"wrt": "alpha", "alpha": A > 0, "background": 1}, TypeError, "alpha must be floating point"),
    ({"alpha": learned(A), "background": 1}, ValueError, "or name it in wrt"),
    ({"wrt": "y", "x": learned(X)}, ValueError, "x must not require a gradient"),
]


@pytest.mark.parametrize(("given", "error", "words"), WRT_REFUSED, ids=[c[2] for c in WRT_REFUSED])
def test_what_wrt_refuses(given, error, words):
    with pytest.raises(error, match=f"^l1_ssim_loss_and_grad: .*{re.escape(words)}"):
        halofuse.l1_ssim_loss_and_grad(**{"x": X, "y": Y} | given)


@pytest.mark.parametrize(
    "kind", [torch.Tensor.requires_grad_, torch.Tensor.numpy], ids=["torch", "numpy"]
)
@pytest.mark.parametrize(
    "wrt",
    [
        "color_matrix",
        ["alpha", "x"],
        (
            "color_offset",
            "y",
            "background",
            "pixel_weight",
            "adjusted",
            "x",
            "alpha",
            "color_matrix",
        ),
    ],
    ids=str,
)
def test_gradients_follow_the_loss_in_the_order_of_wrt(wrt, kind):
    """The planes that images share have gradients that the front end sums."""
    given = every_step() | {"pixel_weight": noise((19, 23), 8), "alpha": opacity((19, 23), 2)}
    given |= {
        "adjusted": 0.9 * given["y"],
        "background": noise((3, 19, 23), 4),
        "return_terms": True,
    }
    names = [wrt] if isinstance(wrt, str) else wrt
    leaves = {name: learned(given[name]) for name in names}
    loss, *terms = halofuse.l1_ssim_loss(**given | leaves)
    expected = loss, *torch.autograd.grad(3 * loss, list(leaves.values())), *terms

    arrays = (
        names
        if kind is torch.Tensor.requires_grad_
        else [k for k in given if torch.is_tensor(given[k])]
    )
    given |= {name: kind(given[name]) for name in arrays}
    for _ in range(2):  # The second call runs the first one's plan.
        outputs = halofuse.l1_ssim_loss_and_grad(**given, wrt=wrt, scale=3)
        assert not any(getattr(output, "requires_grad", False) for output in outputs)
        assert_close([*map(torch.as_tensor, outputs)], [*expected], rtol=1e-5, atol=1e-8)


def test_numbers_that_change_take_effect():
    for level in (0.2, 0.7, 0.2):
        numbers = {"background": [level, 0.5, 0.1], "color_offset": (0, level, 0)}
        numbers["color_matrix"] = (level * mixing(3, 3)).tolist()
        tensors = {name: torch.tensor(values) for name, values in numbers.items()}
        assert_close(
            *(halofuse.l1_ssim_loss(X, Y, alpha=A, **given) for given in (numbers, tensors))
        )


def test_a_module_holds_the_steps_and_a_call_overrides_them():
    own = {"background": [0.2, 0.5, 0.9], "color_matrix": mixing(3, 3), "clamp": (0.1, 0.9)}
    own |= {"pixel_loss": "charbonnier", "pixel_eps": 0.1, **SCALES}
    loss, of_call = nn.L1SSIMLoss(0.3, **own), {"alpha": A, "target_alpha": A * A}

    def expected(**changes):
        return halofuse.l1_ssim_loss(X, Y, ssim_weight=0.3, **of_call, **own | changes)

    assert loss(X, Y, **of_call) == pickle.loads(pickle.dumps(loss))(X, Y, **of_call) == expected()
    colours = {"background": 0.0, "color_matrix": torch.eye(3), "color_offset": [0, 0.1, 0]}
    assert loss(X, Y, **of_call, **colours) == expected(**colours)
    loss.pixel_loss, loss.clamp, loss.color_matrix = "l2", False, None
    assert loss(X, Y, **of_call) == expected(pixel_loss="l2", clamp=False, color_matrix=None)


def test_a_module_learns_and_saves_a_parameter():
    loss = nn.L1SSIMLoss(color_matrix=torch.nn.Parameter(mixing(3, 3)), color_offset=torch.zeros(3))
    loss(X, Y).backward()
    expected = halofuse.l1_ssim_loss_and_grad(X, Y, color_matrix=mixing(3, 3), wrt="color_matrix")[
        1
    ]
    assert_close(loss.color_matrix.grad, expected)
    assert list(loss.state_dict()) == ["color_matrix"]


@pytest.mark.parametrize(
    "option",
    [{"pixel_loss": "l3"}, {"clamp": (1, 0)}, {"color_matrix": [[1, 0]]}, {"multiscale": 3}],
    ids=str,
)
def test_a_module_refuses_a_bad_option_at_once(option):
    ((name, value),) = option.items()
    with pytest.raises((TypeError, ValueError), match=f"^L1SSIMLoss: .*{name}"):
        nn.L1SSIMLoss(**option)
    with pytest.raises((TypeError, ValueError), match=f"^L1SSIMLoss: .*{name}"):
        setattr(nn.L1SSIMLoss(), name, value)


def test_the_other_modules_clamp():
    x = 1.5 * X - 0.25
    for make in (nn.SSIMLoss, lambda **options: nn.MSSSIMLoss((0.4, 0.6), **options)):
        assert_close(make(clamp=True)(x, Y), make()(x.clamp(0, 1), Y))


def test_a_subclass_keeps_its_own_alpha():
    loss = nn.L1SSIMLoss()
    loss.alpha = torch.nn.Parameter(torch.tensor(0.84))
    assert loss(X, Y) == nn.L1SSIMLoss()(X, Y)
