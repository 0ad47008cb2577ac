"""Bad input is refused with a message that says what to change."""

import re

import numpy as np
import pytest
import torch

from halofuse import gaussian_blur, separable_filter

X = torch.zeros(3, 8, 20)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sigma": 0}, ValueError, "sigma must be positive and finite; got 0"),
        ({"sigma": 600}, ValueError, "sigma must need at most 4095 taps unless window is given"),
        ({"sigma": "1"}, TypeError, "sigma must be a number; got str"),
        ({"sigma": (1, 2, 3)}, ValueError, "sigma must be one value or a pair (y, x)"),
        ({"sigma": (1, 2), "spatial_dims": 3}, ValueError, "sigma must be one value or three"),
        ({"spatial_dims": 1}, ValueError, "spatial_dims must be 2 or 3; got 1"),
        ({"x": X[0], "spatial_dims": 3}, ValueError, "x must be (D, H, W), (C, D, H, W) or"),
        (
            {"padding": "valid", "window": 5, "spatial_dims": 3},
            ValueError,
            'with padding="valid" and 5 taps, x must have at least 5 slices; got 3',
        ),
        ({"window": 4}, ValueError, "window must have an odd size from 1 to 4095; got 4"),
        ({"window": 3.0}, TypeError, "window must be an integer; got float"),
        (
            {"padding": "valid"},
            ValueError,
            'with padding="valid" and 11 taps, x must have at least',
        ),
        ({"padding": "wrap"}, ValueError, "padding must be one of"),
        ({"x": X.bool()}, TypeError, "x must be floating point or an integer type; got bool"),
        ({"x": X[0, 0]}, ValueError, "x must be (H, W), (C, H, W) or (N, C, H, W); got (20,)"),
    ],
)
def test_gaussian_blur(options, error, message):
    with pytest.raises(error, match=re.escape(f"gaussian_blur: {message}")):
        gaussian_blur(**{"x": X, **options})


@pytest.mark.parametrize(
    ("x", "taps", "error", "message"),
    [
        (X, [1, 1], ValueError, "must have an odd size from 1 to 4095; got 2"),
        (X, [], ValueError, "must have an odd size from 1 to 4095; got 0"),
        (X, [1] * 4097, ValueError, "must have an odd size from 1 to 4095; got 4097"),
        (X, [np.nan], ValueError, "must be finite; got nan"),
        (X, 3, TypeError, "must be a sequence of numbers; got int"),
        (X, torch.ones(1, 3, requires_grad=True), ValueError, "must have one axis"),
        (X.numpy(), torch.ones(3, requires_grad=True), ValueError, "must not require a gradient"),
    ],
)
def test_separable_filter(x, taps, error, message):
    with pytest.raises(error, match=re.escape(f"separable_filter: taps_x {message}")):
        separable_filter(x, [1], taps)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"taps_z": [1]}, "needs spatial_dims=3; got 2"),
        ({"taps_z": torch.ones(1, requires_grad=True)}, "needs spatial_dims=3; got 2"),
        ({"spatial_dims": 3}, "must be given with spatial_dims=3; got None"),
        ({"taps_z": [1, 1], "spatial_dims": 3}, "must have an odd size from 1 to 4095; got 2"),
    ],
)
def test_taps_along_the_depth(options, message):
    with pytest.raises(ValueError, match=re.escape(f"separable_filter: taps_z {message}")):
        separable_filter(X, [1], [1], **options)
