"""Bad input gets an error that names the operator, the argument, what was due and what came."""

import re

import numpy as np
import pytest
import torch

import halofuse
from halofuse.compat.fused_ssim import fused_ssim

IMAGE = torch.zeros(1, 3, 64, 64)

# The arguments that differ from a good call's, and the error's type and words.
CASES = [
    (
        {"y": IMAGE[..., :60]},
        ValueError,
        "y must have the shape of x, (1, 3, 64, 64); got (1, 3, 64, 60)",
    ),
    (
        {"x": IMAGE[0, 0, 0], "y": IMAGE[0, 0, 0]},
        ValueError,
        "x must be (H, W), (C, H, W) or (N, C, H, W); got (64,)",
    ),
    ({"x": IMAGE[None], "y": IMAGE[None]}, ValueError, "got (1, 1, 3, 64, 64)"),
    ({"x": IMAGE[(None,) * 5]}, ValueError, "x has too many axes; got 9"),
    ({"x": IMAGE[..., :0], "y": IMAGE[..., :0]}, ValueError, "at least one channel and one pixel"),
    ({"x": IMAGE.movedim(1, -1), "y": IMAGE.movedim(1, -1)}, ValueError, "pass channel_axis=-1"),
    ({"x": [[0.0]]}, TypeError, "x must be a tensor, or an array of NumPy, JAX, CuPy or"),
    (
        {"y": IMAGE.numpy()},
        TypeError,
        "y must be a tensor, as the first argument is; got numpy.ndarray",
    ),
    (
        {"x": IMAGE.numpy()},
        TypeError,
        "y must be a NumPy array, as the first argument is; got Tensor",
    ),
    ({"x": np.ma.zeros((64, 64)), "y": np.zeros((64, 64))}, TypeError, "x must be a plain array"),
    ({"y": IMAGE.long()}, TypeError, "got torch.int64"),
    ({"y": IMAGE.bool()}, TypeError, "y must be floating point or an integer type; got bool"),
    ({"y": IMAGE.to_sparse()}, TypeError, "y must be a dense tensor; got torch.sparse_coo"),
    (
        {"y": IMAGE.to("meta")},
        ValueError,
        "y must be on the first argument's device, cpu; got meta",
    ),
    ({"mask": IMAGE.to("meta")}, ValueError, "mask must be on the first argument's device"),
    (
        {"mask": IMAGE[0]},
        ValueError,
        "mask must have the shape (64, 64) or (1, 64, 64), or 4 axes that broadcast to (1, 3, 64,",
    ),
    ({"mask": IMAGE[:, :2]}, ValueError, "got (1, 2, 64, 64)"),
    (
        {"mask": IMAGE.byte()},
        TypeError,
        "mask must be bool, or floating-point weights in [0, 1]; got uint8",
    ),
    ({"window": 65}, ValueError, "window must have an odd size from 3 to 63; got 65"),
    ({"window": 10**15 + 1}, ValueError, "from 3 to 63; got 1000000000000001"),
    ({"window": 10**30}, ValueError, "must fit 64 bits"),
    ({"window": 8}, ValueError, "odd size from 3 to 63; got 8"),
    ({"window": -3}, ValueError, "odd size from 3 to 63; got -3"),
    ({"window": []}, ValueError, "odd size from 3 to 63; got 0"),
    ({"window": 11.0}, TypeError, "must be an integer; got float"),
    ({"window": "box"}, TypeError, "window must be a sequence of numbers; got str"),
    ({"window": [1.0, -1, 1]}, ValueError, "window must have finite taps, none negative; got -1"),
    ({"window": [0.0] * 3}, ValueError, "the sum of window's taps must be positive"),
    ({"window": torch.ones(3, 3)}, ValueError, "got 3 sequences. A window is separable"),
    ({"window": [1.0, [1.0], 1.0]}, TypeError, "each element of window must be a number; got list"),
    ({"sigma": 0}, ValueError, "sigma must be positive and finite; got 0"),
    ({"k1": float("nan")}, ValueError, "k1 must be positive and finite; got nan"),
    ({"k2": "0.03"}, TypeError, "k2 must be a number; got str"),
    ({"data_range": -1}, ValueError, "data_range must be positive and finite; got -1"),
    ({"data_range": 1e-30}, ValueError, "k1 and k2 times data_range must be from 1e-15"),
    ({"data_range": torch.ones(2)}, ValueError, "or have the shape (1,) of a range for each image"),
    (
        {"padding": "circular"},
        ValueError,
        "padding must be one of 'valid', 'zeros', 'same', 'reflect', 'replicate'; got 'circular'",
    ),
    ({"padding": 5}, TypeError, "padding must be one of"),
    (
        {"x": IMAGE[..., :5], "y": IMAGE[..., :5], "padding": "reflect"},
        ValueError,
        "must exceed the window's radius, 5; got (64, 5)",
    ),
    (
        {"reduction": "sum"},
        ValueError,
        "reduction must be one of 'mean', 'image', 'channel', 'none'; got 'sum'",
    ),
    ({"channel_axis": 2}, ValueError, "channel_axis must be None, the last axis, or"),
    (
        {"x": IMAGE[0, 0], "y": IMAGE[0, 0], "channel_axis": -1},
        ValueError,
        "x must be (H, W, C) or (N, H, W, C); got (64, 64)",
    ),
]


@pytest.mark.parametrize("function", [halofuse.ssim, halofuse.l1_ssim_loss])
@pytest.mark.parametrize(("arguments", "error", "words"), CASES, ids=[case[2] for case in CASES])
def test_bad_argument(function, arguments, error, words):
    with pytest.raises(error, match=f"^{function.__name__}: .*{re.escape(words)}"):
        function(**{"x": IMAGE, "y": IMAGE, **arguments})


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"ssim_weight": 1.5}, ValueError, "ssim_weight must be from 0 to 1; got 1.5"),
        ({"ssim_weight": None}, TypeError, "ssim_weight must be a number; got None"),
        ({"reduction": "none"}, ValueError, "needs a padding that keeps the image's size"),
    ],
)
def test_bad_argument_of_the_loss(arguments, error, words):
    with pytest.raises(error, match=f"^l1_ssim_loss: .*{re.escape(words)}"):
        halofuse.l1_ssim_loss(IMAGE, IMAGE, **arguments)


def test_the_drop_in_has_only_its_own_paddings():
    with pytest.raises(ValueError, match="fused_ssim: padding must be one of 'same', 'valid'"):
        fused_ssim(IMAGE, IMAGE, padding="reflect")


def test_a_bad_mask_on_each_back_end(backend):
    image = backend.put(IMAGE)
    with pytest.raises(ValueError, match="ssim: mask must have the shape"):
        halofuse.ssim(image, image, mask=image[..., :7])


@pytest.mark.parametrize("name", ["y", "mask"])
def test_mixed_devices(cuda, name):
    image = cuda.put(IMAGE)
    with pytest.raises(ValueError, match=f"ssim: {name} must be on .* cuda:0; got cpu"):
        halofuse.ssim(**{"x": image, "y": image, name: IMAGE})


def test_a_registered_operator_is_named_without_its_version():
    program = torch.export.export(halofuse.nn.SSIMLoss(), (IMAGE, IMAGE.clone()))
    (call,) = [node for node in program.graph.nodes if "ssim_v2" in str(node.target)]
    with pytest.raises(TypeError, match=r"^ssim: y must be float32, "):
        call.target(IMAGE, IMAGE.long(), *call.args[2:])
