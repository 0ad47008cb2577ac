"""Windows as the core makes them, and filtering along any number of axes."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from halofuse._base import arguments
from halofuse._base.arguments import Padding

Taps = Sequence[float]
Window: TypeAlias = int | Sequence[float] | Sequence[Taps]
Sigma: TypeAlias = float | Sequence[float] | None


def _check_axes(op: str, name: str, values: Sequence[Any], rank: int, hint: str = "") -> None:
    if len(values) != rank:
        raise ValueError(
            f"{op}: {name} must be one value, or one for each of the {rank} spatial axes; "
            f"got {values}{hint}"
        )


def window_of(op: str, window: object, rank: int) -> Any:
    """In plain types: a size or a tuple of taps, or a tuple with either for each axis."""
    if isinstance(window, numbers.Number) or window is None:
        return arguments.integer(op, "window, unless it is a sequence of taps,", window)
    values = arguments.elements_of(op, "window", window)
    if values and all(isinstance(value, numbers.Integral) for value in values):
        hint = ". Integers are sizes; if these are taps, write them as floats"
        _check_axes(op, "window", values, rank, hint)
        return tuple([arguments.integer(op, "each size of window", size) for size in values])
    if not (values and all(arguments.is_sequence(value) for value in values)):
        return arguments.numbers_of(op, "window", values)
    if len(values) != rank:
        raise ValueError(
            f"{op}: window must be one sequence of taps, or one for each of the {rank} spatial "
            f"axes; got {len(values)} sequences. A window is separable, and not given as a matrix"
        )
    return tuple([arguments.numbers_of(op, "window", taps) for taps in values])


def sigma_of(op: str, sigma: object, rank: int) -> float | tuple[float, ...] | None:
    if not arguments.is_sequence(sigma):
        return arguments.number_or_none(op, "sigma", sigma)
    sigmas = arguments.numbers_of(op, "sigma", sigma)
    _check_axes(op, "sigma", sigmas, rank)
    return sigmas


def _as_options(window: Any) -> dict[str, Any]:
    if isinstance(window, int):
        return {"window": window}
    if window and isinstance(window[0], int):
        return {"window": window[0], "sizes": window}
    if window and isinstance(window[0], tuple):
        joined = tuple([tap for taps in window for tap in taps])
        return {"window": None, "taps": joined, "sizes": tuple([len(taps) for taps in window])}
    return {"window": None, "taps": window}


def sizes_of(window: Any, rank: int) -> tuple[int, ...]:
    """Along each axis, of what `window_of` gave."""
    options = _as_options(window)
    return tuple(options.get("sizes") or [options["window"] or len(window)] * rank)


def window_options(op: str, given: Mapping[str, Any], rank: int) -> dict[str, Any]:
    """From any `window` and `sigma` to the `WindowOptions` of src/ops/similarity/declaration.h."""
    options = _as_options(window_of(op, given["window"], rank)) if "window" in given else {}
    if "sigma" not in given:
        return options
    if isinstance(sigma := sigma_of(op, given["sigma"], rank), tuple):
        return {**options, "sigma": None, "sigmas": sigma}
    return {**options, "sigma": sigma}


def taps_by_axis(options: Any) -> list[Taps]:
    """From those options, as attributes, once the core has checked them."""
    rank = options.spatial_dims
    if options.window is not None:
        sizes, sigmas = options.sizes or [options.window] * rank, options.sigmas
        return list(map(taps_of, sizes, sigmas or [options.sigma] * rank))
    ends = itertools.pairwise([0, *itertools.accumulate(options.sizes)])
    windows = [options.taps[start:end] for start, end in ends] or [options.taps] * rank
    return [[tap / math.fsum(taps) for tap in taps] for taps in windows]


def taps_of(size: int, sigma: float | None) -> tuple[float, ...]:
    """A normalised Gaussian, or a uniform window if there is no sigma."""
    distances = range(-(size // 2), size // 2 + 1)
    taps = [math.exp(-0.5 * (d / sigma) * (d / sigma)) if sigma else 1.0 for d in distances]
    total = math.fsum(taps)
    return tuple(tap / total for tap in taps)


def natural_window(sigma: float) -> int:
    return 2 * math.floor(3.5 * sigma + 0.5) + 1


def filtered_by(
    separable_filter: Callable[..., Any], x: Any, windows: Sequence[Taps], padding: Padding
) -> Any:
    """Filter the last axes of a tensor or array, one for each window."""
    outer = windows
    if len(windows) >= 2:
        *outer, down, along = windows
        planes = separable_filter(x.reshape(-1, *x.shape[-2:]), down, along, padding=padding)
        x = planes.reshape(*x.shape[:-2], *planes.shape[-2:])
    for axis, taps in enumerate(outer, x.ndim - len(windows)):
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        lines = x.reshape(-1, x.shape[axis], math.prod(after))
        lines = separable_filter(lines, taps, (1.0,), padding=padding)
        x = lines.reshape(*before, lines.shape[1], *after)
    return x
