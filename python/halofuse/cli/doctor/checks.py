"""A call of each operator, with its inputs and what it should give."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import halofuse
from halofuse.cli.doctor import reference
from halofuse.cli.doctor.reference import Array


class Check(NamedTuple):
    """`call` takes the inputs on a back end, and `due` takes them in float64."""

    name: str
    call: Callable[..., Any]
    due: Callable[..., Any]
    inputs: tuple[Array, ...]
    needs_torch: bool = False
    sources: int | None = None
    """How many of the inputs get a gradient, if not all."""
    returns_gradient: bool = False
    tolerance: float = 1e-4


def _noise(*shape: int, seed: int = 0) -> Array:
    """Multiples of 1/256 in [0, 1), which float16 holds exactly."""
    return (np.random.default_rng([seed, *shape]).integers(256, size=shape) / 256).astype("f4")


def _pair(*shape: int) -> tuple[Array, Array]:
    """No two pixels are nearly equal, so no difference quotient crosses the kink of |x - y|."""
    x = _noise(*shape)
    return x, 0.75 * x + 0.25 * _noise(*shape, seed=1) + 2**-11


def _ssim_family() -> list[Check]:
    images, weights = _pair(2, 3, 45, 141), (0.2, 0.5, 0.3)  # Several tiles, with ragged edges.
    loss = partial(halofuse.l1_ssim_loss, padding="zeros")
    render, target = (np.moveaxis(image, 1, -1).copy() for image in images)
    volumes, sizes = _pair(1, 2, 13, 19, 37), (5, 7, 9)
    moments = reference.moments(*images, reference.gaussian(), reference.gaussian())
    return [
        Check("ssim", halofuse.ssim, lambda x, y: reference.ssim_map(x, y).mean(), images),
        Check(
            "ssim, map",
            partial(halofuse.ssim, window=7, padding="replicate", reduction="none"),
            partial(reference.ssim_map, border="edge", size=7),
            images,
        ),
        Check("l1_ssim_loss", loss, reference.loss, images, sources=1),
        Check(
            "l1_ssim_loss, half HWC",
            partial(loss, channel_axis=-1),
            lambda x, y: reference.loss(np.moveaxis(x, -1, 1), np.moveaxis(y, -1, 1) / 255),
            (render[:1].astype("f2"), (255 * target[:1]).astype("u1") | 1),  # No pixels are equal.
            sources=1,
            tolerance=5e-3,  # The gradient is stored in float16.
        ),
        Check(
            "l1_ssim_loss_and_grad",
            partial(halofuse.l1_ssim_loss_and_grad, padding="zeros"),
            reference.loss,
            images,
            returns_gradient=True,
        ),
        Check(
            "ms_ssim",
            partial(halofuse.ms_ssim, weights=weights),
            partial(reference.ms_ssim, weights=weights),
            _pair(2, 2, 48, 76),
        ),
        Check(
            "ssim3d",
            halofuse.ssim3d,
            lambda x, y: reference.ssim_map(x, y, rank=3).mean(),
            volumes,
        ),
        Check("lncc", halofuse.lncc, partial(reference.lncc, sizes=(9, 9)), images),
        Check(
            "lncc3d",
            partial(halofuse.lncc3d, window=sizes),
            partial(reference.lncc, sizes=sizes),
            volumes,
        ),
        Check(
            "ssim_from_moments",
            partial(halofuse.ssim_from_moments, c1=reference.C1, c2=reference.C2),
            reference.ssim_from_moments,
            tuple(moment.astype("f4") for moment in moments),
        ),
        Check("psnr", halofuse.psnr, reference.psnr, images),
    ]


def _filters() -> list[Check]:
    image, taps = _noise(2, 4, 45, 141), reference.gaussian()
    down, along = _noise(3), _noise(7)
    conv2d = partial(halofuse.conv2d, padding="same", backend="native")
    return [
        Check(
            "gaussian_blur",
            halofuse.gaussian_blur,
            lambda x: reference.filtered(x, taps, taps, border="reflect"),
            (image,),
        ),
        Check(
            "separable_filter",
            partial(halofuse.separable_filter, padding="valid"),
            reference.filtered,
            (image, down, along),
        ),
        Check(
            "conv2d, depthwise",
            partial(conv2d, groups=4),
            reference.conv2d,
            (image, _noise(4, 1, 7, 7) - 0.5, _noise(4)),
            needs_torch=True,
        ),
        Check(
            "conv2d, dense",
            conv2d,
            reference.conv2d,
            (image, _noise(5, 4, 3, 3) - 0.5, _noise(5)),
            needs_torch=True,
        ),
        Check(
            "integrated_conv",
            halofuse.integrated_conv,
            reference.integrated_conv,
            (image, 2**-9 - 2 * _noise(2, 3, 5), _noise(2, 3, 5, seed=1)),  # No sum is at the kink.
            needs_torch=True,
        ),
    ]


def _active_rows() -> list[Check]:
    x, weight, bias, grad_y = _noise(37, 45), _noise(70, 45) - 0.5, _noise(70), _noise(37, 70)
    active = _noise(70, seed=1) < 0.3
    fixed_x, fixed_weight, fixed_bias = x.astype("f8"), weight, bias

    def linear(x: Array, weight: Array, bias: Array, active: Array) -> Any:
        """The other rows' parameters are constants."""
        return np.where(active, x @ weight.T + bias, x @ fixed_weight.T + fixed_bias)

    def biased(x: Array, weight: Array, bias: Array, active: Array) -> Any:
        """No gradient flows through the other rows, as if their outputs were constants."""
        return np.where(active, x @ weight.T + bias, fixed_x @ fixed_weight.T + fixed_bias)

    def prepared(x: Any, weight: Any, bias: Any, active: Any) -> Any:
        rows = halofuse.ActiveRows(active)
        return halofuse.active_row_linear(x, weight, bias, rows, exact_input_grad=False)

    layer, on_tensors = (x, weight, bias, active), partial(Check, needs_torch=True)
    return [
        on_tensors("active_row_linear", halofuse.active_row_linear, linear, layer, sources=3),
        on_tensors("ActiveRows", prepared, biased, layer, sources=3),
        on_tensors(
            "active_row_grad_input",
            halofuse.active_row_grad_input,
            lambda grad_y, weight, active: (grad_y * active) @ weight,
            (grad_y, weight, active),
            sources=0,
        ),
        on_tensors(
            "active_row_grad_weight",
            lambda *inputs: halofuse.active_row_grad_weight(*inputs)[0],
            lambda x, grad_y, active: (grad_y * active).T @ x,
            (x, grad_y, active),
            sources=0,
        ),
    ]


def checks(with_torch: bool) -> list[Check]:
    every = (*_ssim_family(), *_filters(), *_active_rows())
    return [check for check in every if with_torch or not check.needs_torch]
