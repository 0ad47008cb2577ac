"""The core's operators, and how public arguments become their options where the two differ."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from halofuse._base import arguments, core
from halofuse._base.signature import Given, Signature, is_array
from halofuse._base.windows import window_options

MS_SSIM_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
LNCC_EPS = 1e-5
COLOURS = ("background", "color_matrix", "color_offset")
"""What the loss takes as an array or as numbers."""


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


def _colour_of(op: str, name: str, value: object) -> tuple[float, ...]:
    """The numbers that stand for one of COLOURS; a matrix's row by row."""
    if value is None or is_array(value):
        return ()
    is_matrix = name == "color_matrix"
    forms = "an array, or " + ("a list of rows" if is_matrix else "a number or a list of numbers")
    if isinstance(value, numbers.Real) and not is_matrix:
        return (arguments.number(op, name, value),)
    if not isinstance(value, (tuple, list)):
        raise TypeError(f"{op}: {name} must be {forms}; got {arguments.type_name(value)}")
    if not value:
        raise ValueError(f"{op}: {name} must not be empty; leave it out, or pass None")
    if not is_matrix:
        return arguments.numbers_of(op, name, value)
    rows = [arguments.numbers_of(op, f"each row of {name}", row) for row in value]
    if any(len(row) != len(rows) for row in rows):
        lengths = [len(row) for row in rows]
        raise ValueError(f"{op}: {name} must be square; got rows of the lengths {lengths}")
    return tuple([number for row in rows for number in row])


def _scales_of(op: str, multiscale: object) -> tuple[float, ...] | None:
    if multiscale is None or isinstance(multiscale, (bool, np.bool_)):
        return MS_SSIM_WEIGHTS if multiscale else None
    if not arguments.is_sequence(multiscale):
        raise TypeError(
            f"{op}: multiscale must be True, False or a weight for each scale; "
            f"got {arguments.type_name(multiscale)}"
        )
    weights = arguments.numbers_of(op, "multiscale", multiscale)
    # The core would refuse these too, but as the `weights` of ms_ssim.
    if not weights or not all(0 <= weight < math.inf for weight in weights):
        raise ValueError(f"{op}: multiscale must hold finite weights, none negative; got {weights}")
    return weights


def halved_axes(op: str, halve: object, rank: int) -> tuple[int, ...]:
    """`halve` as the core takes it: a 0 or a 1 for each spatial axis, or nothing for all."""
    if halve is None:
        return ()
    expected = f"{op}: halve must be True or False for each of the {rank} spatial axes"
    flags = arguments.elements_of(op, "halve", halve) if arguments.is_sequence(halve) else None
    # Integers could be meant as the axes themselves.
    if flags is None or not all(isinstance(flag, (bool, np.bool_)) for flag in flags):
        raise TypeError(f"{expected}; got {halve!r}")
    if len(flags) != rank:
        raise ValueError(f"{expected}; got {flags}")
    return tuple([int(flag) for flag in flags])


def _check_constants(op: str, given: Given, weighted: str = "l1_ssim_loss") -> None:
    if (mode := given.get("mask_mode", "hide")) in ("hide", "select"):
        remedy = f'learn it with mask_mode="multiply" or as the pixel_weight of {weighted}'
        remedy += '; mask_mode="select" gives it none' if mode == "select" else ""
        arguments.check_constant(op, "mask", given.get("mask"), remedy)
    remedy = "composite y with it before the call"
    arguments.check_constant(op, "target_alpha", given.get("target_alpha"), remedy)


