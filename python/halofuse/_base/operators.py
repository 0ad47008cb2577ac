"""The core's operators, and how public arguments become their options where the two differ."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from halofuse._base import arguments, core
from halofuse._base.signature import Given, Signature, is_array

MS_SSIM_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)


def _for_every_axis(op: str, name: str, values: tuple[Any, ...], rank: int, hint: str = "") -> Any:
    if len(values) != rank:
        raise ValueError(
            f"{op}: {name} must be one value, or one for each of the {rank} spatial axes; "
            f"got {values}{hint}"
        )
    if any(value != values[0] for value in values):
        raise ValueError(f"{op}: {name} must be the same along every axis; got {values}{hint}")
    return values[0]


def window_of(op: str, window: object, rank: int) -> tuple[int | None, tuple[float, ...]]:
    """A size, or else taps."""
    if not (isinstance(window, numbers.Number) or window is None):
        values = arguments.elements_of(op, "window", window)
        if not (values and all(isinstance(value, numbers.Integral) for value in values)):
            return None, arguments.numbers_of(op, "window", values)
        hint = ". Integers are sizes; if these are taps, write them as floats"
        window = _for_every_axis(op, "window", values, rank, hint)
    return arguments.integer(op, "window, unless it is a sequence of taps,", window), ()


def sigma_of(op: str, sigma: object, rank: int) -> float | None:
    if arguments.is_sequence(sigma):
        sigma = _for_every_axis(op, "sigma", arguments.numbers_of(op, "sigma", sigma), rank)
    return arguments.number_or_none(op, "sigma", sigma)


def bounds_of(op: str, clamp: object) -> tuple[float, ...] | None:
    """`clamp` as the core takes it: None for no clamp, nothing for [0, data_range], or a pair."""
    if clamp is None or isinstance(clamp, (bool, np.bool_)):
        return () if clamp else None
    expected = f"{op}: clamp must be True, False or a pair (low, high)"
    if not arguments.is_sequence(clamp):
        raise TypeError(f"{expected}; got {arguments.type_name(clamp)}")
    bounds = arguments.numbers_of(op, "clamp", clamp)
    if len(bounds) != 2:
        raise ValueError(f"{expected}; got {bounds}")
    return bounds


def spatial_rank_of(op: str, given: Given) -> int:
    rank = arguments.integer(op, "spatial_dims", given.get("spatial_dims", 2))
    if rank not in (2, 3):
        raise ValueError(f"{op}: spatial_dims must be 2 or 3; got {rank}")
    return rank


def _ssim(op: str, given: Given) -> Given:
    """With `unit_floats`, floats have a range of 1 whatever their values, as a drop-in's must."""
    rank = spatial_rank_of(op, given)
    if given.get("adjust_luminance") and given.get("adjusted") is None:
        raise ValueError(f"{op}: adjust_luminance needs an adjusted image; got None")
    if given.get("mask_mode", "hide") == "hide":
        remedy = 'learn it with mask_mode="multiply" or as the pixel_weight of l1_ssim_loss'
        arguments.check_constant(op, "mask", given.get("mask"), remedy)

    x, axis = given["x"], given.get("channel_axis")
    options: dict[str, Any] = {}
    if "ssim_weight" in given:  # The core takes None for no loss.
        options["ssim_weight"] = arguments.number(op, "ssim_weight", given["ssim_weight"])
    if "window" in given:
        options["window"], options["taps"] = window_of(op, given["window"], rank)
    if "sigma" in given:
        options["sigma"] = sigma_of(op, given["sigma"], rank)
    if given.get("unit_floats") and all("float" in str(t.dtype) for t in (x, given["y"])):
        options["data_range"] = 1.0
    return {**options, "channels_last": arguments.channels_last(op, axis, x.shape, rank)}


