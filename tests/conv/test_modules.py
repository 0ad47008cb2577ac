"""nn.Conv2d, nn.IntegratedConv and nn.convert."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close

import halofuse.nn
from support import conv
from support.conv import normal

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def output_and_gradients(model, input):
    output = model(input)
    return output, torch.autograd.grad(output.square().sum(), list(model.parameters()))


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("padding", [(1, 2), "same", "valid"], ids=str)
def test_conv2d_is_torchs(padding, mode):
    options = {"padding": padding, "dilation": (1, 2), "groups": 2, "padding_mode": mode}
    theirs = torch.nn.Conv2d(4, 6, (4, 3), **options).double()
    ours = halofuse.nn.Conv2d(4, 6, (4, 3), **options, backend="native").double()
    ours.load_state_dict(theirs.state_dict())
    input = normal((2, 4, 8, 9), 1).double()
    assert_close(output_and_gradients(ours, input), output_and_gradients(theirs, input))


class Doubled(torch.nn.Conv2d):
    def forward(self, input):
        return 2 * super().forward(input)


def test_convert_changes_only_the_class_of_depthwise_layers():
    depthwise = torch.nn.Conv2d(4, 4, 7, padding=3, groups=4)
    model = torch.nn.Sequential(
        torch.nn.Conv2d(1, 4, 3),
        torch.nn.Sequential(depthwise, torch.nn.ReLU(inplace=True), depthwise),
        Doubled(4, 4, 3, groups=4),
    ).double()
    original, parameters, calls = copy.deepcopy(model), list(model.parameters()), []
    hook = depthwise.register_forward_hook(lambda *_: calls.append(None))

    with pytest.warns(UserWarning, match="convert: left 2 to PyTorch, because Doubled is a sub"):
        assert halofuse.nn.convert(model) is model
    kinds = [type(layer) for layer in (model[0], model[1][0], model[2])]
    assert kinds == [torch.nn.Conv2d, halofuse.nn.Conv2d, Doubled]
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert_close(model.state_dict(), original.state_dict(), rtol=0, atol=0)
    input = normal((2, 1, 12, 12), 1).double()
    assert_close(output_and_gradients(model, input), output_and_gradients(original, input))
    assert len(calls) == 2
    hook.remove()
    assert torch.equal(pickle.loads(pickle.dumps(model))(input), model(input))


def test_convert_names_each_depthwise_layer_that_it_leaves_and_no_other():
    model = torch.nn.ModuleDict(
        {
            "first": Doubled(4, 4, 3, groups=4),
            "dense": Doubled(4, 4, 3),
            "ours": halofuse.nn.Conv2d(4, 4, 3, groups=4),
            "normed": torch.nn.utils.parametrizations.weight_norm(
                torch.nn.Conv2d(4, 4, 3, groups=4)
            ),
            "last": Doubled(4, 4, 3, groups=4),
        }
    )
    with pytest.warns(UserWarning, match="^convert: ") as caught:
        halofuse.nn.convert(model)
    assert [str(warning.message).removeprefix("convert: left ") for warning in caught] == [
        "first, last to PyTorch, because Doubled is a subclass, which may compute something else",
        "normed to PyTorch, because a parametrization owns the class",
    ]


def test_convert_takes_a_lone_layer():
    layer = halofuse.nn.convert(torch.nn.Conv2d(2, 2, 3, groups=2), backend="native")
    assert repr(layer).endswith("groups=2, backend='native')")


@pytest.mark.parametrize(("size", "shape"), [(3, (3, 3)), ((3, 5), (3, 5)), ((7,), (7,))], ids=str)
def test_integrated_conv(size, shape):
    layer = halofuse.nn.IntegratedConv(2, size, dtype=torch.float64)
    assert {name: t.shape for name, t in layer.state_dict().items()} == {
        "pos_add": (2, *shape),
        "pos_mul": (2, *shape),
    }
    input = normal((2, 4, *[6] * len(shape)), 1).double()
    assert_close(layer(input), conv.integrated_conv(input, layer.pos_add, layer.pos_mul))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: halofuse.nn.IntegratedConv(2, 4), ValueError, "odd sides of at most 63; got 4"),
        (lambda: halofuse.nn.IntegratedConv(0, 3), ValueError, "channels must be positive"),
        (lambda: halofuse.nn.Conv2d(2, 2, 3, backend="x"), ValueError, "Conv2d: backend must be"),
        (lambda: halofuse.nn.convert({}), TypeError, "convert: model must be a module; got dict"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()