def _ssim(op: str, given: Given) -> Given:
    """With `unit_floats`, floats have a range of 1 whatever their values, as a drop-in's must."""
    rank = spatial_rank_of(op, given)
    if given.get("adjust_luminance") and given.get("adjusted") is None:
        raise ValueError(f"{op}: adjust_luminance needs an adjusted image; got None")
    _check_constants(op, given)

    x, axis = given["x"], given.get("channel_axis")
    options: dict[str, Any] = {name: _colour_of(op, name, given.get(name)) for name in COLOURS}
    options["clamp"] = bounds_of(op, given.get("clamp"))
    if "multiscale" in given:
        options["weights"] = _scales_of(op, given["multiscale"])
    if "ssim_weight" in given:  # The core takes None for no loss.
        options["ssim_weight"] = arguments.number(op, "ssim_weight", given["ssim_weight"])
    options["halve"] = halved_axes(op, given.get("halve"), rank)
    options.update(window_options(op, given, rank))
    if given.get("unit_floats") and all("float" in str(t.dtype) for t in (x, given["y"])):
        options["data_range"] = 1.0
    return {**options, "channels_last": arguments.channels_last(op, axis, x.shape, rank)}


def _lncc(op: str, given: Given) -> Given:
    rank = spatial_rank_of(op, given)
    _check_constants(op, given, op)
    is_last = arguments.channels_last(op, given.get("channel_axis"), given["x"].shape, rank)
    return {**window_options(op, given, rank), "channels_last": is_last}


def eps_of(options: Any) -> float:
    """Of local correlation's options, as attributes."""
    return LNCC_EPS if options.eps is None else float(options.eps)


def sources_of(wrt: Any, adjusted: object) -> Any:
    """The names that `wrt` stands for."""
    if wrt is None:
        return ("x",) if adjusted is None else ("x", "adjusted")
    return (wrt,) if isinstance(wrt, str) else wrt


def _checked_sources(op: str, given: Given) -> Sequence[str]:
    wrt = sources_of(given.get("wrt"), given.get("adjusted"))
    if not isinstance(wrt, (tuple, list)) or not all(isinstance(name, str) for name in wrt):
        raise TypeError(f"{op}: wrt must be a name, or a tuple or list of names; got {wrt!r}")
    if not wrt or len(set(wrt)) < len(wrt):
        raise ValueError(f"{op}: wrt must name at least one input, and each once; got {wrt!r}")
    for name in wrt:
        if name not in _SOURCES:
            known = ", ".join(_SOURCES)
            hint = ". l1_ssim_loss gives that one" if name in ("mask", "data_range") else ""
            raise ValueError(f"{op}: wrt must name some of {known}; got {name!r}{hint}")
        if not is_array(given.get(name)):
            raise ValueError(
                f"{op}: {name} must be an array, since wrt names it; "
                f"got {arguments.type_name(given.get(name))}"
            )
    return wrt


def _loss_and_grad(op: str, given: Given) -> Given:
    options, wrt = _ssim(op, given), _checked_sources(op, given)
    if arguments.choice(op, "reduction", given["reduction"], REDUCTIONS) != MEAN:
        raise ValueError(f"{op}: reduction must be 'mean'; got {given['reduction']!r}")
    for name in SSIM.names:
        if name not in wrt:
            remedy = "call l1_ssim_loss" + (", or name it in wrt" if name in _SOURCES else "")
            arguments.check_constant(op, name, given.get(name), remedy)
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
LNCC = Signature(_DECLARED["lncc"], _lncc)
PSNR = Signature(_DECLARED["psnr"], _psnr)
FILTER = Signature(_DECLARED["separable_filter"], _filter)
MOMENTS = Signature(_DECLARED["ssim_from_moments"])
CONV2D = Signature(_DECLARED["conv2d"], _conv2d)
INTEGRATED_CONV = Signature(_DECLARED["integrated_conv"])

_SOURCES = tuple(itertools.compress(SSIM.names, SSIM.sources))

PIXEL_LOSSES = SSIM.choices("pixel_loss")
PADDINGS, REDUCTIONS, MASK_MODES = map(SSIM.choices, ("padding", "reduction", "mask_mode"))
MEAN, IMAGE, CHANNEL, NONE = (REDUCTIONS[name] for name in ("mean", "image", "channel", "none"))
