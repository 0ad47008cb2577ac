"""Warnings for calls that give a plausible number, but are unlikely to mean what they say.

They are raised as a call is planned, and so cost nothing in a loop.
"""

from __future__ import annotations

import inspect
import numbers
import sys
import warnings
from collections.abc import Callable
from typing import Any

from halofuse._base.arguments import is_tensor

_MOST_COLOURS = 4


def warn_of(op: str, mistake: Callable[..., str], *arguments: object) -> None:
    """Warn at the caller's own line, if `mistake(*arguments)` has anything to say.

    `torch.compile` cannot trace a warning, so under it there is none.
    """
    torch = sys.modules.get("torch")
    if torch is not None and torch.compiler.is_dynamo_compiling():
        return
    if message := mistake(*arguments):
        frame, level = inspect.currentframe(), 1
        while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("halofuse", "torch"):
            frame, level = frame.f_back, level + 1
        warnings.warn(f"{op}: {message}", stacklevel=level)


def channels_last(image: Any, channel_axis: object, spatial_rank: int) -> str:
    if channel_axis is not None or image.ndim <= spatial_rank:
        return ""
    channels, width = image.shape[-1 - spatial_rank], image.shape[-1]
    # Comparing a tracer's symbols would tie its graph to the outcome.
    if not (type(channels) is type(width) is int and width <= _MOST_COLOURS < channels):
        return ""
    return (
        f"an image of the shape {tuple(image.shape)} is read as {channels} channels, {width} "
        f"pixels wide. If its last axis holds the channels, pass channel_axis=-1 or permute it; "
        f"if not, channel_axis={-1 - spatial_rank} says so"
    )


def sizes_as_taps(window: object) -> str:
    def is_size(tap: object) -> bool:
        return isinstance(tap, numbers.Integral) and int(tap) >= 3 and int(tap) % 2 == 1

    if not (isinstance(window, (tuple, list)) and len(window) == 3 and all(map(is_size, window))):
        return ""
    return (
        f"window={window} is read as three taps, not as a size for each axis. For a size, pass "
        f"window={window[0]}; if they are taps, write them as floats"
    )


def _expects_gradient(value: object) -> bool:
    return is_tensor(value) and value.requires_grad and sys.modules["torch"].is_grad_enabled()


def learned_constant(mask: object, data_range: object) -> str:
    if _expects_gradient(mask):
        return (
            "mask requires a gradient, but gets none; detach it. To learn a weight for each pixel, "
            "give it to l1_ssim_loss as pixel_weight"
        )
    if _expects_gradient(data_range):
        return (
            "data_range requires a gradient, but gets none; detach it, or divide the images by it"
        )
    return ""


def learned_weight(pixel_weight: object) -> str:
    if not _expects_gradient(pixel_weight):
        return ""
    return "pixel_weight requires a gradient, but gets none here; detach it, or call l1_ssim_loss"
