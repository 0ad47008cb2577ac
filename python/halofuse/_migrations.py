"""All that exists only so that what releases stored still loads: pickles, state dicts and exported
programs. `tests/released/` holds such files."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Mapping
from typing import Any

from halofuse._base import arguments

ACTIVE_ROWS_MODULE = "halofuse._active_row"
"""`torch.load` trusts a class by its module's name, so `ActiveRows` keeps that of checkpoints."""

SCHEMA_NAMES = {
    "ssim": "ssim_v2",
    "data_range_tensor": "range_tensor",
    "spatial_dims": "spatial_rank",
    "return_terms": "with_terms",
    "return_map": "with_map",
    "taps_y_tensor": "tensor_y",
    "taps_x_tensor": "tensor_x",
    "taps_z_tensor": "tensor_z",
}
"""What exported programs call an operator or an argument, if not as the core declares it."""

_FIRST_OPTIONS = (
    "float? data_range, int padding, int? window, float[] taps, float? sigma, float k1, "
    "float k2, int reduction, bool channels_last, int spatial_rank, float? ssim_weight, "
    "float[]? weights, bool pads_odd_sides, bool with_terms"
)


def alias_modules() -> None:
    """A pickle names a class or a function by its module."""
    for name in ("active_row", "conv", "filter", "moments", "psnr"):
        sys.modules[f"halofuse._{name}"] = sys.modules[f"halofuse._api.{name}"]
    sys.modules["halofuse._ssim"] = sys.modules["halofuse"]  # Its functions are in two files.
    sys.modules["halofuse._backends"] = sys.modules["halofuse._base.backends"]


def alias_operators(register_alias: Callable[..., object], operators: Any) -> None:
    """`operators` is `torch.ops.halofuse`."""

    def ssim(x: Any, y: Any, *others: Any) -> Any:
        return operators.ssim_v2(x, y, None, None, *others)[:3]

    def loss_and_grad(*given: Any) -> Any:
        *tensors, factor = (None if t is None else t.detach() for t in given[:7])
        wanted = 1, 0, 0, int(tensors[3] is not None)
        both = operators.ssim_v2_with_gradients(factor, given[-1], wanted, *tensors, *given[7:-1])
        return both[0], both[4], both[7], *both[1:4]

    constants = "Tensor? mask, Tensor? range_tensor"
    register_alias("ssim", f"Tensor x, Tensor y, {constants}, {_FIRST_OPTIONS}", 3, ssim)
    schema = (
        f"Tensor x, Tensor y, Tensor? pixel_weight, Tensor? adjusted, {constants}, "
        f"Tensor? scale_tensor, {_FIRST_OPTIONS}, int mask_mode, bool adjust_luminance, "
        f"bool with_map, float scale"
    )
    register_alias("l1_ssim_loss_and_grad_v2", schema, 6, loss_and_grad)


def pickled_loss(name: str, state: dict[str, Any], known: Container[str]) -> dict[str, Any]:
    """Release 0.1 read a window's integers as taps, channels as first whatever the shape, and
    floats as in [0, 1] whatever their values; and it ignored an option that was assigned."""
    if "_pickle_version" in state:
        return state
    options = dict(state["options"])
    if arguments.is_sequence(window := options.get("window")):
        options["window"] = arguments.numbers_of(name, "window", window)
    if options.get("channel_axis") is None:
        options["channel_axis"] = -1 - options.get("spatial_dims", 2)
    if options.get("data_range") is None:
        options.pop("data_range", None)
    state = {key: value for key, value in state.items() if key not in known}
    return {**state, "options": options, "_pickle_version": 2, "_is_from_0_1": True}


def pickled_blur(state: dict[str, Any]) -> dict[str, Any]:
    """Release 0.1 read channels as first whatever the shape, as a stored network may need."""
    if "_pickle_version" not in state and state["channel_axis"] is None:
        state = {**state, "channel_axis": -3}
    return {"spatial_dims": 2, **state, "_pickle_version": 2}


def complete_loss_state(
    state: dict[str, Any], prefix: str, metadata: Mapping[str, Any], parameters: Mapping[str, Any]
) -> None:
    """A state dict of version 1 has no parameter but `pixel_weight`."""
    for key in ("mask", "data_range") if metadata.get("version", 1) < 2 else ():
        if key in parameters:
            state.setdefault(prefix + key, parameters[key])