def _loss_and_grad(op: str, given: Given) -> Given:
    options, wrt = _ssim(op, given), ("x", "adjusted")
    if arguments.choice(op, "reduction", given["reduction"], REDUCTIONS) != MEAN:
        raise ValueError(f"{op}: reduction must be 'mean'; got {given['reduction']!r}")
    for name in SSIM.names:
        if name not in wrt:
            arguments.check_constant(op, name, given.get(name), "call l1_ssim_loss")
    return {**options, "wanted": SSIM.wanting(given, *wrt)}


def _psnr(op: str, given: Given) -> Given:
    arguments.check_constant(op, "mask", given["mask"])
    axis, rank = given["channel_axis"], spatial_rank_of(op, given)
    if axis is None and given["reduction"] != "channel":
        axis = -1 - rank  # No other result depends on which axis is which.
    return {
        "clamp": bounds_of(op, given.get("clamp")),
        "channels_last": arguments.channels_last(op, axis, given["x"].shape, rank),
    }


def _by_axis(op: str, name: str, value: Any, rank: int) -> tuple[Any, ...]:
    value = value.tolist() if is_array(value) or isinstance(value, np.generic) else value
    if not isinstance(value, (tuple, list)):
        return (value,) * rank
    if len(value) != rank:
        each = "a pair (y, x), unless spatial_dims=3" if rank == 2 else "three (z, y, x)"
        raise ValueError(f"{op}: {name} must be one value or {each}; got {value}")
    return tuple(value)


def _filter(op: str, given: Given) -> Given:
    options: dict[str, Any] = {}
    rank = spatial_rank_of(op, given)
    if "sigma" in given:
        sigmas, sizes = (_by_axis(op, name, given[name], rank) for name in ("sigma", "window"))
        for axis, sigma, size in zip(("z", "y", "x")[-rank:], sigmas, sizes, strict=True):
            options[f"sigma_{axis}"] = arguments.number(op, "sigma", sigma)
            options[f"size_{axis}"] = (
                size if size is None else arguments.integer(op, "window", size)
            )
    elif given.get("taps_z") is None:
        if rank == 3:
            raise ValueError(f"{op}: taps_z must be given with spatial_dims=3; got None")
        options["taps_z"] = ()
    is_last = arguments.channels_last(op, given["channel_axis"], given["x"].shape, rank)
    return {**options, "channels_last": is_last}


def _conv2d(op: str, given: Given) -> Given:
    def pair(name: str) -> tuple[int, int]:
        value = given[name]
        values = value if isinstance(value, (tuple, list)) else (value,)
        if not 1 <= len(values) <= 2:
            raise ValueError(f"{op}: {name} must be an integer or a pair of them; got {value!r}")
        return arguments.integer(op, name, values[0]), arguments.integer(op, name, values[-1])

    if isinstance(named := given["padding"], str):
        zeros = None if arguments.choice(op, "padding", named, {"valid": 0, "same": 1}) else (0, 0)
    else:
        zeros = pair("padding")
    return {"stride": pair("stride"), "padding": zeros, "dilation": pair("dilation")}


def is_native(op: str, backend: object) -> bool:
    """Of conv2d's `backend`."""
    return bool(arguments.choice(op, "backend", backend, {"auto": 0, "native": 1}))


_DECLARED = {signature.name: signature for signature in core.signatures()}

SSIM = Signature(_DECLARED["ssim"], _ssim)
LOSS_AND_GRAD = Signature(SSIM.native.with_gradients, _loss_and_grad, SSIM)
SSIM_WITH_DERIVATIVES = Signature(_DECLARED["ssim_with_derivatives"], _ssim)
PSNR = Signature(_DECLARED["psnr"], _psnr)
FILTER = Signature(_DECLARED["separable_filter"], _filter)
MOMENTS = Signature(_DECLARED["ssim_from_moments"])
CONV2D = Signature(_DECLARED["conv2d"], _conv2d)
INTEGRATED_CONV = Signature(_DECLARED["integrated_conv"])

PADDINGS, REDUCTIONS, MASK_MODES = map(SSIM.choices, ("padding", "reduction", "mask_mode"))
MEAN, IMAGE, CHANNEL, NONE = (REDUCTIONS[name] for name in ("mean", "image", "channel", "none"))
