"""Bad input names the operator, the argument, what was expected and what came."""

import re

import pytest
import torch
from torch import ones

import halofuse
from halofuse.compat.integrated_conv import integrated_conv_backward_cuda

BAD_CONV2D = [
    ({"input": ones(5, 5)}, ValueError, "input must be (N, C, H, W) or (C, H, W); got (5, 5)"),
    ({"input": ones(1, 4, 5, 5).numpy()}, TypeError, "input must be a tensor; got numpy.ndarray"),
    ({"input": ones(1, 4, 5, 5).byte()}, TypeError, "input must be floating point; got uint8"),
    ({"input": ones(1, 4, 0, 5)}, ValueError, "the height and width of input must be from 1"),
    ({"input": ones(1, 4, 2, 5)}, ValueError, "must fit the padded input, (2, 5); got (3, 3)"),
    (
        {"input": ones(1, 3, 5, 5)},
        ValueError,
        "weight must have the shape (6, 3, 3, 3) for 3 input",
    ),
    ({"weight": ones(6, 4, 3)}, ValueError, "weight must be (Out, C / groups, kH, kW)"),
    ({"weight": ones(0, 4, 3, 3)}, ValueError, "and not empty; got (0, 4, 3, 3)"),
    ({"weight": ones(6, 4, 3, 3).half()}, TypeError, "dtype of input, float32; got float16"),
    ({"weight": ones(6, 4, 3, 3, device="meta")}, ValueError, "weight must be on the first"),
    ({"weight": None}, TypeError, "weight must be a tensor"),
    ({"bias": ones(4)}, ValueError, "bias must have the shape (6,); got (4,)"),
    ({"bias": ones(6).double()}, TypeError, "bias must have the dtype of input"),
    ({"groups": 2}, ValueError, "shape (6, 2, 3, 3) for 4 input channels and groups=2; got (6, 4,"),
    ({"groups": 4}, ValueError, "divide the 4 channels of input and the 6 of the output; got 4"),
    ({"groups": 0}, ValueError, "groups must be positive"),
    ({"groups": 1.0}, TypeError, "groups must be an integer; got float"),
    ({"stride": (1, 0)}, ValueError, "stride must be from 1 to 1000000000; got (1, 0)"),
    ({"stride": (1, 1, 1)}, ValueError, "stride must be an integer or a pair of them"),
    ({"dilation": 0}, ValueError, "dilation must be from 1"),
    ({"dilation": 3}, ValueError, "must fit the padded input, (5, 5); got (7, 7)"),
    ({"padding": -1}, ValueError, "padding must be from 0"),
    ({"padding": 10**9}, ValueError, "the padded height and width of input must be from 1"),
    ({"padding": "full"}, ValueError, "padding must be one of 'valid', 'same'; got 'full'"),
    ({"padding": "same", "stride": 2}, ValueError, "stride must be 1 with padding='same'"),
    ({"backend": "cudnn"}, ValueError, "backend must be one of 'auto', 'native'; got 'cudnn'"),
]

BAD_INTEGRATED = [
    ({"input": ones(1, 5, 6, 6)}, ValueError, "an even number of channels; got (1, 5, 6, 6)"),
    ({"input": ones(4, 6)}, ValueError, "input must be (N, 2C, H, W) or (N, 2C, W)"),
    ({"input": ones(1, 6, 6, 6)}, ValueError, "pos_add must be (3, kH, kW) for an input of"),
    ({"input": ones(1, 4, 6)}, ValueError, "pos_add must be (2, kW) for an input of (1, 4, 6)"),
    ({"input": ones(1, 4, 6, 6).bool()}, TypeError, "input must be floating point; got bool"),
    ({"input": [1.0]}, TypeError, "input must be a tensor; got list"),
    ({"pos_mul": ones(2, 3, 5)}, ValueError, "pos_mul must have the shape of pos_add, (2, 3, 3)"),
    ({"pos_mul": ones(2, 3, 3).double()}, TypeError, "pos_mul must have the dtype of input"),
    *(
        (
            dict.fromkeys(("pos_add", "pos_mul"), ones(shape)),
            ValueError,
            f"63; got the shape {shape}",
        )
        for shape in [(2, 4, 3), (2, 3, 2), (2, 0, 3), (2, 3, 65)]
    ),
]


@pytest.mark.parametrize("choice", ["auto", "native"])
@pytest.mark.parametrize(("change", "error", "message"), BAD_CONV2D)
def test_conv2d(change, error, message, choice):
    good = {"input": ones(1, 4, 5, 5), "weight": ones(6, 4, 3, 3), "backend": choice}
    with pytest.raises(error, match=f"^conv2d: .*{re.escape(message)}"):
        halofuse.conv2d(**good | change)


@pytest.mark.parametrize(("change", "error", "message"), BAD_INTEGRATED)
def test_integrated_conv(change, error, message):
    good = {"input": ones(1, 4, 6, 6), "pos_add": ones(2, 3, 3), "pos_mul": ones(2, 3, 3)}
    with pytest.raises(error, match=f"^integrated_conv: .*{re.escape(message)}"):
        halofuse.integrated_conv(**good | change)


def test_the_drop_ins_upstream_gradient():
    with pytest.raises(ValueError, match=r"grad_output must have the shape \(1, 2, 6\); got"):
        integrated_conv_backward_cuda(ones(1, 4, 6), ones(2, 3), ones(2, 3), torch.ones(1, 4, 6))
